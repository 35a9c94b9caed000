"""This module moves a branch to another commit, together with the checkout that has it.

Uncommitted changes in that checkout stay as they are, and one that is in the way refuses the move.
The checkout's `index.lock` is held throughout (see index_lock.py). The steps are:

1. Record the move in the journal, take the lock, and look for anything in the way.
2. Copy the index to a draft, and save the list of changes. For as long as that list exists, the
   checkout may have only some of them.
3. Have git update the files and the draft.
4. Lock the ref, unless someone else has moved it, and replace the index with the draft.
5. Move the ref. Until then, a failure puts the index and the files back.

The lock on the index is not enough, because `git commit` reads HEAD and the index before it takes
that lock. If the ref moved first, a commit could put the old index on top of the new commit, and so
revert it. If the ref were not locked, a commit could put the new index on top of the old commit.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyio

from worktreed.base.atomic_write import create_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.disk_spelling import repository_ignores_case
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.logs import log
from worktreed.base.paths import read_bytes
from worktreed.base.spelling import fold_name
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.index import index_of
from worktreed.git.location import Location
from worktreed.git.ref_transaction import run_transaction
from worktreed.git.refs import LOCAL, read_head_branch, resolve_commit
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, failure_of
from worktreed.git.tree_changes import FileChange, FileChanges, read_tree_changes
from worktreed.git.worktrees import OPERATION_FILES
from worktreed.lifecycle.branches import WAIT_FOR_LOCKS
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.index_lock import (
    DRAFT_CONFIG,
    holds_index_lock,
    index_lock,
    unlock_index,
)
from worktreed.lifecycle.move_obstacles import read_obstacles
from worktreed.lifecycle.move_repair import outdated_entries, put_files_back, reset_entries
from worktreed.lifecycle.submodule_move import move_submodules
from worktreed.store.journal import Moving

# git gives these errors before it has written any file.
_REFUSED_PATH = re.compile(
    r"'(.*)' (?:not uptodate|would be overwritten|would be removed|would lose untracked)", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class BranchMove:
    """A move of a branch or, if `branch` is None, of the checkout's detached HEAD."""

    branch: str | None
    # This is None if no checkout has the branch.
    checkout: Location | None
    before: str
    after: str

    @property
    def ref(self) -> str:
        return LOCAL + self.branch if self.branch else "HEAD"

    def rebase_reason(self, command: str, onto: str) -> str:
        """Return a message for the reflog in git's own form, which git/branch_start.py reads."""
        return f"rebase (worktreed {command}) (finish): {self.ref} onto {onto}"


class InTheWay(Failure):
    """Raised when a checkout has its own version of files that a move would change."""

    def __init__(self, checkout: Location, paths: list[str]) -> None:
        super().__init__(
            Code.TARGET_DIRTY,
            f"{checkout} has its own version of {abbreviated_list(paths)}, which would change",
            "commit that work, or move it away, and try again",
        )
        self.paths = paths


class BranchMoved(Failure):
    """Raised when the branch or its checkout is no longer as it was when the move was planned."""

    def __init__(self, move: BranchMove) -> None:
        message = f"{move.branch or move.checkout} has just been changed by someone else"
        super().__init__(Code.IN_USE, message, "try again")


async def find_obstacles(change: ChangeContext, move: BranchMove) -> list[str]:
    """Return the paths that would refuse the move. This changes nothing."""
    if move.checkout is None or not (changes := await _changes_of(change, move)):
        return []
    return (await read_obstacles(change.git, move.checkout, changes))[1]


async def move_branch(change: ChangeContext, move: BranchMove, reason: str) -> None:
    """Carry out the move, or raise and leave all as it was. Hold the repository's lock for this.

    `reason` goes into the reflog.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    with anyio.CancelScope(shield=True):
        if (checkout := move.checkout) is None:
            await _update_ref(change, move, reason)
            return
        journal, key = change.journal, secrets.token_hex(16)
        root, git_dir = map(journal.storable, (checkout.require_root(), checkout.git_dir))
        operation = Moving(move.branch, root, git_dir, move.before, move.after)
        # If the checkout still needs repair, the journal's row stays. So does the lock, because a
        # `git commit -a` would commit a part of the move, or revert it.
        needs_repair = partial(_needs_repair, _draft_of(checkout, key))
        with journal.try_take_own_lock(key) as lock_fd:
            assert lock_fd is not None
            try:
                changes, _ = await run_both(
                    partial(_changes_of, change, move), partial(journal.begin, key, operation)
                )
                async with index_lock(checkout, _lock_text(key), needs_repair):
                    await _move_under_lock(change, move, checkout, changes, key, lock_fd, reason)
            finally:
                if not needs_repair():
                    with contextlib.suppress(Failure, OSError):
                        await _end(change, checkout, key)
        log.info("branch.moved", path=checkout.root, before=move.before, after=move.after)
        await move_submodules(change, checkout.require_root(), changes)


async def _changes_of(change: ChangeContext, move: BranchMove) -> FileChanges:
    return await read_tree_changes(change.git, change.repo_location, move.before, move.after)


def _lock_text(key: str) -> bytes:
    return f"worktreed is updating this checkout ({key})\n".encode()


def _draft_of(checkout: Location, key: str) -> str:
    """The draft lies beside the index, so that it can be renamed over it."""
    return f"{os.path.dirname(index_of(checkout.git_dir))}/.worktreed-index-{key}"


def _saved_changes_of(draft: str) -> str:
    """Return the path of the saved list of changes, which says what the move may have written.

    The list is saved because no ref has the new commit yet. So after a kill, `git gc` may delete
    that commit before the repair.
    """
    return draft + ".changes"


def _needs_repair(draft: str) -> bool:
    return os.path.lexists(_saved_changes_of(draft))


def _delete_files(*files: str) -> None:
    # On a read-only file system, even deleting a file that is not there is an error.
    for file in filter(os.path.lexists, files):
        delete_own_file(file)


async def _end(change: ChangeContext, checkout: Location, key: str) -> None:
    draft = _draft_of(checkout, key)
    await finish_in_thread(_delete_files, draft + ".lock", draft, _saved_changes_of(draft))
    await change.journal.end(key)


async def _move_under_lock(
    change: ChangeContext,
    move: BranchMove,
    checkout: Location,
    changes: FileChanges,
    key: str,
    lock_fd: int,
    reason: str,
) -> None:
    status, obstacles = await read_obstacles(change.git, checkout, changes)
    is_paused = any(os.path.lexists(f"{checkout.git_dir}/{name}") for name in OPERATION_FILES)
    is_on_branch = await _is_same_branch(checkout, status.branch, move.branch)
    if not is_on_branch or status.head != move.before or is_paused:
        raise BranchMoved(move)
    if obstacles:
        raise InTheWay(checkout, obstacles)
    draft = _draft_of(checkout, key)
    try:
        await finish_in_thread(_begin_writing, checkout, draft, changes)
        await _write_files(change, move, checkout, draft, lock_fd)
        install = partial(_install_draft, checkout, draft)
        await _update_ref(change, move, reason, lock_fd, while_locked=install)
    except (Failure, OSError):
        if not _needs_repair(draft):
            raise
        try:
            # git may have moved the ref before it failed.
            if has_moved := await resolve_commit(change.git, checkout, move.ref) == move.after:
                await _catch_up_index(change, checkout, changes, draft, is_locked=True)
            else:
                await _roll_back(change, checkout, changes, draft, is_locked=True)
        except (Failure, OSError) as error:
            change.warn(
                f"some files in {checkout} could not be put back yet: {describe(error)}; its "
                "index stays locked until the next `land`, `sync` or `undo` has done that"
            )
            raise
        if not has_moved:
            raise
    try:
        await finish_in_thread(delete_own_file, _saved_changes_of(draft))
    except OSError as error:
        change.warn(
            f"the index of {checkout} stays locked until the next `land`, `sync` or `undo`: "
            f"{describe(error)}"
        )


async def _is_same_branch(checkout: Location, in_head: str | None, branch: str | None) -> bool:
    """Where case is ignored, HEAD keeps the branch's name as it was typed for `git switch`."""
    if in_head and branch and in_head != branch and fold_name(in_head) == fold_name(branch):
        return await read_in_thread(repository_ignores_case, checkout.common_dir)
    return in_head == branch


async def _write_files(
    change: ChangeContext, move: BranchMove, checkout: Location, draft: str, lock_fd: int
) -> None:
    run = partial(
        change.git.run, checkout, config=DRAFT_CONFIG, env={"GIT_INDEX_FILE": draft},
        ok=ANY_STATUS, timeout=LONG_TIMEOUT_S, pass_fds=[lock_fd],
    )  # fmt: skip
    update = partial(
        run, "read-tree", "-m", "-u", "--no-recurse-submodules", move.before, move.after
    )
    done = await update()
    if done.status and _REFUSED_PATH.search(os.fsdecode(done.stderr)):
        # git refuses a file that was only touched, until the index has its new times.
        await run("update-index", "-q", "--refresh")
        done = await update()
    if done.status and (refused := _REFUSED_PATH.search(os.fsdecode(done.stderr))):
        await finish_in_thread(delete_own_file, _saved_changes_of(draft))
        raise InTheWay(checkout, [refused[1]])
    if b"resolve your current index first" in done.stderr:
        cause = f"{checkout} has unresolved conflicts"
        raise Failure(Code.TARGET_DIRTY, cause, "resolve them, and try again")
    # git only warns if it cannot delete a file, which would leave that file behind as untracked.
    if done.status or b"unable to unlink" in done.stderr:
        raise failure_of(done, "read-tree", str(checkout))


def _begin_writing(checkout: Location, draft: str, changes: FileChanges) -> None:
    _make_draft(checkout, draft)
    create_file(_saved_changes_of(draft), json.dumps(changes).encode(), mode=0o666, durable=False)


def _make_draft(checkout: Location, draft: str) -> None:
    # The copy keeps the index's time, by which git knows which entries it cannot yet trust.
    shutil.copy2(index_of(checkout.git_dir), draft)


def _install_draft(checkout: Location, draft: str) -> None:
    os.replace(draft, index_of(checkout.git_dir))


async def _update_ref(
    change: ChangeContext,
    move: BranchMove,
    reason: str,
    *lock_fds: int,
    while_locked: Callable[[], None] = lambda: None,
) -> None:
    # Run in the checkout, git also records the move in the reflog of its HEAD.
    where = move.checkout or change.repo_location
    run = partial(
        change.git.run, where, "update-ref", "--create-reflog", "-m", reason, "--stdin",
        config=WAIT_FOR_LOCKS, ok=ANY_STATUS, pass_fds=lock_fds,
    )  # fmt: skip
    done = await run_transaction(run, f"update {move.ref} {move.after} {move.before}", while_locked)
    if done.status and b"but expected" in done.stderr:
        raise BranchMoved(move)
    if done.status:
        raise failure_of(done, "update-ref", str(where))


async def _catch_up_index(
    change: ChangeContext, checkout: Location, changes: FileChanges, draft: str, *, is_locked: bool
) -> None:
    """Give HEAD's entry to each changed path that the index has in its old version."""
    # git leaves the lock if it is killed, and on a full disk the repair needs the room.
    await finish_in_thread(_delete_files, draft + ".lock", draft)
    if not (paths := await outdated_entries(change.git, checkout, changes)):
        return
    if is_locked:
        await finish_in_thread(_make_draft, checkout, draft)
        await reset_entries(change.git, checkout, paths, {"GIT_INDEX_FILE": draft})
        await finish_in_thread(_install_draft, checkout, draft)
    else:
        await reset_entries(change.git, checkout, paths)


async def _roll_back(
    change: ChangeContext, checkout: Location, changes: FileChanges, draft: str, *, is_locked: bool
) -> None:
    backwards = {path: each.reversed() for path, each in changes.items()}
    await _catch_up_index(change, checkout, backwards, draft, is_locked=is_locked)
    if edited := await put_files_back(change.git, checkout, changes):
        change.warn(
            f"these files in {checkout} were edited during an update that failed, so they were "
            f"not put back, and may have some of its changes: {abbreviated_list(edited)}"
        )
    await finish_in_thread(delete_own_file, _saved_changes_of(draft))


async def recover_move(change: ChangeContext, key: str, operation: Moving) -> str | None:
    """Finish or undo a move that was killed. Return a message for the user, if there is one."""
    journal = change.journal
    root, git_dir = map(journal.resolve, (operation.root, operation.git_dir))
    checkout = Location(root, git_dir, journal.common_dir)
    move = BranchMove(operation.branch, checkout, operation.before, operation.after)
    with journal.try_take_own_lock(key) as lock_fd:
        if lock_fd is None:
            return None
        draft, outcome = _draft_of(checkout, key), None
        if await read_in_thread(_needs_repair, draft):
            outcome = await _repair(change, move, checkout, draft, _lock_text(key))
        await finish_in_thread(unlock_index, git_dir, _lock_text(key))
        await _end(change, checkout, key)
    return outcome


def _read_saved_changes(draft: str) -> FileChanges | None:
    """A power cut may have left the file incomplete."""
    with contextlib.suppress(OSError, ValueError):
        saved = json.loads(read_bytes(_saved_changes_of(draft)))
        return {path: FileChange(*fields) for path, fields in saved.items()}
    return None


async def _repair(
    change: ChangeContext, move: BranchMove, checkout: Location, draft: str, lock_text: bytes
) -> str:
    git, what = change.git, f"the interrupted update of {checkout}"
    exists = await read_in_thread(os.path.isdir, checkout.require_root())
    is_on_branch = exists and await _is_same_branch(
        checkout, await read_head_branch(git, checkout), move.branch
    )
    head = await resolve_commit(git, checkout, "HEAD") if is_on_branch else None
    # Someone may have deleted the lock, and staged files since.
    is_still_locked = await read_in_thread(holds_index_lock, checkout.git_dir, lock_text)
    if head == move.after:
        changes = await _changes_of(change, move)
        await _catch_up_index(change, checkout, changes, draft, is_locked=is_still_locked)
        await move_submodules(change, checkout.require_root(), changes)
        return f"{what} was finished"
    if head == move.before or (head and is_still_locked):
        saved = await read_in_thread(_read_saved_changes, draft)
        changes = saved or await _changes_of(change, move)
        await _roll_back(change, checkout, changes, draft, is_locked=is_still_locked)
        return f"{what} was undone"
    return (
        f"{what} was left as it is, because that checkout has moved on; to see whether it has all "
        f"of that update, or only a part: git -C {shell_word(str(checkout))} diff {move.after[:12]}"
    )
