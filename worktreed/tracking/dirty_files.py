"""Each file that is changed or untracked, where status may give only its folder or nothing."""

import contextlib
import os
import re
from dataclasses import dataclass

from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.status import Status
from worktreed.tracking.facts import Repo

# Size, and the times of the last write and of the last change of any kind.
Stamp = tuple[int, int, int]

_MAX_PATHSPECS = 100
# What editors and file managers keep beside a file that is merely open.
_SCRATCH = re.compile(r"\..*\.(sw[a-px]|kate-swp)|\.sw[a-p]|\.#.*|#.*#|.*~|4913|\.DS_Store")


@dataclass(frozen=True, slots=True)
class DirtyFiles:
    # A nested repository or worktree ends in a slash.
    untracked: list[str]
    # For the changed and the untracked, as far as they are there.
    stamps: dict[str, Stamp]


def is_scratch(path: str) -> bool:
    return bool(_SCRATCH.fullmatch(path.rpartition("/")[2]))


async def dirty_files(repo: Repo, checkout: Location, status: Status) -> DirtyFiles:
    setting = (await repo.config()).get("status.showUntrackedFiles") or "normal"
    read = _read_shown if setting.lower() in ("normal", "all") else _read_all
    return await repo.derive(checkout, status, read)


async def _read_shown(git: Git, checkout: Location, status: Status) -> DirtyFiles:
    shown = [entry.path for entry in status.entries if entry.is_untracked]
    folders = [path for path in shown if path[-1] == "/"]
    if len(folders) > _MAX_PATHSPECS:
        return await _read_all(git, checkout, status)
    files = [path for path in shown if path[-1] != "/"]
    inside = await _untracked(git, checkout, folders) if folders else []
    return await read_in_thread(_stamp_all, checkout.require_root(), status, files + inside)


async def _read_all(git: Git, checkout: Location, status: Status) -> DirtyFiles:
    untracked = await _untracked(git, checkout, [])
    return await read_in_thread(_stamp_all, checkout.require_root(), status, untracked)


async def _untracked(git: Git, checkout: Location, folders: list[str]) -> list[str]:
    within = (f":(literal){folder}" for folder in folders)
    listed = await git.read(checkout, "ls-files", "-z", "-o", "--exclude-standard", "--", *within)
    return records(listed.stdout)


def _stamp_all(root: str, status: Status, untracked: list[str]) -> DirtyFiles:
    untracked = sorted(p for p in untracked if not is_scratch(p))
    # Of a submodule, which is a folder, its entry says all that we know.
    changed = (entry.path for entry in status.entries if entry.is_tracked_file)
    stamps = {}
    for path in (*changed, *untracked):
        with contextlib.suppress(OSError):
            seen = os.lstat(f"{root}/{path}")
            is_folder = path[-1] == "/"
            stamps[path] = (
                (0, 0, 0) if is_folder else (seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
            )
    return DirtyFiles(untracked, stamps)
