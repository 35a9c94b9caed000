"""This module moves a worktree to the trash, completely or not at all.

A worktree has two parts: its tree, which is the folder of checked-out files, and its admin
directory, `.git/worktrees/<name>`. The caller must hold the repository's lock. The steps are:

1. Record the removal in the journal, and write the trash entry with its git objects. The worktree
   has not changed yet.
2. Point the tree's `.git` file at an inert git directory, and rename the admin directory into the
   trash. From now on no git command works in the tree, and `git worktree prune` cannot delete its
   index. A failure at this point still undoes the removal.
3. Rename the tree into the trash. From now on the removal will be finished, whatever happens.
4. Take the `.git` file out of the tree, delete the branch if that was asked for, and delete the
   journal's row.
"""

import contextlib
import errno
import os
import time
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec

from worktreed.base.atomic_write import write_own_file
from worktreed.base.clock_jumps import clock_setting
from worktreed.base.deleting import move_without_replacing, remove_empty_folders
from worktreed.base.errors import Code, Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.refs import LOCAL
from worktreed.git.worktrees import admin_directories
from worktreed.lifecycle import dot_git
from worktreed.lifecycle.branches import branch_config, delete_branch_of
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.external_trash import folder_for_holder, make_holder
from worktreed.lifecycle.inert_git_dir import make_inert_git_dir
from worktreed.lifecycle.removal_checks import RemovalTarget
from worktreed.lifecycle.trash import TrashEntry, TrashMetadata
from worktreed.lifecycle.trash_objects import pack_objects, unpack_objects
from worktreed.store.journal import Removing


def admin_stamp(git_dir: str) -> list[tuple[int, int, int]]:
    """Return a value that changes with each commit, checkout, staged file or lock in a worktree.

    This does blocking I/O, so call it in a thread.
    """
    names = ("HEAD", "index", "logs/HEAD", "reftable/tables.list", "locked")
    paths = (f"{git_dir}/{name}" for name in names)
    return [
        (s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, filter(os.path.exists, paths))
    ]


async def move_to_trash(
    change: ChangeContext,
    target: RemovalTarget,
    checked_stamp: list[tuple[int, int, int]],
    *,
    batch: str | None,
    change_name: str | None = None,
    deletes_branch: bool = False,
    forced: bool = False,
) -> tuple[TrashEntry, bool]:
    """Move the worktree to the trash. Return its entry, and whether its branch was deleted.

    `checked_stamp` is the `admin_stamp` from before the safety checks. If the stamp has changed
    since then, the removal is undone.
    """
    worktree, trash = target.worktree, change.trash
    key = await read_in_thread(trash.next_key)
    path = target.checkout.require_root() if target.checkout else worktree.path
    commits = target.bases.refs.commits
    metadata = TrashMetadata(
        id=worktree.id,
        path=change.journal.storable(path),
        admin_name=os.path.basename(worktree.git_dir),
        removed_at=int(time.time()),
        clock=clock_setting(),
        batch=batch,
        change=change_name,
        has_tree=target.checkout is not None,
        head=worktree.head,
        branch=target.branch,
        branch_left_at=None if worktree.branch else commits.get(f"{LOCAL}{target.branch}"),
        deletes_branch=deletes_branch,
        forced=forced,
        branch_config=branch_config(target.bases.config, target.branch or ""),
        token=worktree.token,
        record=target.record,
    )
    entry = await read_in_thread(trash.make_entry, key, metadata)
    try:
        await change.journal.begin(_journal_key(key), Removing(key))
        await finish_in_thread(_write_entry, change, entry)
        await pack_objects(change, replace(worktree, branch=target.branch), target.bases, entry)
        change.unwatch(path)
        with anyio.CancelScope(shield=True):
            entry = await finish_in_thread(_move_admin_and_files, change, entry, checked_stamp)
    except BaseException as error:
        with anyio.CancelScope(shield=True), contextlib.suppress(Failure, OSError):
            await recover_removal(change, key)
        if isinstance(error, Failure | OSError):
            cause = describe(error)
            message = f"Failed to remove '{worktree.id}': {cause}"
            raise Failure(Code.GIT_REMOVE_FAILED, message, "nothing was lost; try again") from None
        raise
    change.leave_worktree(worktree.git_dir)
    log.info("worktree.removed", path=path, trash=entry.directory)
    branch_deleted = False
    with anyio.CancelScope(shield=True):
        try:
            branch_deleted = await _finish(change, entry)
        except (Failure, OSError) as error:
            change.warn(
                f"{worktree.id} is in the trash, but the last step of its removal failed, "
                f"and the next create or remove will retry it: {error}"
            )
    return entry, branch_deleted


async def recover_removal(change: ChangeContext, key: str) -> bool:
    """Finish or undo a removal that was interrupted. Return whether the worktree is removed."""
    entry = await read_in_thread(change.trash.get, key)
    moved = await finish_in_thread(_put_back_unless_moved, change, entry) if entry else None
    if moved:
        await _finish(change, moved)
        return True
    directory = f"{change.trash.directory}/{key}"
    # An unreadable entry that holds part of the worktree is kept, for a person to look at.
    if not any(os.path.lexists(f"{directory}/{part}") for part in ("admin", "tree")):
        # While the admin directory was in the trash, `git gc` may have deleted its objects and left
        # the pack as their only copy.
        await unpack_objects(change.repo, directory)
        await finish_in_thread(change.trash.mark_for_deletion, key)
        await finish_in_thread(change.trash.sweep)
    await change.journal.end(_journal_key(key))
    return False


def _journal_key(key: str) -> str:
    return f"remove-{key}"


def _original_admin_path(change: ChangeContext, entry: TrashEntry) -> str:
    return f"{change.repo_location.common_dir}/worktrees/{entry.metadata.admin_name}"


def _write_entry(change: ChangeContext, entry: TrashEntry) -> None:
    os.makedirs(entry.directory)
    make_inert_git_dir(entry.directory)
    reflog = f"{change.repo_location.common_dir}/logs/{LOCAL}{entry.metadata.branch}"
    if entry.metadata.branch and os.path.isfile(reflog):
        write_own_file(entry.branch_log, Path(reflog).read_bytes(), durable=False)
    entry.save()


def _move_admin_and_files(
    change: ChangeContext, entry: TrashEntry, checked_stamp: list[tuple[int, int, int]]
) -> TrashEntry:
    dot_git.disconnect(entry)
    move_without_replacing(_original_admin_path(change, entry), entry.admin)
    if admin_stamp(entry.admin) != checked_stamp:
        raise OSError(
            errno.EBUSY,
            "it was locked, or something was committed or staged there after it was checked",
        )
    return _move_files(change, entry)


def _move_files(change: ChangeContext, entry: TrashEntry) -> TrashEntry:
    """Rename the tree into the entry or, if that crosses file systems, into a holder near it."""
    if not entry.metadata.has_tree:
        return entry
    try:
        move_without_replacing(entry.path, entry.tree)
        return entry
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    common_dir = change.repo_location.common_dir
    if not entry.metadata.holder:
        folder = folder_for_holder(entry.path, list(admin_directories(common_dir)))
        holder = change.journal.storable(f"{folder}/{entry.key}-{change.batch}")
        entry = _update_entry(change, entry, holder=holder)
    make_holder(entry.holder, common_dir, entry.directory, entry.path)
    move_without_replacing(entry.path, entry.tree)
    return entry


def _update_entry(change: ChangeContext, entry: TrashEntry, **fields: object) -> TrashEntry:
    entry = change.trash.make_entry(entry.key, msgspec.structs.replace(entry.metadata, **fields))
    entry.save()
    return entry


def _put_back_unless_moved(change: ChangeContext, entry: TrashEntry) -> TrashEntry | None:
    """Undo an interrupted removal and return None, unless the removal has to be finished.

    If the removal has to be finished, return the entry, with the worktree now in the trash.
    """
    original_admin = _original_admin_path(change, entry)
    if os.path.isdir(entry.admin):
        if os.path.isdir(entry.tree):
            return entry
        if entry.metadata.holder and not any(map(os.path.lexists, (entry.holder, entry.path))):
            raise operational_failure(
                f"the files of {entry.metadata.id} are neither at {entry.path} "
                f"nor in {entry.holder}",
                f"mount that disk; if they are gone for good: mkdir -p {shell_word(entry.tree)}",
            )
        if dot_git.is_connected(entry) or (
            os.path.lexists(original_admin) and not os.path.isdir(entry.path)
        ):
            # The old tree has been deleted, and a new worktree has taken its place or its name.
            return _update_entry(change, entry, has_tree=False)
        if os.path.lexists(original_admin):
            # A new worktree has taken the admin directory's name. The old tree goes to the trash,
            # so that it cannot be mistaken for the new worktree's tree.
            return _move_files(change, entry)
    dot_git.reconnect(entry, original_admin)
    return None


async def _finish(change: ChangeContext, entry: TrashEntry) -> bool:
    """Carry out the last step of a removal. Return whether the branch was deleted."""
    metadata = entry.metadata
    await finish_in_thread(dot_git.set_aside, entry)
    await finish_in_thread(remove_empty_folders, [f"{change.repo_location.common_dir}/worktrees"])
    deleted = False
    if metadata.deletes_branch and metadata.branch and metadata.branch_tip:
        if why_kept := await delete_branch_of(change, entry):
            change.warn(f"kept the branch {metadata.branch}: {why_kept}")
        deleted = not why_kept
    await update_excludes_or_warn(change)
    await change.journal.end(_journal_key(entry.key), metadata.token)
    return deleted
