"""What the index tracks and what the rules ignore, by directory."""

import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, records

# Over entries of the form NUL, tag, mode, object id, stage, tab, path.
_DIRECTORY = re.compile(rb"\0[^\t]*\t([^\0]*)/")
_GITLINK = re.compile(rb"\0. 160000 [^\t]*\t([^\0]*)")


@dataclass(frozen=True, slots=True)
class TrackedPaths:
    file_count: int = 0
    directories: frozenset[str] = frozenset()
    gitlinks: frozenset[str] = frozenset()
    skips_worktree: bool = False

    def holds(self, directory: str) -> bool:
        return not directory or directory in self.directories or directory in self.gitlinks


@dataclass(frozen=True, slots=True)
class IgnoreRule:
    file: str
    pattern: str


async def read_tracked(git: Git, location: Location) -> TrackedPaths:
    listing = await git.read(location, "ls-files", "-z", "-t", "--stage", "--sparse")
    return await read_in_thread(_summarise, b"\0" + listing.stdout)


def _summarise(listing: bytes) -> TrackedPaths:
    directories: set[str] = set()
    for directory in map(os.fsdecode, set(_DIRECTORY.findall(listing))):
        while directory and directory not in directories:
            directories.add(sys.intern(directory))
            directory = directory.rpartition("/")[0]
    return TrackedPaths(
        file_count=listing.count(b"\0") - 1,
        directories=frozenset(directories),
        gitlinks=frozenset(map(os.fsdecode, _GITLINK.findall(listing))),
        skips_worktree=b"\0S " in listing,
    )


async def ignored_among(
    git: Git, location: Location, paths: Collection[str], tracked: TrackedPaths
) -> set[str]:
    """Those that git says a rule ignores. Should git fail partway, the rest count as not."""
    if not paths:
        return set()
    # Reading the index is most of the cost, and matters only when it alone holds a .gitignore.
    options = () if tracked.skips_worktree else ("--no-index",)
    # The ./ keeps a leading colon from being read as pathspec magic.
    asked = os.fsencode("".join(f"./{path}\0" for path in paths))
    answer = await git.read(
        location, "check-ignore", "-z", "--stdin", *options, stdin=asked, ok=ANY_STATUS
    )
    return {path[2:] for path in records(answer.stdout)}


async def ignoring_rules(
    git: Git, location: Location, paths: Collection[str]
) -> dict[str, IgnoreRule]:
    """For each path that is ignored. It need not exist: a folder ends in a slash."""
    if not paths:
        return {}
    asked = os.fsencode("".join(f"./{path}\0" for path in paths))
    answer = await git.read(
        location, "check-ignore", "-z", "-v", "--stdin", "--no-index", stdin=asked, ok=ANY_STATUS
    )
    fields, rules = records(answer.stdout), {}
    for file, pattern, path in zip(fields[::4], fields[2::4], fields[3::4], strict=True):
        # The nothing after a folder's slash is matched by `folder/*`, and by a blank CRLF line.
        matches_nothing = not pattern.rstrip("/").rpartition("/")[2].strip("*")
        if not pattern.startswith("!") and not (path.endswith("/") and matches_nothing):
            rules[path[2:]] = IgnoreRule(file, pattern)
    return rules
