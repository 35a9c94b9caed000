"""This module finds uncommitted work that has moved from one worktree to another.

That happens after `git stash` in one worktree and `git stash pop` in another, and with
`create --carry`. The work has left the first worktree, but must not be reported as lost.
"""

import contextlib
import os
from collections.abc import Sequence

from worktreed.base.errors import Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree, read_worktrees
from worktreed.rescue.database import GitState, Version
from worktreed.rescue.objects import LooseObjects, Unsavable, read_content, read_to_compare
from worktreed.store.carry_list import read_carry_list, source_name

_MAX_MERGED_FILES = 50
# A file's timestamps may lag this many seconds behind the clock that timed the last scan.
_CLOCK_LAG_S = 0.02


async def moved_to_other_worktrees(
    git: Git,
    location: Location,
    missing: Sequence[Version],
    old_state: GitState,
    objects: LooseObjects,
) -> set[str]:
    """Return the paths in `missing` whose work is now at the same path in another worktree."""
    if not missing:
        return set()
    worktrees = await read_worktrees(git, location.repo_location)
    others = [each for each in worktrees if each.git_dir != location.git_dir and not each.bare]
    carried = await read_in_thread(_carried_since, location, others, old_state.time)
    carried &= {version.path for version in missing}
    missing = [version for version in missing if version.path not in carried]
    roots = [each.path for each in others]
    moved, rewritten = await read_in_thread(
        _find_copies, roots, missing, old_state.time - _CLOCK_LAG_S
    )
    # If the other worktree had a different version of the file, git merged the edits into that
    # version, so look for the edited lines.
    for version, files in list(rewritten.items())[:_MAX_MERGED_FILES]:
        if old_state.head and version.path not in moved:
            revision = f"{old_state.head}:{version.path}"
            base = (await git.read(location, "cat-file", "blob", revision, ok=(0, 128))).stdout
            if await read_in_thread(_any_has_the_edits, files, version, base, objects):
                moved.add(version.path)
    return moved | carried


def _carried_since(source: Location, others: Sequence[Worktree], since: float) -> set[str]:
    """Return the paths that a carry is taking out of `source`, or has taken out after `since`.

    The files themselves cannot tell. The last scan may have come after they were copied, or before
    their last edit.
    """
    paths = set()
    for worktree in others:
        with contextlib.suppress(Failure, OSError):
            found = read_carry_list(worktree.git_dir)
            is_recent = found and (found.ended_at is None or found.ended_at >= since)
            if found and is_recent and found.source == source_name(source):
                paths.update(found.paths)
    return paths


def _find_copies(
    roots: list[str], missing: Sequence[Version], since: float
) -> tuple[set[str], dict[Version, list[str]]]:
    """Return the paths with an exact copy in `roots`, and the files that may hold the others'
    edits.

    Only a file that was written after `since` counts. An older file with the same bytes is a
    coincidence.
    """
    copied: set[str] = set()
    rewritten: dict[Version, list[str]] = {}
    for version in missing:
        for file in (f"{root}/{version.path}" for root in roots):
            with contextlib.suppress(OSError, Unsavable):
                if (file_stat := os.lstat(file)).st_ctime <= since:
                    continue
                content = (
                    read_content(file, version.size) if file_stat.st_size == version.size else None
                )
                if content and content.blob == version.blob:
                    copied.add(version.path)
                    break
                rewritten.setdefault(version, []).append(file)
    return copied, rewritten


def _any_has_the_edits(
    files: list[str], version: Version, base: bytes, objects: LooseObjects
) -> bool:
    """Return whether a file has every line that the version added, and none that it removed."""
    if (saved := objects.read(version.blob)) is None:
        return False
    before, after = set(base.splitlines()), set(saved.splitlines())
    added, removed = after - before, before - after
    for file in files if added or removed else ():
        with contextlib.suppress(Unsavable):
            if content := read_to_compare(file, max(version.size, len(base))):
                lines = set(content.data.splitlines())
                # If the version added no line, the lines that it kept identify the file.
                if (added or after) <= lines and lines.isdisjoint(removed) and after:
                    return True
    return False
