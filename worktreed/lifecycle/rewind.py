"""Puts a checkout's files back as they were at the start of a turn. HEAD stays where it is.

A turn is all that an agent does for one prompt (see the package `rewind`). The steps are:

1. Plan which files change, and have git write those that come from a commit to a scratch folder.
2. Mark the present as a turn of its own, so that another rewind can return to it.
3. Record the plan in the journal.
4. Save each file, and then replace or delete it.
5. Save the staged versions of those files, and give their index entries back to HEAD's.

After a kill, the next change repeats steps 4 and 5, unless somebody has gone on working there.
"""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio
import msgspec

from worktreed.agents.checkout_notices import tell_of_rewind
from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.clock_jumps import clock_setting
from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.logs import log
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.location import Location
from worktreed.git.refs import resolve_commit
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.company import read_company
from worktreed.lifecycle.index_lock import wait_until_index_is_free
from worktreed.lifecycle.move_repair import reset_entries
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.rescue.database import GitState
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits, are_enabled, limits_from
from worktreed.rescue.moved_checkouts import added_at_of
from worktreed.rescue.snapshots import Snapshots
from worktreed.rescue.staged import save_staged
from worktreed.rewind import refusals
from worktreed.rewind.differences import compare
from worktreed.rewind.history import choose_turn
from worktreed.rewind.marks import FORMAT, CheckoutState, TurnMark, TurnMarks
from worktreed.rewind.plan import RewindPlan, ignored_and_gone, plan_rewind
from worktreed.rewind.present_state import read_present_state
from worktreed.rewind.write_files import (
    SNAPSHOT_REASON,
    FileWriter,
    check_out_committed,
    delete_staging_files,
)
from worktreed.store.journal import Rewinding, RewoundFile
from worktreed.tracking.repo import Repo

_SCRATCH_PREFIX = "rewind-"
_SNAPSHOT_TIMEOUT_S = 30


@dataclass(slots=True)
class Rewound:
    """What a rewind did, or in a dry run would do."""

    turn: int
    plan: RewindPlan
    commits_since: int
    has_head_moved: bool
    # This is the turn that has the files as they were before, or None if nothing was changed.
    saved_as: int | None = None
    # These paths of the plan are as they were. Each has the reason.
    failed: dict[str, str] = field(default_factory=dict)


def rewind_command(worktree: str, turn: int) -> str:
    return f"worktreectl rewind {shell_word(worktree)} --to {turn}"


async def rewind(
    change: ChangeContext,
    snapshots: Snapshots,
    worktree: Worktree,
    checkout: Location,
    number: int | None,
    *,
    dry_run: bool,
) -> Rewound:
    """Rewind to the turn with this number, or to the latest. Hold the repository's lock."""
    repo = change.repo.seen_from(checkout)
    root, config = checkout.require_root(), await repo.config()
    limits, chosen = limits_from(config), await choose_turn(repo, number)
    company = await read_company(change, config, [worktree])
    refusals.require_idle(worktree, company.others_in(worktree))
    turns = [each for each in (chosen.mark, *chosen.later) if isinstance(each, TurnMark)]
    refusals.require_unshared(worktree, turns, company.agents_in(worktree))
    refusals.require_no_paused_operation(worktree)
    turn, then = chosen.mark.number, chosen.require_start()
    gained = await refusals.commits_since(change.git, checkout, worktree, turn, then)
    if not are_enabled(config):
        cause = "worktreed.snapshots is false, so the present files could not be saved first"
        raise Failure(Code.RESTORE_FAILED, cause, "turn that setting on, and try again")
    if not dry_run:
        await require_writable(change.caller, snapshots.directory, root, checkout.git_dir)
        await wait_until_index_is_free(checkout)
        # This saves the files that stay too, since a later return to the present may need them.
        await snapshots.take_within(repo, checkout, SNAPSHOT_REASON, _SNAPSHOT_TIMEOUT_S)
        change.warn(*snapshots.failures(root))
    now = await read_present_state(repo)
    if (now.head, now.branch) != (worktree.head, worktree.branch):
        raise Failure(Code.IN_USE, f"someone has just moved HEAD in {worktree.id}", "try again")
    now_for_plan = msgspec.structs.replace(now, ignored=[*now.ignored, *chosen.spared_before()])
    differences = await compare(change.git, checkout, then, now_for_plan)
    is_sparse = config.is_true("core.sparseCheckout")
    outside = (await index_marks(repo, checkout)).skip_worktree if is_sparse else {}
    plan = await read_in_thread(plan_rewind, root, differences, outside, limits.file_bytes)
    if gone := await read_in_thread(ignored_and_gone, root, then):
        change.warn(f"ignored files are not saved, so these stay deleted: {abbreviated_list(gone)}")
    result = Rewound(turn, plan, len(gained), then.head != now.head)
    if dry_run or not plan.files:
        return result
    async with _committed_files(change, checkout, then.head, plan.files) as committed:
        # Saving the files took time, in which an agent may have been given a prompt.
        company = await read_company(change, config, [worktree])
        refusals.require_idle(worktree, company.others_in(worktree))
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            saved_as = await finish_in_thread(_mark_present, root, now, plan.files, limits)
            stored_root, git_dir = map(change.journal.storable, (root, checkout.git_dir))
            operation = Rewinding(
                stored_root, git_dir, now.head, then.head, turn, saved_as, plan.files
            )
            await change.journal.begin(key := secrets.token_hex(16), operation)
            try:
                result.failed = await _carry_out(change, snapshots, repo, operation, committed)
                await change.journal.end(key)
            except (Failure, OSError) as error:
                raise _unfinished(error, root, operation) from None
    result.saved_as = saved_as
    log.info("rewound", path=root, turn=turn, files=len(plan.files), failed=len(result.failed))
    return result


def _unfinished(error: Failure | OSError, root: str, operation: Rewinding) -> Failure:
    return Failure(
        Code.RESTORE_FAILED,
        f"the rewind of {root} stopped halfway: {as_failure(error).message}",
        f"nothing is lost; once that is mended, {_both_ways(root, operation)}",
    )


def _both_ways(root: str, operation: Rewinding) -> str:
    return (
        f"`{rewind_command(root, operation.turn)}` finishes it, and "
        f"`{rewind_command(root, operation.saved_as)}` takes it back"
    )


def _mark_present(
    root: str, now: CheckoutState, files: list[RewoundFile], limits: SnapshotLimits
) -> int:
    # A file that git calls unchanged is saved too, because git may not write it back with the same
    # line endings or permissions.
    now.files |= {each.path: each.before for each in files if each.before}
    mark = TurnMark(
        FORMAT, cause="rewind", time=time.time(), clock=clock_setting(), keep_s=limits.keep_s,
        state=now,
    )  # fmt: skip
    return TurnMarks.of_checkout(root).add(mark)


@contextlib.asynccontextmanager
async def _committed_files(
    change: ChangeContext, checkout: Location, commit: str | None, files: list[RewoundFile]
) -> AsyncIterator[str]:
    """Yield a folder with the files that come from the commit. Hold the repository's lock."""
    store = change.journal.store.directory

    def delete_scratch_folders() -> None:
        # This includes those of killed rewinds. A git of such a rewind may still be writing there.
        for name in names_in(store):
            if name.startswith(_SCRATCH_PREFIX):
                with contextlib.suppress(OSError):
                    delete_own_folder(f"{store}/{name}")

    try:
        scratch = f"{store}/{_SCRATCH_PREFIX}{secrets.token_hex(8)}"
        yield await check_out_committed(change.git, checkout, commit, files, scratch)
    finally:
        with anyio.CancelScope(shield=True):
            await finish_in_thread(delete_scratch_folders)


async def _carry_out(
    change: ChangeContext, snapshots: Snapshots, repo: Repo, operation: Rewinding, committed: str
) -> dict[str, str]:
    """Change the files and the index, and tell the sessions. Return the files that failed."""
    checkout, root = repo.here, repo.here.require_root()
    limits, added_at = limits_from(await repo.config()), await read_in_thread(added_at_of, checkout)
    git_state = GitState(checkout.common_dir, added_at, operation.head, None, (), time.time())
    writer = FileWriter(root, committed, git_state, limits, change.git.umask)
    async with snapshots.lock_worktree(root):
        await writer.write(operation.files)
        rewound = [each for each in operation.files if each.path not in writer.failed]
        await _reset_index(change, snapshots, repo, rewound, limits)
    await tell_of_rewind(change, checkout, operation.turn, [each.path for each in rewound])
    return writer.failed


async def _reset_index(
    change: ChangeContext,
    snapshots: Snapshots,
    repo: Repo,
    rewound: list[RewoundFile],
    limits: SnapshotLimits,
) -> None:
    """Give HEAD's index entries to the rewound files. A staged version is saved first."""
    saved = {each.path: each.before and each.before[0] for each in rewound}
    paths, at_risk = set(), FilesAtRisk()
    for entry in (await repo.status(repo.here)).entries:
        # git shows a path that was added with --intent-to-add as an unstaged addition or deletion.
        if entry.is_tracked_file and (entry.staged_change or entry.unstaged_change in ("A", "D")):
            paths |= saved.keys() & {entry.path, entry.origin}
            is_staged = entry.path in saved and entry.staged_change and not entry.is_conflicted
            if is_staged and entry.staged_mode_and_blob[1] != saved[entry.path]:
                at_risk.paths.add(entry.path)
    if at_risk.paths:
        skipped = await save_staged(
            repo, repo.here, snapshots.directory, SNAPSHOT_REASON, at_risk, limits
        )
        for reason, names in skipped.items():
            paths -= {name.removeprefix("staged ") for name in names}
            change.warn(f"{abbreviated_list(names)} could not be saved, and stays so ({reason})")
    if paths:
        await wait_until_index_is_free(repo.here)
        await reset_entries(change.git, repo.here, sorted(paths))


async def recover_rewind(change: ChangeContext, key: str, operation: Rewinding) -> str:
    """Finish a rewind that was killed, if that is still safe. Return a message for the user."""
    root, git_dir = map(change.journal.resolve, (operation.root, operation.git_dir))
    checkout, what = Location(root, git_dir, change.journal.common_dir), f"rewind of {root}"
    repo = change.repo.seen_from(checkout)
    worktree = next(
        (each for each in await change.repo.worktrees() if each.git_dir == git_dir), None
    )
    if not worktree or await change.repo.checkout_of(worktree) != checkout:
        outcome = f"the interrupted {what} was left as it is, because that checkout is gone"
    elif await _has_moved_on(change, worktree, operation):
        await finish_in_thread(delete_staging_files, root, operation.files)
        outcome = (
            f"the interrupted {what} was left as it is, because that checkout has moved on; "
            + _both_ways(root, operation)
        )
    else:
        async with _committed_files(change, checkout, operation.commit, operation.files) as folder:
            failed = await _carry_out(change, Snapshots(), repo, operation, folder)
        apart = f", apart from {abbreviated_list(sorted(failed))}" if failed else ""
        take_back = rewind_command(root, operation.saved_as)
        outcome = f"the interrupted {what} was finished{apart}; to take it back: {take_back}"
    await change.journal.end(key)
    return outcome


async def _has_moved_on(change: ChangeContext, worktree: Worktree, operation: Rewinding) -> bool:
    numbers = await read_in_thread(lambda: TurnMarks.of_checkout(worktree.path).numbers())
    if numbers[-1:] != [operation.saved_as] or worktree.head != operation.head:
        return True
    if operation.commit and not await resolve_commit(
        change.git, change.repo_location, operation.commit
    ):
        return True
    return worktree.operation is not None
