"""Finds the index, and asks git which directories it tracks and which paths are ignored."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec

from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git, join_nul, split_nul

# These patterns search `git ls-files` output, in which each entry has the form NUL, tag, mode,
# object id, stage, tab, path.
_DIRECTORY = re.compile(rb"\0[^\t]*\t([^\0]*)/")
_GITLINK = re.compile(rb"\0. 160000 [^\t]*\t([^\0]*)")


@dataclass(frozen=True, slots=True)
class TrackedPaths:
    """A summary of the index. Paths are relative to the root of the worktree."""

    file_count: int = 0
    # These are the directories that have an entry anywhere beneath them.
    directories: frozenset[str] = frozenset()
    # A gitlink is the index's entry for a submodule.
    gitlinks: frozenset[str] = frozenset()
    # This is true if any entry has the skip-worktree flag, as in a sparse checkout.
    skips_worktree: bool = False

    def holds(self, directory: str) -> bool:
        """Return whether the directory is the root, has tracked content or is a submodule."""
        return not directory or directory in self.directories or directory in self.gitlinks


@dataclass(frozen=True, slots=True)
class IgnoreRule:
    """A pattern that ignores a path, and the file that contains the pattern."""

    file: str
    pattern: str


def index_of(git_dir: str) -> str:
    """Like git, follow a link, so that the lock is the one that git would take."""
    return os.path.realpath(f"{git_dir}/index")


def is_index_locked(git_dir: str) -> bool:
    return os.path.lexists(index_of(git_dir) + ".lock")


async def read_tracked(git: Git, location: Location) -> TrackedPaths:
    listing = await git.read(location, "ls-files", "-z", "-t", "--stage", "--sparse")
    return await read_in_thread(_summarise, b"\0" + listing.stdout)


def gitlinks_in(listing: bytes) -> list[str]:
    """Return the submodules in the output of `ls-files -z --stage`, which has `-t` or `-v` tags.

    The caller puts a NUL before that output.
    """
    return list(map(os.fsdecode, _GITLINK.findall(listing)))


def _summarise(listing: bytes) -> TrackedPaths:
    directories: set[str] = set()
    for directory in map(os.fsdecode, set(_DIRECTORY.findall(listing))):
        while directory and directory not in directories:
            directories.add(sys.intern(directory))
            directory = directory.rpartition("/")[0]
    return TrackedPaths(
        file_count=listing.count(b"\0") - 1,
        directories=frozenset(directories),
        gitlinks=frozenset(gitlinks_in(listing)),
        skips_worktree=b"\0S " in listing,
    )


def redirect_checkout(
    checkout: Location, folder: str, changing: Iterable[str]
) -> tuple[Location, list[str]]:
    """Return where to run `git checkout-index`, and its options, so that it writes into `folder`.

    git prefers the attributes on disk to those in the index. So if a `.gitattributes` is among the
    paths that are `changing`, git must not see the checkout's files.
    """
    if any(os.path.basename(path) == ".gitattributes" for path in changing):
        return msgspec.structs.replace(checkout, root=folder), []
    return checkout, [f"--prefix={folder}/"]


async def ignored_among(
    git: Git, location: Location, paths: Collection[str], tracked: TrackedPaths
) -> set[str]:
    """Return the paths that git ignores. If git fails partway, the rest count as not ignored."""
    if not paths:
        return set()
    # Reading the index is most of the cost. The index matters only when it holds a .gitignore that
    # the working tree lacks.
    options = () if tracked.skips_worktree else ("--no-index",)
    # The ./ keeps a leading colon from being read as pathspec magic.
    stdin = join_nul(f"./{path}" for path in paths)
    result = await git.read(
        location, "check-ignore", "-z", "--stdin", *options, stdin=stdin, ok=ANY_STATUS
    )
    return {path[2:] for path in split_nul(result.stdout)}


async def ignoring_rules(
    git: Git, location: Location, paths: Collection[str]
) -> dict[str, IgnoreRule]:
    """Return the rule that ignores each path, leaving out the paths that are not ignored.

    A path need not exist, so the caller marks a folder with a trailing slash.
    """
    rules = await _matching_rules(git, location, paths)
    # git also matches patterns against the empty name after a folder's slash. `folder/*` and a
    # blank CRLF line both match that name, and neither of them ignores the folder itself.
    doubtful = {
        path: rules.pop(path)
        for path, rule in list(rules.items())
        if path.endswith("/") and not rule.pattern.rstrip("/").rpartition("/")[2].strip("*")
    }
    without_slash = await _matching_rules(git, location, [path[:-1] for path in doubtful])
    for path, rule in doubtful.items():
        exists = await read_in_thread(os.path.isdir, f"{location.root}/{path}")
        if not exists and rule.pattern.endswith("/"):
            # Such a pattern matches the empty name only if git finds a folder there.
            rules[path] = rule
        elif (found := without_slash.get(path[:-1])) and (exists or "/" in rule.pattern):
            # Without the slash, git takes an absent folder for a file. So a bare `*` proves
            # nothing, because `!*/` often follows it.
            rules[path] = found
    return rules


async def _matching_rules(
    git: Git, location: Location, paths: Collection[str]
) -> dict[str, IgnoreRule]:
    if not paths:
        return {}
    stdin = join_nul(f"./{path}" for path in paths)
    result = await git.read(
        location, "check-ignore", "-z", "-v", "--stdin", "--no-index", stdin=stdin, ok=ANY_STATUS
    )
    fields, rules = split_nul(result.stdout), {}
    for file, pattern, path in zip(fields[::4], fields[2::4], fields[3::4], strict=True):
        if not pattern.startswith("!"):
            rules[path[2:]] = IgnoreRule(file, pattern)
    return rules
