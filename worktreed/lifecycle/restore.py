"""Brings a worktree back from the trash, overwriting nothing. Call under the repository's lock.

Until the tree has been renamed into place, nothing has changed. Each step after that can be
repeated, so a restore that was cut short is finished by running it again.
"""

import contextlib
import errno
import itertools
import os
from pathlib import Path

import anyio
import msgspec

from worktreed.base.atomic_write import content_of, replace_if_unchanged
from worktreed.base.deleting import delete_own_file, move_without_replacing
from worktreed.base.errors import Code, Failure, describe, operational
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.refs import LOCAL
from worktreed.git.runner import GitFailure
from worktreed.lifecycle import dot_git
from worktreed.lifecycle.branches import branch_config, make_branch
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.directory_trees import module_git_dirs
from worktreed.lifecycle.ignore_rules import update_excludes_or_warn
from worktreed.lifecycle.inert_git_dir import make_dead_end
from worktreed.lifecycle.letter_case import case_twin, ignores_case
from worktreed.lifecycle.packing import is_whole, unpack_objects
from worktreed.lifecycle.port_leases import PORT_FILE, lease_offset, write_port_file
from worktreed.lifecycle.trash import TrashItem
from worktreed.store.journal import Restoring
from worktreed.worktrees.bases import bases_of


class RestoredWorktree(Model):
    id: str
    path: str
    # None if it was detached, or had to be because its branch has moved on.
    branch: str | None
    head: str | None


async def restore(change: ChangeContext, item: TrashItem) -> RestoredWorktree:
    entry, path = item.entry, item.path
    await _refuse_obstacles(change, item, path)
    await unpack_objects(change.repo, item.directory)
    if entry.head and not await is_whole(change.git, change.shared, entry.head):
        raise Failure(
            Code.UNDO_FAILED,
            f"kept {entry.id} in the trash: the base's commits that it was built on are gone",
            f"fetch them and undo again, or copy its files from {item.tree}",
        )
    admins = f"{change.shared.common_dir}/worktrees"
    names = itertools.chain(
        [entry.admin_name], (f"{entry.admin_name}{n}" for n in itertools.count(1))
    )
    operation = Restoring(item.key, next(n for n in names if not os.path.lexists(f"{admins}/{n}")))
    # Found out now, while the tree is still in the trash.
    if os.path.isdir(admins) and not os.access(admins, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), admins)
    with anyio.CancelScope(shield=True):
        try:
            if path != change.journal.resolve(entry.path):
                # Recovery must mean the same place, even once the admin directory has left.
                item = change.trash.item(item.key, msgspec.structs.replace(entry, path=path))
                await finish_in_thread(item.save)
            await change.journal.begin(_journal_key(item.key), operation)
            if entry.has_tree:
                await finish_in_thread(_move_tree, item)
            restored = await _finish(change, item, operation)
        except (Failure, OSError) as error:
            with contextlib.suppress(Failure, OSError):
                if finished := await resolve(change, operation):
                    return finished[1]
            cause = describe(error)
            raise Failure(
                Code.UNDO_FAILED,
                f"could not restore {entry.id}: {cause}",
                "nothing was lost; mend the cause, then undo again",
            ) from None
    return restored


async def resolve(
    change: ChangeContext, operation: Restoring
) -> tuple[TrashItem, RestoredWorktree] | None:
    """Finish a restore that was cut short after its tree had moved, or else forget it."""
    item = await read_in_thread(change.trash.get, operation.trash_key)
    # With its holder out of sight, as on a disk that is not mounted, the tree may not have moved.
    if item and os.path.isdir(item.holder) and not os.path.lexists(item.tree):
        await unpack_objects(change.repo, item.directory)
        return item, await _finish(change, item, operation)
    if item and not os.path.isdir(item.holder):
        raise operational(
            f"{item.holder}, which held the files of {item.entry.id}, is missing",
            f"mount that disk; if it is gone for good: mkdir -p {shell_word(item.holder)}",
        )
    if item:
        await finish_in_thread(dot_git.set_aside, item)
    await change.journal.end(_journal_key(operation.trash_key))
    return None


def _journal_key(key: str) -> str:
    return f"restore-{key}"


async def _refuse_obstacles(change: ChangeContext, item: TrashItem, path: str) -> None:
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
    # An earlier release made a file here, which `git clean` does not take for a repository.
    if not os.path.isdir(f"{item.directory}/.git"):
        delete_own_file(f"{item.directory}/.git")
        make_dead_end(item.directory)
    os.makedirs(os.path.dirname(item.path), exist_ok=True)
    dot_git.prepare_for_return(item)
    move_without_replacing(item.tree, item.path)


async def _finish(change: ChangeContext, item: TrashItem, operation: Restoring) -> RestoredWorktree:
    entry, path = item.entry, item.path
    admins = f"{change.shared.common_dir}/worktrees"
    if os.path.lexists(item.admin) and os.path.lexists(f"{admins}/{operation.admin_name}"):
        # A worktree made since the crash has taken the name.
        operation = Restoring(item.key, f"{operation.admin_name}-{change.batch}")
        await change.journal.begin(_journal_key(item.key), operation)
    git_dir = f"{admins}/{operation.admin_name}"
    others = [w for w in await change.repo.worktrees() if w.git_dir != git_dir]
    branch = entry.branch
    if branch and entry.branch_tip:
        in_use = any(worktree.holds(branch) for worktree in others)
        if cause := "is checked out elsewhere" if in_use else await _restore_branch(change, item):
            change.warn(f"the branch {branch} {cause}, so {entry.id} is detached where it was")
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
    await finish_in_thread(change.trash.doom, item.key)
    await update_excludes_or_warn(change)
    await change.journal.end(_journal_key(item.key))
    await finish_in_thread(change.trash.sweep)
    log.info("worktree.restored", path=path)
    return RestoredWorktree(entry.id, path, branch, entry.head)


async def _restore_branch(change: ChangeContext, item: TrashItem) -> str | None:
    """Returns why the worktree cannot go back on it."""
    entry = item.entry
    assert entry.branch
    assert entry.branch_tip
    bases = await bases_of(change.repo)
    if (current := bases.refs.commits.get(LOCAL + entry.branch)) is not None:
        return None if current == entry.branch_tip else "has moved since"
    if await read_in_thread(ignores_case, change.shared.common_dir) and (
        twin := case_twin(entry.branch, bases.local_branches())
    ):
        return f"cannot exist beside {twin} on this file system"
    # The ref comes last, as the sign that its reflog and settings are back.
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
        # Another branch's log may stand where its folder would go.
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            os.makedirs(os.path.dirname(reflog), exist_ok=True)
            replace_if_unchanged(reflog, None, Path(item.branch_log).read_bytes())


async def _detach_head(change: ChangeContext, git_dir: str, commit: str) -> None:
    """Only the restored worktree's own HEAD changes, and not the branch that it named."""
    await change.git.run(change.shared.admin(git_dir), "update-ref", "--no-deref", "HEAD", commit)


def _detach_rebase(git_dir: str) -> None:
    """Or ending the rebase would move the branch, and drop what has been committed on it since."""
    for folder in ("rebase-merge", "rebase-apply"):
        if name := content_of(file := f"{git_dir}/{folder}/head-name"):
            replace_if_unchanged(file, name, b"detached HEAD\n")


async def _reconnect_submodules(change: ChangeContext, git_dir: str) -> None:
    """Their `.git` files name the admin directory, which has come back under another name."""
    for module in await read_in_thread(lambda: list(module_git_dirs(git_dir))):
        answer = await change.git.read(
            "/", "config", "--file", f"{module}/config", "core.worktree", ok=(0, 1)
        )
        root = os.path.normpath(os.path.join(module, answer.text))
        if answer.text and os.path.isfile(f"{root}/.git"):
            pointer = os.fsencode(f"gitdir: {os.path.relpath(module, root)}\n")
            old = await read_in_thread(content_of, f"{root}/.git")
            await finish_in_thread(replace_if_unchanged, f"{root}/.git", old, pointer)
