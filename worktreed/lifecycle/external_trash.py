"""This module keeps the files of a removed worktree that is on another file system than the trash.

The trash is in the git directory, and files enter it by a rename, which cannot cross file systems.
So such a worktree's files go into a holder: a folder inside `.worktreed-trash/`, near the place
where the worktree was.

A holder is outside the git directory, where other programs and other repositories can reach it. It
therefore contains an inert `.git` folder, so that `git clean` leaves it alone, and a label that
says which repository owns it.

The functions here do blocking I/O, so call them in a thread.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.paths import is_within, names_in, read_text
from worktreed.base.wire import Model, from_json, to_json
from worktreed.lifecycle.inert_git_dir import make_inert_git_dir
from worktreed.tracking.cache_topics import STORE_DIRECTORY

HOLDERS_FOLDER = ".worktreed-trash"
_LABEL_FILE = "owner.json"
_ABOUT = "The files of a removed worktree. `worktreectl undo`, in its repository, restores them."


class _Label(Model):
    """The content of a holder's owner.json, which says whose files the holder has."""

    about: str
    repository: str
    worktree: str
    # These are the device and inode of the holder's trash entry. They stay the same when the
    # repository is moved, and are different in a copy of the repository.
    entry: tuple[int, int]


def folder_for_holder(path: str, linked_worktrees: Sequence[str]) -> str:
    """Return the `.worktreed-trash` folder to use for the worktree at `path`.

    The folder is normally beside the worktree. For a nested worktree it is beside the outer one if
    possible, because the outer worktree may be removed next.
    """
    device = os.stat(path).st_dev
    for outer in sorted((each for each in linked_worktrees if is_within(path, each)), key=len):
        folder = os.path.dirname(outer)
        if os.access(folder, os.W_OK) and os.stat(folder).st_dev == device:
            return f"{folder}/{HOLDERS_FOLDER}"
    return f"{os.path.dirname(path)}/{HOLDERS_FOLDER}"


def make_holder(holder: str, common_dir: str, entry_directory: str, worktree: str) -> None:
    os.makedirs(holder, exist_ok=True)
    make_inert_git_dir(holder)
    write_own_file(f"{os.path.dirname(holder)}/.gitignore", b"*\n")
    label = _Label(_ABOUT, common_dir, worktree, _device_and_inode(entry_directory))
    write_own_file(f"{holder}/{_LABEL_FILE}", to_json(label).encode() + b"\n")


def remove_holders_folder_if_empty(folder: str) -> None:
    if names_in(folder) == [".gitignore"]:
        delete_own_file(f"{folder}/.gitignore")
    remove_empty_folders([folder])


def belongs_to(holder: str, common_dir: str, entry_directory: str) -> bool:
    """Return whether the holder was made by this repository.

    A copy of a repository has the same trash entries, but does not own their holders.
    """
    label = _label_of(holder)
    return repository_of(holder) == common_dir or (
        label is not None and label.entry == _device_and_inode(entry_directory)
    )


def repository_of(holder: str) -> str | None:
    """Return the path that the owning repository's git directory had when the holder was made."""
    if label := _label_of(holder):
        return label.repository
    # An earlier release wrote no label, but it kept the worktree's `.git` file, which has the path.
    pointer = read_text(f"{holder}/dot-git") or read_text(f"{holder}/tree/.git") or ""
    return pointer.removeprefix("gitdir: ").rpartition("/worktrees/")[0] or None


def is_in_trash_of(holder: str, common_dir: str) -> bool:
    """Return whether an entry in the trash of the repository at `common_dir` uses the holder."""
    name = os.path.basename(holder)
    entry = f"{common_dir}/{STORE_DIRECTORY}/trash/{name.partition('-')[0]}/entry.json"
    return f"{HOLDERS_FOLDER}/{name}" in (read_text(entry) or "")


def holders_within(root: str) -> Iterator[str]:
    """Yield each holder beneath `root` that has a worktree's files in it."""
    for directory, folders, _files in os.walk(root):
        if os.path.basename(directory) == HOLDERS_FOLDER:
            holders = (f"{directory}/{name}" for name in folders)
            yield from (holder for holder in holders if os.path.isdir(f"{holder}/tree"))


def _label_of(holder: str) -> _Label | None:
    with contextlib.suppress(ValueError):
        return from_json(read_text(f"{holder}/{_LABEL_FILE}") or "", _Label)
    return None


def _device_and_inode(directory: str) -> tuple[int, int]:
    file_stat = os.stat(directory)
    return file_stat.st_dev, file_stat.st_ino
