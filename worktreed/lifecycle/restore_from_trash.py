"""This module restores a worktree from the trash, and never overwrites anything to do so.

The caller must hold the repository's lock. Nothing has changed until the worktree's tree, which is
its folder of files, has been renamed into place. Every later step can safely be repeated, including
the return of the admin directory, `.git/worktrees/<name>`. So an interrupted restore is finished by
running those steps again.
"""

import contextlib
import errno
import itertools
import os
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from worktreed.base.atomic_write import content_of, replace_if_unchanged
from worktreed.base.deleting import delete_own_file, move_without_replacing
from worktreed.base.errors import Code, Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.refs import LOCAL
from worktreed.git.runner import GitFailure
from worktreed.lifecycle import dot_git
from worktreed.lifecycle.branches import branch_config, make_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.directory_trees import module_git_dirs
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.inert_git_dir import make_inert_git_dir
from worktreed.lifecycle.letter_case import find_case_conflict, ignores_case
from worktreed.lifecycle.port_leases import PORT_FILE, lease_offset, write_port_file
from worktreed.lifecycle.trash import TrashItem
from worktreed.lifecycle.trash_objects import has_all_objects, unpack_objects
from worktreed.store.journal import Restoring
from worktreed.worktrees.bases import bases_of


class RestoredWorktree(Model):
    """This worktree was restored from the trash."""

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


async def restore(change: ChangeContext, item: TrashItem) -> RestoredWorktree:
    entry, path = item.entry, item.path
    await _check_restorable(change, item, path)
    await unpack_objects(change.repo, item.directory)
    if entry.head and not await has_all_objects(change.git, change.shared, entry.head):
        raise Failure(
            Code.UNDO_FAILED,
            f"kept {entry.id} in the trash: the base's commits that it was built on are gone",
            f"fetch them and undo again, or copy its files from {item.tree}",
        )
    admin_root = f"{change.shared.common_dir}/worktrees"
    names = itertools.chain(
        [entry.admin_name], (f"{entry.admin_name}{n}" for n in itertools.count(1))
    )
    operation = Restoring(
        item.key, next(n for n in names if not os.path.lexists(f"{admin_root}/{n}"))
    )
    # Check this now, so that a failure leaves the tree in the trash.
    if os.path.isdir(admin_root) and not os.access(admin_root, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), admin_root)
    with anyio.CancelScope(shield=True):
        try:
            if path != change.journal.resolve(entry.path):
                # Store the resolved path. It was worked out from the admin directory, and crash
                # recovery must find the same path after that directory has left the trash.
                item = change.trash.item(item.key, msgspec.structs.replace(entry, path=path))
                await finish_in_thread(item.save)
            await change.journal.begin(_journal_key(item.key), operation)
            if entry.has_tree:
                await finish_in_thread(_move_tree, item)
            restored = await _finish(change, item, operation)
        except (Failure, OSError) as error:
            with contextlib.suppress(Failure, OSError):
                if finished := await recover_restore(change, operation):
                    return finished[1]
            cause = describe(error)
            raise Failure(
                Code.UNDO_FAILED,
                f"could not restore {entry.id}: {cause}",
                "nothing was lost; fix the cause, then undo again",
            ) from None
    return restored


async def recover_restore(
    change: ChangeContext, operation: Restoring
) -> tuple[TrashItem, RestoredWorktree] | None:
    """Finish an interrupted restore if its tree had already moved, or else cancel it.

    Return the entry and the restored worktree, or None if the restore was cancelled.
    """
    item = await read_in_thread(change.trash.get, operation.trash_key)
    # The holder is the folder that had the tree. If the holder itself is missing, as on a disk that
    # is not mounted, a missing tree does not prove that the tree has moved.
    if item and os.path.isdir(item.holder) and not os.path.lexists(item.tree):
        await unpack_objects(change.repo, item.directory)
        return item, await _finish(change, item, operation)
    if item and not os.path.isdir(item.holder):
        raise operational_failure(
            f"{item.holder}, which held the files of {item.entry.id}, is missing",
            f"mount that disk; if it is gone for good: mkdir -p {shell_word(item.holder)}",
        )
    if item:
        await finish_in_thread(dot_git.set_aside, item)
    await change.journal.end(_journal_key(operation.trash_key))
    return None


def _journal_key(key: str) -> str:
    return f"restore-{key}"


async def _check_restorable(change: ChangeContext, item: TrashItem, path: str) -> None:
    """Raise Failure if the path is taken, or the entry is incomplete or another repository's."""
    entry = item.entry
    registered = any(worktree.path == path for worktree in await change.repo.worktrees())
    if registered or (entry.has_tree and await read_in_thread(os.path.lexists, path)):
        raise Failure(
            Code.WORKTREE_EXISTS,
            f"kept {entry.id} in the trash: {path} has been made again since",
            f"move or remove that, then: worktreectl undo {shell_word(item.name)}",
        )
    if part := await read_in_thread(change.trash.missing_part, item):
        hint = "if that is on a disk that is not mounted, mount it and undo again"
        if part == item.tree:
            hint += f"; to restore only its commits and index, first: mkdir -p {shell_word(part)}"
        raise Failure(Code.UNDO_FAILED, f"cannot restore {entry.id}: {part} is missing", hint)
    if owner := await read_in_thread(change.trash.other_owner, item):
        raise Failure(
            Code.UNDO_FAILED,
            f"cannot restore {entry.id}: its files belong to {owner}, of which this is a copy",
            f"undo it there, or copy the files from {item.tree}",
        )


def _move_tree(item: TrashItem) -> None:
    # An earlier release made `.git` a file here, which `git clean` does not take for a repository.
    if not os.path.isdir(f"{item.directory}/.git"):
        delete_own_file(f"{item.directory}/.git")
        make_inert_git_dir(item.directory)
    os.makedirs(os.path.dirname(item.path), exist_ok=True)
    dot_git.prepare_for_return(item)
    move_without_replacing(item.tree, item.path)


async def _finish(change: ChangeContext, item: TrashItem, operation: Restoring) -> RestoredWorktree:
    """Carry out the steps that follow the move of the tree. Each step can safely be repeated."""
    entry, path = item.entry, item.path
    admin_root = f"{change.shared.common_dir}/worktrees"
    if os.path.lexists(item.admin) and os.path.lexists(f"{admin_root}/{operation.admin_name}"):
        # A worktree that was created since the crash has taken the admin directory's name.
        operation = Restoring(item.key, f"{operation.admin_name}-{change.batch}")
        await change.journal.begin(_journal_key(item.key), operation)
    git_dir = f"{admin_root}/{operation.admin_name}"
    others = [w for w in await change.repo.worktrees() if w.git_dir != git_dir]
    branch = entry.branch
    if branch and entry.branch_tip:
        in_use = any(worktree.holds(branch) for worktree in others)
        if cause := "is checked out elsewhere" if in_use else await _restore_branch(change, item):
            change.warn(
                f"the branch {branch} {cause}, "
                f"so {entry.id} is detached at the commit that it was on"
            )
            branch = None
    await finish_in_thread(dot_git.reconnect, item, git_dir)
    if entry.branch_left_at and branch != entry.branch:
        await finish_in_thread(_detach_rebase, git_dir)
    elif entry.head and branch != entry.branch:
        await _detach_head(change, git_dir, entry.head)
    if operation.admin_name != entry.admin_name:
        await _reconnect_submodules(change, git_dir)
    record = entry.record
    if record:
        offset = await lease_offset(change, others, record.port_offset)
        record = msgspec.structs.replace(record, port_offset=offset)
        await change.journal.store.save(("worktrees", entry.token or "", record))
        if os.path.exists(f"{git_dir}/{PORT_FILE}"):
            await finish_in_thread(write_port_file, git_dir, offset)
    await finish_in_thread(change.trash.mark_for_deletion, item.key)
    await update_excludes_or_warn(change)
    await change.journal.end(_journal_key(item.key))
    await finish_in_thread(change.trash.sweep)
    log.info("worktree.restored", path=path)
    return RestoredWorktree(entry.id, path, branch, entry.head)


async def _restore_branch(change: ChangeContext, item: TrashItem) -> str | None:
    """Recreate the worktree's branch if it was deleted.

    Return None if the worktree can go back on the branch, or else the reason why it cannot.
    """
    entry = item.entry
    assert entry.branch
    assert entry.branch_tip
    bases = await bases_of(change.repo)
    if (current := bases.refs.commits.get(LOCAL + entry.branch)) is not None:
        return None if current == entry.branch_tip else "has moved since"
    if await read_in_thread(ignores_case, change.shared.common_dir) and (
        conflict := find_case_conflict(entry.branch, bases.local_branches())
    ):
        return f"cannot exist beside {conflict} on this file system"
    # The ref is created last, so that its existence proves that its reflog and settings are back.
    present = branch_config(bases.config, entry.branch)
    for key, values in entry.branch_config.items():
        already = present.get(key, [])
        for value in values[len(already) :] if values[: len(already)] == already else []:
            await change.git.run_despite_locks(
                change.shared, "config", "--local", "--add", "--", key, value
            )
    await finish_in_thread(_restore_reflog, change, item)
    try:
        await make_branch(
            change, entry.branch, entry.branch_tip, "worktreed: restored from the trash"
        )
    except GitFailure as failure:
        if "exists; cannot create" not in failure.message:
            raise
        return "cannot exist beside a branch made since"
    return None


def _restore_reflog(change: ChangeContext, item: TrashItem) -> None:
    reflog = f"{change.shared.common_dir}/logs/{LOCAL}{item.entry.branch}"
    if os.path.exists(item.branch_log) and not os.path.lexists(reflog):
        # Another branch's reflog may be a file at the path where this reflog needs a folder.
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            os.makedirs(os.path.dirname(reflog), exist_ok=True)
            replace_if_unchanged(reflog, None, Path(item.branch_log).read_bytes())


async def _detach_head(change: ChangeContext, git_dir: str, commit: str) -> None:
    """Detach the restored worktree's HEAD at `commit`, without changing the branch it named."""
    await change.git.run(change.shared.admin(git_dir), "update-ref", "--no-deref", "HEAD", commit)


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
