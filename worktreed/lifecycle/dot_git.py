"""This module disconnects a worktree's files from git for the trash, and reconnects them.

A worktree has two parts: its tree, which is the folder of checked-out files, and its admin
directory, `.git/worktrees/<name>`. They point at each other through the tree's `.git` file and the
admin directory's `gitdir` file.

While a tree is on its way into or out of the trash, its `.git` file points at the trash entry's
inert git directory (see inert_git_dir.py). If the tree had no `.git` file, or one that pointed at
nothing, `git clean` would delete the tree.

The functions here do blocking I/O, so call them in a thread.
"""

import os

from worktreed.base.atomic_write import (
    content_of,
    replace_if_unchanged,
    staging_path,
    write_own_file,
)
from worktreed.base.deleting import delete_own_file, move_without_replacing
from worktreed.base.disk_spelling import real_path
from worktreed.base.paths import is_real_folder, read_text
from worktreed.git.discovery import git_dir_named_by
from worktreed.lifecycle.trash import TrashEntry


def disconnect(entry: TrashEntry) -> None:
    """Save the `.git` file of a tree that has not moved yet, and point it at the inert git dir."""
    file = f"{entry.path}/.git"
    if entry.metadata.has_tree and not os.path.islink(file) and (content := content_of(file)):
        write_own_file(saved := f"{entry.directory}/dot-git", content, durable=False)
        _copy_times(file, saved)
        replace_if_unchanged(file, content, _inert_pointer(entry), durable=False)


def set_aside(entry: TrashEntry) -> None:
    """Take the `.git` file out of a tree that is in the trash, keeping a copy.

    Otherwise the file could connect the tree to a later worktree that has the same name.
    """
    if os.path.lexists(file := f"{entry.tree}/.git"):
        if os.path.lexists(entry.dot_git):
            delete_own_file(file)
        else:
            move_without_replacing(file, entry.dot_git)


def prepare_for_return(entry: TrashEntry) -> None:
    """Give a tree that is about to leave the trash a `.git` file that points at the inert dir."""
    set_aside(entry)
    write_own_file(f"{entry.tree}/.git", _inert_pointer(entry), durable=False)


def reconnect(entry: TrashEntry, git_dir: str) -> None:
    """Move the admin directory to `git_dir`, and make it and the tree point at each other."""
    file = f"{entry.path}/.git"
    if os.path.lexists(entry.admin):
        if _dot_git_named_by(entry.admin, git_dir) != file:
            write_own_file(f"{entry.admin}/gitdir", os.fsencode(f"{file}\n"))
        os.makedirs(os.path.dirname(git_dir), exist_ok=True)
        move_without_replacing(entry.admin, git_dir)
    # Someone may have deleted the tree after a crash. git then lists the worktree as missing, but
    # still has its index and HEAD.
    if not (entry.metadata.has_tree and os.path.isdir(entry.path)):
        return
    if os.path.lexists(staging_path(file)):
        delete_own_file(staging_path(file))
    if is_connected(entry) or os.path.islink(file):
        return
    saved = None if os.path.islink(entry.dot_git) else content_of(entry.dot_git)
    saved_git_dir = os.fsdecode(saved or b"").removeprefix("gitdir: ").rstrip("\r\n")
    saved_is_valid = saved and real_path(os.path.join(entry.path, saved_git_dir)) == git_dir
    pointer = saved if saved_is_valid else os.fsencode(f"gitdir: {git_dir}\n")
    replace_if_unchanged(file, content_of(file), pointer)
    if saved_is_valid:
        _copy_times(entry.dot_git, file)


def is_connected(entry: TrashEntry) -> bool:
    """Return whether there is a working checkout at the entry's original path.

    That is also true of a different checkout that someone has made there since a crash.
    """
    file, git_dir = f"{entry.path}/.git", git_dir_named_by(entry.path)
    if is_real_folder(file):
        return True
    if git_dir == f"{entry.directory}/.git" or not os.path.lexists(f"{git_dir}/HEAD"):
        return False
    return _dot_git_named_by(git_dir, git_dir) in (None, file)


def _dot_git_named_by(admin: str, git_dir: str) -> str | None:
    """Return the path of the `.git` file that the admin directory points at.

    A relative path is resolved as if the admin directory were at `git_dir`.
    """
    pointer = (read_text(f"{admin}/gitdir") or "").rstrip("\n")
    return os.path.normpath(os.path.join(git_dir, pointer)) if pointer else None


def _inert_pointer(entry: TrashEntry) -> bytes:
    """Return the content of a `.git` file that points at the entry's inert git directory.

    For a tree inside the repository, the path is relative, so that it stays valid if the repository
    is moved.
    """
    inert_git_dir = f"{entry.directory}/.git"
    if entry.is_inside_repository:
        inert_git_dir = os.path.relpath(inert_git_dir, entry.path)
    return os.fsencode(f"gitdir: {inert_git_dir}\n")


def _copy_times(source: str, destination: str) -> None:
    file_stat = os.stat(source)
    os.utime(destination, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
