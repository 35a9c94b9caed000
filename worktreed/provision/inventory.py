"""Lists the files of a checkout as git sees them: tracked, untracked, ignored and changed."""

import bisect
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from worktreed.base.tasks import run_both
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.status import read_status

# Files beneath folders with these names are samples. Setup neither obeys a config there nor
# installs a project there.
_SAMPLE_FOLDERS = frozenset("templates example examples fixture fixtures test tests".split())


@dataclass(frozen=True, slots=True)
class Inventory:
    """The files of one checkout at one moment, as paths relative to its root."""

    location: Location
    # This list is sorted, so that it can be searched by bisection.
    tracked: list[str]
    untracked: list[str]
    # Only `take_full_inventory` fills these two lists. A folder that is ignored as a whole is one
    # entry, which ends in a slash.
    ignored: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    @property
    def root(self) -> str:
        return self.location.require_root()

    def tracks(self, path: str) -> bool:
        index = bisect.bisect_left(self.tracked, path)
        return self.tracked[index : index + 1] == [path]

    def tracked_beneath(self, directory: str) -> list[str]:
        # "0" is the character after "/", so this range holds every path that starts with the
        # folder.
        first, last = (bisect.bisect_left(self.tracked, directory + end) for end in "/0")
        return self.tracked[first:last]

    def named(self, *names: str) -> list[str]:
        """Return the paths of the files that have one of these names, shallowest first."""
        found = {
            path
            for paths in (self.tracked, self.untracked, self.ignored)
            for path in paths
            if path.endswith(names) and os.path.basename(path) in names
        }
        return shallowest_first(found)


def shallowest_first(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (path.count("/"), path))


def is_sample(path: str) -> bool:
    return not _SAMPLE_FOLDERS.isdisjoint(path.split("/")[:-1])


async def _list_files(git: Git, location: Location, *options: str) -> list[str]:
    return split_nul((await git.read(location, "ls-files", "-z", *options)).stdout)


async def untracked_files(git: Git, location: Location) -> list[str]:
    return await _list_files(git, location, "--others", "--exclude-standard")


async def take_inventory(git: Git, location: Location) -> Inventory:
    """List only the tracked and the untracked files.

    This avoids `git status`, which would read every file of a checkout that has just been made.
    """
    tracked, untracked = await run_both(
        partial(_list_files, git, location), partial(untracked_files, git, location)
    )
    return Inventory(location, sorted(tracked), untracked)


async def take_full_inventory(git: Git, location: Location) -> Inventory:
    """List the tracked, untracked, ignored and changed files."""
    tracked, status = await run_both(
        partial(_list_files, git, location),
        partial(read_status, git, location, "--untracked-files=all", "--ignored=matching"),
    )
    untracked = [entry.path for entry in status.entries if entry.is_untracked]
    ignored = [entry.path for entry in status.entries if entry.is_ignored]
    changed = [entry.path for entry in status.entries if entry.is_tracked]
    return Inventory(location, sorted(tracked), untracked, ignored, changed)
