"""Lists each changed or untracked file of a checkout, with its size and timestamps.

`git status` is not enough for that. It shows an untracked folder without the files inside, and it
can be configured to show no untracked files at all.
"""

import contextlib
import os
import re
from dataclasses import dataclass

from worktreed.base.file_age import size_and_times
from worktreed.base.paths import is_real_folder
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk
from worktreed.git.status import Status
from worktreed.tracking.repo import Repo

# A stamp is a file's size, mtime and ctime. The times are in nanoseconds. Claims and snapshots
# store these three numbers, so `file_stamp`, which adds the inode, cannot take their place.
Stamp = tuple[int, int, int]

_MAX_PATHSPECS = 100
# Editors and file managers keep files with these names beside a file that is merely open.
_SCRATCH = re.compile(r"\..*\.(sw[a-px]|kate-swp)|\.sw[a-p]|\.#.*|#.*#|.*~|4913|\.DS_Store")


@dataclass(frozen=True, slots=True)
class DirtyFiles:
    """The files of a checkout that hold uncommitted work. Paths are relative to its root."""

    # The path of a nested repository or worktree ends in a slash.
    untracked: list[str]
    # Each changed or untracked file has a stamp, unless the file no longer exists.
    stamps: dict[str, Stamp]


def is_editor_temp_file(path: str) -> bool:
    """Return whether the path is a temporary file of an editor or a file manager."""
    return bool(_SCRATCH.fullmatch(path.rpartition("/")[2]))


async def dirty_files(repo: Repo, checkout: Location, status: Status) -> DirtyFiles:
    setting = (await repo.config()).get("status.showUntrackedFiles") or "normal"
    read = _read_from_status if setting.lower() in ("normal", "all") else _read_all
    return await repo.cached_until_files_change(checkout, status, read)


async def _read_from_status(git: Git, checkout: Location, status: Status) -> DirtyFiles:
    shown = [entry.path for entry in status.entries if entry.is_untracked]
    folders = [path for path in shown if path[-1] == "/"]
    folders += await _folders_in_place_of_files(checkout.require_root(), status)
    if len(folders) > _MAX_PATHSPECS:
        return await _read_all(git, checkout, status)
    files = [path for path in shown if path[-1] != "/"]
    inside = await _list_untracked(git, checkout, folders) if folders else []
    return await read_in_thread(_stamp_all, checkout.require_root(), status, files + inside)


async def _folders_in_place_of_files(root: str, status: Status) -> list[str]:
    """git shows such a folder only as the deletion of the tracked file that it has replaced."""
    deleted = [e.path for e in status.entries if e.unstaged_change == "D" or e.is_conflicted]
    deleted += [e.origin for e in status.entries if e.origin and e.unstaged_change == "R"]
    if not deleted:
        return []
    return await read_in_thread(lambda: [f"{p}/" for p in deleted if is_real_folder(f"{root}/{p}")])


async def _read_all(git: Git, checkout: Location, status: Status) -> DirtyFiles:
    untracked = await _list_untracked(git, checkout, [])
    return await read_in_thread(_stamp_all, checkout.require_root(), status, untracked)


async def _list_untracked(git: Git, checkout: Location, folders: list[str]) -> list[str]:
    pathspecs = (f":(literal){folder}" for folder in folders)
    listed = await git.read(
        checkout, "ls-files", "-z", "-o", "--exclude-standard", "--", *pathspecs
    )
    return split_nul(listed.stdout)


def _stamp_all(root: str, status: Status, untracked: list[str]) -> DirtyFiles:
    untracked = sorted(
        p for p in untracked if not (is_editor_temp_file(p) or is_placeholder_on_disk(root, p))
    )
    # A submodule gets no stamp: it is a folder, and its status entry says all that we know.
    changed = (entry.path for entry in status.entries if entry.is_tracked_file)
    stamps = {}
    for path in (*changed, *untracked):
        with contextlib.suppress(OSError):
            info = os.lstat(f"{root}/{path}")
            is_folder = path[-1] == "/"
            stamps[path] = (0, 0, 0) if is_folder else size_and_times(info)
    return DirtyFiles(untracked, stamps)


def stamp_text(stamp: Stamp) -> str:
    """Return the stamp as the snapshot store keeps it."""
    return " ".join(map(str, stamp))
