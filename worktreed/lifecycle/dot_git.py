"""The two files that tie a worktree's tree and its admin directory together. Blocks.

While a tree is on its way into the trash or out of it, its `.git` file points at the trash entry's
dead end. With no `.git` file, or one that led nowhere, `git clean` would delete the tree.
"""

import os

from worktreed.base.atomic_write import (
    content_of,
    replace_if_unchanged,
    staging_path,
    write_own_file,
)
from worktreed.base.deleting import delete_own_file, move_without_replacing
from worktreed.base.paths import is_real_folder, read_text
from worktreed.git.discovery import git_dir_named_by
from worktreed.lifecycle.trash import TrashItem


def disconnect(item: TrashItem) -> None:
    """Save the `.git` file of a tree that is still in place, and point it at the dead end."""
    file = f"{item.path}/.git"
    if item.entry.has_tree and not os.path.islink(file) and (content := content_of(file)):
        write_own_file(saved := f"{item.directory}/dot-git", content, durable=False)
        _copy_times(file, saved)
        replace_if_unchanged(file, content, _to_dead_end(item), durable=False)


def set_aside(item: TrashItem) -> None:
    """A tree in the trash has no `.git` file, which could tie it to a namesake."""
    if os.path.lexists(file := f"{item.tree}/.git"):
        if os.path.lexists(item.dot_git):
            delete_own_file(file)
        else:
            move_without_replacing(file, item.dot_git)


def prepare_for_return(item: TrashItem) -> None:
    set_aside(item)
    write_own_file(f"{item.tree}/.git", _to_dead_end(item), durable=False)


def reconnect(item: TrashItem, git_dir: str) -> None:
    """Put the admin directory at `git_dir`, and have it and the tree point at each other."""
    file = f"{item.path}/.git"
    if os.path.lexists(item.admin):
        if _named_by_admin(item.admin, git_dir) != file:
            write_own_file(f"{item.admin}/gitdir", os.fsencode(f"{file}\n"))
        os.makedirs(os.path.dirname(git_dir), exist_ok=True)
        move_without_replacing(item.admin, git_dir)
    # Files that were deleted after a crash leave a missing worktree, with its index and HEAD.
    if not (item.entry.has_tree and os.path.isdir(item.path)):
        return
    if os.path.lexists(staging_path(file)):
        delete_own_file(staging_path(file))
    if is_connected(item) or os.path.islink(file):
        return
    saved = None if os.path.islink(item.dot_git) else content_of(item.dot_git)
    named = os.fsdecode(saved or b"").removeprefix("gitdir: ").rstrip("\r\n")
    still_right = saved and os.path.realpath(os.path.join(item.path, named)) == git_dir
    pointer = saved if still_right else os.fsencode(f"gitdir: {git_dir}\n")
    replace_if_unchanged(file, content_of(file), pointer)
    if still_right:
        _copy_times(item.dot_git, file)


def is_connected(item: TrashItem) -> bool:
    """Whether what is at the item's path works as a checkout, as one made since a crash would."""
    file, git_dir = f"{item.path}/.git", git_dir_named_by(item.path)
    if is_real_folder(file):
        return True
    if git_dir == f"{item.directory}/.git" or not os.path.lexists(f"{git_dir}/HEAD"):
        return False
    return _named_by_admin(git_dir, git_dir) in (None, file)


def _named_by_admin(admin: str, git_dir: str) -> str | None:
    """The `.git` file that it names, as read from `git_dir`."""
    pointer = (read_text(f"{admin}/gitdir") or "").rstrip("\n")
    return os.path.normpath(os.path.join(git_dir, pointer)) if pointer else None


def _to_dead_end(item: TrashItem) -> bytes:
    """Relative for a tree inside the repository, so that it holds if both are moved."""
    dead_end = f"{item.directory}/.git"
    return os.fsencode(
        f"gitdir: {os.path.relpath(dead_end, item.path) if item.is_inside else dead_end}\n"
    )


def _copy_times(source: str, destination: str) -> None:
    seen = os.stat(source)
    os.utime(destination, ns=(seen.st_atime_ns, seen.st_mtime_ns))
