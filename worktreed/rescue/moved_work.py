"""Finds work that has left one worktree in another, as after `git stash` and a `pop` there."""

import contextlib
import os
from collections.abc import Sequence

from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import read_worktrees
from worktreed.rescue.database import GitState, Version
from worktreed.rescue.objects import Objects, Unsavable, read_content

_MAX_MERGED_FILES = 50
_ROOM_TO_GROW = 1 << 20
# The file system's clock may run this far behind the one that timed the last look.
_CLOCK_LAG_S = 0.02


async def moved_to_other_worktrees(
    git: Git, location: Location, missing: Sequence[Version], then: GitState, objects: Objects
) -> set[str]:
    """The paths whose saved work is now at the same path in another worktree."""
    if not missing:
        return set()
    worktrees = await read_worktrees(git, location.shared)
    roots = [each.path for each in worktrees if each.git_dir != location.git_dir and not each.bare]
    moved, rewritten = await read_in_thread(_compare, roots, missing, then.time - _CLOCK_LAG_S)
    # Where the other worktree had another version of the file, git merged the edits into it.
    for version, files in list(rewritten.items())[:_MAX_MERGED_FILES]:
        if then.head and version.path not in moved:
            place = f"{then.head}:{version.path}"
            base = (await git.read(location, "cat-file", "blob", place, ok=(0, 128))).stdout
            if await read_in_thread(_any_has_the_edits, files, version, base, objects):
                moved.add(version.path)
    return moved


def _compare(
    roots: list[str], missing: Sequence[Version], since: float
) -> tuple[set[str], dict[Version, list[str]]]:
    """The paths with an exact copy, and for the rest, the files that may have the edits.

    Only a file that was written since then counts: an older one with the same bytes is chance.
    """
    copied: set[str] = set()
    rewritten: dict[Version, list[str]] = {}
    for version in missing:
        for file in (f"{root}/{version.path}" for root in roots):
            with contextlib.suppress(OSError, Unsavable):
                if (seen := os.lstat(file)).st_ctime <= since:
                    continue
                content = read_content(file, version.size) if seen.st_size == version.size else None
                if content and content.blob == version.blob:
                    copied.add(version.path)
                    break
                rewritten.setdefault(version, []).append(file)
    return copied, rewritten


def _any_has_the_edits(files: list[str], version: Version, base: bytes, objects: Objects) -> bool:
    """Whether one has each line that the version added, and none that it removed."""
    if (saved := objects.read(version.blob)) is None:
        return False
    before, after = set(base.splitlines()), set(saved.splitlines())
    added, removed = after - before, before - after
    for file in files if added or removed else ():
        with contextlib.suppress(Unsavable):
            if content := read_content(file, 2 * max(version.size, len(base)) + _ROOM_TO_GROW):
                lines = set(content.data.splitlines())
                # With no added line to go by, the lines that the version kept identify the file.
                if (added or after) <= lines and lines.isdisjoint(removed) and after:
                    return True
    return False
