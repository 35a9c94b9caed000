"""This module finds what a checkout has of its own, at the paths that a move would change.

`git read-tree` refuses most such paths, but names only the first. It also overwrites an ignored
file in silence, brings back a file that was deleted, and deletes a submodule that a file replaces.
"""

import os
import stat
from collections.abc import Iterator
from functools import partial

from worktreed.base.disk_spelling import DiskSpellings
from worktreed.base.paths import path_and_parents
from worktreed.base.spelling import fold_name
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status
from worktreed.git.tree_changes import NO_FILE, SUBMODULE, FileChanges, literal_pathspecs
from worktreed.lifecycle.unsaved_work import flagged_edits


async def status_of_tracked(git: Git, checkout: Location, changes: FileChanges) -> Status:
    """Return a status that covers at least the tracked files among `changes`."""
    return await read_status(
        git, checkout, "--untracked-files=no", "--no-renames", "--ignore-submodules=dirty", "--",
        *literal_pathspecs(changes),
    )  # fmt: skip


async def read_obstacles(
    git: Git, checkout: Location, changes: FileChanges
) -> tuple[Status, list[str]]:
    """Return a status, which says where HEAD is, and the paths that are in the way."""
    status, flagged_and_submodules = await run_both(
        partial(status_of_tracked, git, checkout, changes),
        partial(flagged_edits, git, checkout, *literal_pathspecs(changes)),
    )
    # A submodule that is merely on another commit is left on it, so it is in nobody's way.
    edited = [
        each.path
        for each in status.entries
        if each.staged_change or not (each.is_submodule and each.unstaged_change == "M")
    ]

    def find() -> list[str]:
        folders = {folder for path in changes for folder in path_and_parents(path)}
        found = {
            path
            for path in (*edited, *flagged_and_submodules[0])
            if path in folders or not changes.keys().isdisjoint(path_and_parents(path))
        }
        return sorted(found.union(_untracked_obstacles(checkout.require_root(), changes)))

    return status, await read_in_thread(find)


def _untracked_obstacles(root: str, changes: FileChanges) -> Iterator[str]:
    """Yield the files that git would replace, though the old commit lacks them."""
    leaving = {path for path, each in changes.items() if each.new_mode == NO_FILE}
    leaving_by_folded_name = {fold_name(path): path for path in leaving}
    disk = DiskSpellings()

    def is_leaving(path: str) -> bool:
        # On a file system that ignores case, a renamed file is also found under its new name.
        old = path if path in leaving else leaving_by_folded_name.get(fold_name(path))
        return old is not None and disk.of(f"{root}/{old}") == disk.of(f"{root}/{path}")

    for path, change in changes.items():
        if change.new_mode == NO_FILE:
            continue
        found, is_folder = _first_on_disk(root, path)
        if found and is_folder and change.new_mode != SUBMODULE:
            yield from (each for each in _files_beneath(root, path) if not is_leaving(each))
        elif found and not is_folder and (found != path or change.old_mode == NO_FILE):
            yield from [] if is_leaving(found) else [found]


def _first_on_disk(root: str, path: str) -> tuple[str | None, bool]:
    """Return what takes the place of `path`, and whether that is a folder.

    It is `path` itself, or a file or link where `path` needs a parent folder, or else None.
    """
    for each in sorted(path_and_parents(path), key=len):
        try:
            if not stat.S_ISDIR(os.lstat(f"{root}/{each}").st_mode):
                return each, False
        except FileNotFoundError:
            return None, False
    return path, True


def _files_beneath(root: str, folder: str) -> Iterator[str]:
    with os.scandir(f"{root}/{folder}") as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_beneath(root, f"{folder}/{entry.name}")
            else:
                yield f"{folder}/{entry.name}"
