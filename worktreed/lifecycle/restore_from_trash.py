"""This module restores a worktree from the trash, and never overwrites anything to do so.

A restore puts back two things: first the worktree's folder of files, and then its admin directory,
`.git/worktrees/<name>`, which holds its HEAD and index. The caller must hold the repository's lock.

One rename moves the files. A restore that is interrupted before that rename is simply cancelled.
Every step after the rename can safely be repeated, so a restore that is interrupted later is
finished by running those steps again.
"""

import contextlib
import errno
import itertools
import os
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.atomic_write import content_of, replace_if_unchanged
from worktreed.base.deleting import delete_own_file, move_without_replacing
from worktreed.base.disk_spelling import repository_ignores_case
from worktreed.base.errors import Code, Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import GitFailure
from worktreed.lifecycle import dot_git
from worktreed.lifecycle.branches import branch_config, make_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import mark_restored
from worktreed.lifecycle.checkout_state import complete_git_dir, warn_if_keys_are_gone
from worktreed.lifecycle.directory_trees import module_git_dirs
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.inert_git_dir import make_inert_git_dir
from worktreed.lifecycle.letter_case import find_case_conflict
from worktreed.lifecycle.port_leases import PORT_FILE, reserve_port_offset
from worktreed.lifecycle.program_env import variables_of
from worktreed.lifecycle.trash import TrashEntry
from worktreed.lifecycle.trash_objects import has_all_objects, unpack_objects
from worktreed.store.journal import Restoring
from worktreed.worktrees.bases import bases_of


class RestoredWorktree(Model):
    """A worktree that was restored from the trash."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The absolute path at which the worktree was restored.")]
    branch: Annotated[
        str | None,
        about(
            "The worktree's branch. Null if HEAD was detached when the worktree was removed, or "
            "had to be detached now because the branch has moved, is checked out elsewhere or "
            "cannot be recreated."
        ),
    ]
    head: Annotated[
        str | None,
        about("The id of the commit at HEAD. Null if the worktree's branch had no commit."),
    ]


async def restore(change: ChangeContext, entry: TrashEntry) -> RestoredWorktree:
    metadata, path = entry.metadata, entry.path
    await check_restorable(change, entry)
    await require_writable(change.caller, path)
    await unpack_objects(change.repo, entry.directory)
    if metadata.head and not await has_all_objects(change.git, change.repo_location, metadata.head):
        raise Failure(
            Code.UNDO_FAILED,
            f"kept {metadata.id} in the trash: the base's commits that it was built on are gone",
            f"fetch them and undo again, or copy its files from {entry.tree}",
        )
    admin_root = f"{change.repo_location.common_dir}/worktrees"
    names = itertools.chain(
        [metadata.admin_name], (f"{metadata.admin_name}{n}" for n in itertools.count(1))
    )
    operation = Restoring(
        entry.key, next(n for n in names if not os.path.lexists(f"{admin_root}/{n}"))
    )
    # Check this now, so that a failure leaves the files in the trash.
    if os.path.isdir(admin_root) and not os.access(admin_root, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), admin_root)
    with anyio.CancelScope(shield=True):
        try:
            if path != change.journal.resolve(metadata.path):
                # Store the resolved path. It was worked out from the admin directory, and crash
                # recovery must find the same path after that directory has left the trash.
                entry = change.trash.make_entry(
                    entry.key, msgspec.structs.replace(metadata, path=path)
                )
                await finish_in_thread(entry.save)
            await change.journal.begin(_journal_key(entry.key), operation)
            if metadata.has_tree:
                await finish_in_thread(_move_files, entry)
            restored = await _finish(change, entry, operation)
        except (Failure, OSError) as error:
            with contextlib.suppress(Failure, OSError):
                if finished := await recover_restore(change, operation):
                    return finished[1]
            cause = describe(error)
            raise Failure(
                Code.UNDO_FAILED,
                f"could not restore {metadata.id}: {cause}",
                "nothing was lost; fix the cause, then undo again",
            ) from None
    return restored


async def recover_restore(
    change: ChangeContext, operation: Restoring
) -> tuple[TrashEntry, RestoredWorktree] | None:
    """Finish an interrupted restore if its files had already moved, or else cancel it.

    Return the entry and the restored worktree, or None if the restore was cancelled.
    """
    entry = await read_in_thread(change.trash.get, operation.trash_key)
    # The holder is the trash folder in which the files were kept, as `tree/`. If the holder itself
    # is missing, as on a disk that is not mounted, that does not prove that the files have moved.
    if entry and os.path.isdir(entry.holder) and not os.path.lexists(entry.tree):
        await unpack_objects(change.repo, entry.directory)
        return entry, await _finish(change, entry, operation)
    if entry and not os.path.isdir(entry.holder):
        raise operational_failure(
            f"{entry.holder}, which held the files of {entry.metadata.id}, is missing",
            f"mount that disk; if it is gone for good: mkdir -p {shell_word(entry.holder)}",
        )
    if entry:
        await finish_in_thread(dot_git.set_aside, entry)
    else:
        # The restore was whole except for its last step, which makes git ignore a nested worktree.
        await update_excludes_or_warn(change)
    await change.journal.end(_journal_key(operation.trash_key))
    return None


def _journal_key(key: str) -> str:
    return f"restore-{key}"


async def predict_restore(change: ChangeContext, entry: TrashEntry) -> RestoredWorktree:
    """Return what `restore` would, or raise its refusal, without changing anything."""
    await check_restorable(change, entry)
    metadata, branch = entry.metadata, entry.metadata.branch
    if branch and metadata.branch_tip:
        tip = (await change.repo.refs()).commits.get(LOCAL + branch, metadata.branch_tip)
        is_in_use = any(worktree.holds(branch) for worktree in await change.repo.worktrees())
        if is_in_use or tip != metadata.branch_tip:
            change.warn(f"{branch} has moved or is in use, so {metadata.id} would be detached")
            branch = None
    return RestoredWorktree(metadata.id, entry.path, branch, metadata.head)


async def check_restorable(change: ChangeContext, entry: TrashEntry) -> None:
    """Raise Failure if the path is taken, or the entry is incomplete or another repository's."""
    metadata, path = entry.metadata, entry.path
    registered = any(worktree.path == path for worktree in await change.repo.worktrees())
    if registered or (metadata.has_tree and await read_in_thread(os.path.lexists, path)):
        raise Failure(
            Code.WORKTREE_EXISTS,
            f"kept {metadata.id} in the trash: {path} has been made again since",
            f"move or remove that, then: worktreectl undo {shell_word(entry.name)}",
        )
    if part := await read_in_thread(change.trash.missing_part, entry):
        hint = "if that is on a disk that is not mounted, mount it and undo again"
        if part == entry.tree:
            hint += f"; to restore only its commits and index, first: mkdir -p {shell_word(part)}"
        raise Failure(Code.UNDO_FAILED, f"cannot restore {metadata.id}: {part} is missing", hint)
    # A repository that was copied, as by `cp -r`, has copies of the trash entries. But files in a
    # holder outside the repository were not copied, and still belong to the original.
    if original := await read_in_thread(change.trash.original_repository, entry):
        raise Failure(
            Code.UNDO_FAILED,
            f"cannot restore {metadata.id}: its files belong to {original}, "
            "of which this is a copy",
            f"undo it there, or copy the files from {entry.tree}",
        )


def _move_files(entry: TrashEntry) -> None:
    # While the files move, their `.git` file points at `.git` in the trash entry. That has to look
    # like a repository, or `git clean` would delete the files (see inert_git_dir.py). An earlier
    # release put a plain file there, which does not, so that file is replaced.
    if not os.path.isdir(f"{entry.directory}/.git"):
        delete_own_file(f"{entry.directory}/.git")
        make_inert_git_dir(entry.directory)
    os.makedirs(os.path.dirname(entry.path), exist_ok=True)
    dot_git.prepare_for_return(entry)
    move_without_replacing(entry.tree, entry.path)


async def _finish(
    change: ChangeContext, entry: TrashEntry, operation: Restoring
) -> RestoredWorktree:
    """Carry out the steps that follow the move of the files. Each step can safely be repeated."""
    metadata, path = entry.metadata, entry.path
    admin_root = f"{change.repo_location.common_dir}/worktrees"
    if os.path.lexists(entry.admin) and os.path.lexists(f"{admin_root}/{operation.admin_name}"):
        # A worktree that was created since the crash has taken the admin directory's name.
        operation = Restoring(entry.key, f"{operation.admin_name}-{change.batch}")
        await change.journal.begin(_journal_key(entry.key), operation)
    git_dir = f"{admin_root}/{operation.admin_name}"
    others = [w for w in await change.repo.worktrees() if w.git_dir != git_dir]
    branch = metadata.branch
    if branch and metadata.branch_tip:
        in_use = any(worktree.holds(branch) for worktree in others)
        if cause := "is checked out elsewhere" if in_use else await _restore_branch(change, entry):
            change.warn(
                f"the branch {branch} {cause}, "
                f"so {metadata.id} is detached at the commit that it was on"
            )
            branch = None
    await finish_in_thread(dot_git.reconnect, entry, git_dir)
    if metadata.branch_left_at and branch != metadata.branch:
        await finish_in_thread(_detach_rebase, git_dir)
    elif metadata.head and branch != metadata.branch:
        await _detach_head(change, git_dir, metadata.head)
    if operation.admin_name != metadata.admin_name:
        await _reconnect_submodules(change, git_dir)
    if metadata.has_tree:
        await _catch_up_with_repository(
            change, Location(path, git_dir, change.repo_location.common_dir)
        )
    record = metadata.record
    if record:
        offset = await reserve_port_offset(change, others, record.port_offset)
        record = msgspec.structs.replace(record, port_offset=offset)
        await change.journal.store.save(("worktrees", metadata.token or "", record))
    for restored in await change.repo.worktrees():
        if restored.git_dir == git_dir and os.path.exists(f"{git_dir}/{PORT_FILE}"):
            variables = await variables_of(change.repo, restored, record, has_been_away=True)
            change.warn(*variables.warnings)
    await mark_restored(change, entry)
    await finish_in_thread(change.trash.mark_for_deletion, entry.key)
    await update_excludes_or_warn(change)
    await change.journal.end(_journal_key(entry.key))
    await finish_in_thread(change.trash.sweep)
    log.info("worktree.restored", path=path)
    return RestoredWorktree(metadata.id, path, branch, metadata.head)


async def _catch_up_with_repository(change: ChangeContext, location: Location) -> None:
    """Adapt the worktree to settings and keys that have changed while it was in the trash."""
    try:
        config = await change.repo.config()
        await complete_git_dir(change, location, config)
        await warn_if_keys_are_gone(change, location, config)
    except (Failure, OSError) as error:
        change.warn(f"{location} is back, but git may not work there: {describe(error)}")


async def _restore_branch(change: ChangeContext, entry: TrashEntry) -> str | None:
    """Recreate the worktree's branch if it was deleted.

    Return None if the worktree can go back on the branch, or else the reason why it cannot.
    """
    metadata = entry.metadata
    assert metadata.branch
    assert metadata.branch_tip
    bases = await bases_of(change.repo)
    if (current := bases.refs.commits.get(LOCAL + metadata.branch)) is not None:
        return None if current == metadata.branch_tip else "has moved since"
    if await read_in_thread(repository_ignores_case, change.repo_location.common_dir) and (
        conflict := find_case_conflict(metadata.branch, bases.local_branches())
    ):
        return f"cannot exist beside {conflict} on this file system"
    # The ref is created last, so that its existence proves that its reflog and settings are back.
    present = branch_config(bases.config, metadata.branch)
    for key, values in metadata.branch_config.items():
        already = present.get(key, [])
        for value in values[len(already) :] if values[: len(already)] == already else []:
            await change.git.run_despite_locks(
                change.repo_location, "config", "--local", "--add", "--", key, value
            )
    await finish_in_thread(_restore_reflog, change, entry)
    try:
        await make_branch(
            change, metadata.branch, metadata.branch_tip, "worktreed: restored from the trash"
        )
    except GitFailure as failure:
        if "exists; cannot create" not in failure.message:
            raise
        return "cannot exist beside a branch made since"
    return None


def _restore_reflog(change: ChangeContext, entry: TrashEntry) -> None:
    reflog = f"{change.repo_location.common_dir}/logs/{LOCAL}{entry.metadata.branch}"
    if os.path.exists(entry.branch_log) and not os.path.lexists(reflog):
        # Another branch's reflog may be a file at the path where this reflog needs a folder.
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            os.makedirs(os.path.dirname(reflog), exist_ok=True)
            replace_if_unchanged(reflog, None, Path(entry.branch_log).read_bytes())


async def _detach_head(change: ChangeContext, git_dir: str, commit: str) -> None:
    """Detach the restored worktree's HEAD at `commit`, without changing the branch it named."""
    await change.git.run(
        change.repo_location.admin(git_dir), "update-ref", "--no-deref", "HEAD", commit
    )


def _detach_rebase(git_dir: str) -> None:
    """Make a paused rebase end on a detached HEAD, instead of on its branch.

    Otherwise, finishing the rebase would move the branch, and drop whatever has been committed on
    the branch since the removal.
    """
    for folder in ("rebase-merge", "rebase-apply"):
        if name := content_of(file := f"{git_dir}/{folder}/head-name"):
            replace_if_unchanged(file, name, b"detached HEAD\n")


async def _reconnect_submodules(change: ChangeContext, git_dir: str) -> None:
    """Rewrite the submodules' `.git` files after the admin directory got a new name.

    Those files contain a path through the admin directory.
    """
    for module in await read_in_thread(lambda: list(module_git_dirs(git_dir))):
        answer = await change.git.read(
            "/", "config", "--file", f"{module}/config", "core.worktree", ok=(0, 1)
        )
        root = os.path.normpath(os.path.join(module, answer.text))
        if answer.text and os.path.isfile(f"{root}/.git"):
            pointer = os.fsencode(f"gitdir: {os.path.relpath(module, root)}\n")
            old = await read_in_thread(content_of, f"{root}/.git")
            await finish_in_thread(replace_if_unchanged, f"{root}/.git", old, pointer)
