"""Moves a worktree to the trash, all or nothing. Call under the repository's lock.

1. Journal it, and write the entry with its objects. Nothing has changed yet.
2. Rename the admin directory. From here no git command works in the tree, and no prune can
   take its index. This is still undone if anything fails.
3. Rename the tree. From here the removal is finished, whatever happens.
4. Set its `.git` file aside, delete its branch if asked, and strike out the journal.
"""

import contextlib
import errno
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec

from worktreed.base.clock_jumps import clock_setting
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.refs import LOCAL
from worktreed.lifecycle.branches import branch_config, delete_branch
from worktreed.lifecycle.change import Change
from worktreed.lifecycle.checks import Target
from worktreed.lifecycle.files import remove_if_empty
from worktreed.lifecycle.packing import pack_objects
from worktreed.lifecycle.trash import ELSEWHERE, Entry, Item
from worktreed.store.journal import Removing

# Stops git's search upward, for a process that was carried into the trash.
_DEAD_END = "gitdir: this worktree is in the trash; see worktreectl undo\n"


def admin_stamp(git_dir: str) -> list[tuple[int, int, int]]:
    """Changes with each commit, checkout or staged file. Blocks."""
    paths = (f"{git_dir}/{name}" for name in ("HEAD", "index", "logs/HEAD", "reftable/tables.list"))
    return [
        (s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, filter(os.path.exists, paths))
    ]


async def discard(
    change: Change,
    target: Target,
    checked: list[tuple[int, int, int]],
    *,
    deletes_branch: bool,
    batch: str | None,
) -> tuple[Item, bool]:
    """`checked` is the admin stamp from before the checks. Returns whether the branch is gone."""
    worktree, trash = target.worktree, change.trash
    key = await read_in_thread(trash.next_key)
    path = target.checkout.require_root() if target.checkout else worktree.path
    commits = target.bases.refs.commits
    entry = Entry(
        id=worktree.id,
        path=change.journal.storable(path),
        admin_name=os.path.basename(worktree.git_dir),
        removed_at=int(time.time()),
        clock=clock_setting(),
        batch=batch,
        has_tree=target.checkout is not None,
        head=worktree.head,
        branch=target.branch,
        branch_left_at=None if worktree.branch else commits.get(f"{LOCAL}{target.branch}"),
        deletes_branch=deletes_branch,
        branch_config=branch_config(target.bases.config, target.branch or ""),
        token=worktree.token,
        record=target.record,
    )
    item = Item(key, f"{trash.directory}/{key}", entry)
    try:
        await change.journal.begin(_journal_key(key), Removing(key))
        await finish_in_thread(_prepare, change, item)
        admin = change.shared.admin(worktree.git_dir)
        await pack_objects(
            change.git, admin, replace(worktree, branch=target.branch), target.bases, item.directory
        )
        change.unwatch(path)
        with anyio.CancelScope(shield=True):
            item = await finish_in_thread(_move, change, item, checked)
    except BaseException as error:
        with anyio.CancelScope(shield=True), contextlib.suppress(Failure, OSError):
            await resolve(change, key)
        if isinstance(error, Failure | OSError):
            cause = describe(error)
            message = f"Failed to remove '{worktree.id}': {cause}"
            raise Failure(Code.GIT_REMOVE_FAILED, message, "nothing was lost; try again") from None
        raise
    change.leave(worktree.git_dir)
    log.info("worktree.removed", path=path, trash=item.directory)
    branch_deleted = False
    with anyio.CancelScope(shield=True):
        try:
            branch_deleted = await _finish(change, item)
        except (Failure, OSError) as error:
            change.warn(f"{worktree.id} is in the trash, but the next change must tidy up: {error}")
    return item, branch_deleted


async def resolve(change: Change, key: str) -> bool:
    """Finish or undo a removal that was cut short. Returns whether the worktree is removed."""
    item = await read_in_thread(change.trash.get, key)
    moved = await finish_in_thread(_put_back_unless_moved, change, item) if item else None
    if moved:
        await _finish(change, moved)
        return True
    # An unreadable entry that has the admin directory stays for a person to look at.
    if not os.path.lexists(f"{change.trash.directory}/{key}/admin"):
        await finish_in_thread(change.trash.doom, key)
        await finish_in_thread(change.trash.sweep)
    await change.journal.end(_journal_key(key))
    return False


def _journal_key(key: str) -> str:
    return f"remove-{key}"


def _admin_home(change: Change, item: Item) -> str:
    return f"{change.shared.common_dir}/worktrees/{item.entry.admin_name}"


def _prepare(change: Change, item: Item) -> None:
    os.makedirs(item.directory)
    Path(f"{item.directory}/.git").write_text(_DEAD_END)
    reflog = f"{change.shared.common_dir}/logs/{LOCAL}{item.entry.branch}"
    if item.entry.branch and os.path.isfile(reflog):
        shutil.copyfile(reflog, item.branch_log)
    item.save()


def _move(change: Change, item: Item, checked: list[tuple[int, int, int]]) -> Item:
    os.rename(_admin_home(change, item), item.admin)
    if admin_stamp(item.admin) != checked:
        raise OSError(errno.EBUSY, "something was committed or staged there after it was checked")
    return _move_tree(change, item)


def _move_tree(change: Change, item: Item) -> Item:
    if not item.entry.has_tree:
        return item
    path = change.journal.resolve(item.entry.path)
    try:
        os.rename(path, item.tree)
        return item
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    elsewhere = f"{os.path.dirname(path)}/{ELSEWHERE}"
    holder = f"{elsewhere}/{item.key}-{change.batch}"
    item = replace(item, entry=msgspec.structs.replace(item.entry, holder=holder))
    item.save()
    os.makedirs(holder)
    Path(f"{elsewhere}/.gitignore").write_text("*\n")
    Path(f"{holder}/.git").write_text(_DEAD_END)
    os.rename(path, item.tree)
    return item


def _put_back_unless_moved(change: Change, item: Item) -> Item | None:
    """Returns the entry if the worktree is in the trash."""
    if not os.path.isdir(item.admin):
        return None
    if os.path.isdir(item.tree):
        return item
    home = _admin_home(change, item)
    if os.path.lexists(home):
        # A new worktree has taken the name, and the old tree must not pass for it.
        return _move_tree(change, item)
    os.makedirs(os.path.dirname(home), exist_ok=True)
    os.rename(item.admin, home)
    return None


async def _finish(change: Change, item: Item) -> bool:
    entry = item.entry
    with contextlib.suppress(FileNotFoundError):
        await finish_in_thread(os.rename, f"{item.tree}/.git", item.dot_git)
    await finish_in_thread(remove_if_empty, [f"{change.shared.common_dir}/worktrees"])
    deleted = False
    if entry.deletes_branch and entry.branch and entry.branch_tip:
        deleted = await delete_branch(change, entry.branch, entry.branch_tip)
        if not deleted:
            change.warn(f"kept the branch {entry.branch}: it has just moved, or is in use")
    await change.journal.end(_journal_key(item.key), entry.token)
    return deleted
