"""Holders: folders that keep a removed worktree's files on their own file system. Blocks.

A holder lies outside the git directory, where other programs and other repositories can reach it.
So it passes for a repository, which `git clean` leaves alone, and it says whose it is.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.paths import is_within, names_in, read_text
from worktreed.base.wire import Model, from_json, to_json
from worktreed.lifecycle.inert_git_dir import make_dead_end
from worktreed.tracking.topics import STORE_DIRECTORY

HOLDERS = ".worktreed-trash"
_LABEL = "owner.json"
_ABOUT = "The files of a removed worktree. `worktreectl undo`, in its repository, restores them."


class _Label(Model):
    about: str
    repository: str
    worktree: str
    # The device and inode of its trash entry, which a move of the repository keeps and a copy
    # does not.
    entry: tuple[int, int]


def folder_for_holder(path: str, linked_worktrees: Sequence[str]) -> str:
    """Beside the worktree, or beside the one that it is nested in, which may be removed next."""
    device = os.stat(path).st_dev
    for outer in sorted((each for each in linked_worktrees if is_within(path, each)), key=len):
        folder = os.path.dirname(outer)
        if os.access(folder, os.W_OK) and os.stat(folder).st_dev == device:
            return f"{folder}/{HOLDERS}"
    return f"{os.path.dirname(path)}/{HOLDERS}"


def make_holder(holder: str, common_dir: str, entry_directory: str, worktree: str) -> None:
    os.makedirs(holder, exist_ok=True)
    make_dead_end(holder)
    write_own_file(f"{os.path.dirname(holder)}/.gitignore", b"*\n")
    label = _Label(_ABOUT, common_dir, worktree, _identity(entry_directory))
    write_own_file(f"{holder}/{_LABEL}", to_json(label).encode() + b"\n")


def tidy_holders(folder: str) -> None:
    if names_in(folder) == [".gitignore"]:
        delete_own_file(f"{folder}/.gitignore")
    remove_empty_folders([folder])


def belongs_to(holder: str, common_dir: str, entry_directory: str) -> bool:
    """A copy of a repository has the same trash entries, but their holders are not its own."""
    label = _label_of(holder)
    return repository_of(holder) == common_dir or (
        label is not None and label.entry == _identity(entry_directory)
    )


def repository_of(holder: str) -> str | None:
    """The git directory that it was made for, where that was at the time."""
    if label := _label_of(holder):
        return label.repository
    # An earlier release wrote no label, but kept the worktree's `.git` file.
    pointer = read_text(f"{holder}/dot-git") or read_text(f"{holder}/tree/.git") or ""
    return pointer.removeprefix("gitdir: ").rpartition("/worktrees/")[0] or None


def is_in_trash_of(holder: str, common_dir: str) -> bool:
    name = os.path.basename(holder)
    entry = f"{common_dir}/{STORE_DIRECTORY}/trash/{name.partition('-')[0]}/entry.json"
    return f"{HOLDERS}/{name}" in (read_text(entry) or "")


def holders_within(root: str) -> Iterator[str]:
    for directory, folders, _files in os.walk(root):
        if os.path.basename(directory) == HOLDERS:
            holders = (f"{directory}/{name}" for name in folders)
            yield from (holder for holder in holders if os.path.isdir(f"{holder}/tree"))


def _label_of(holder: str) -> _Label | None:
    with contextlib.suppress(ValueError):
        return from_json(read_text(f"{holder}/{_LABEL}") or "", _Label)
    return None


def _identity(directory: str) -> tuple[int, int]:
    seen = os.stat(directory)
    return seen.st_dev, seen.st_ino
