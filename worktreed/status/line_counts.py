"""Counts the files and lines that a worktree's work changes, at a bounded cost."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from worktreed.base.paths import open_regular
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git, join_nul, split_nul
from worktreed.git.work_diff import work_diff
from worktreed.tracking.repo import Repo
from worktreed.worktrees.collisions import fingerprint
from worktreed.worktrees.work import Work, cached_for_checkout

# These limits apply to the uncommitted files that git would have to read.
MAX_FILES, MAX_BYTES = 5000, 64 << 20
# git takes a file for binary if it finds a NUL among this many bytes at its start.
_BINARY_PROBE_BYTES = 8000
# Fewer paths than this take git less time than it takes to start.
_MIN_PATHS_COUNTED_APART = 30


class LineCounts(NamedTuple):
    """The totals of a diff."""

    files: int = 0
    added: int = 0
    deleted: int = 0


async def count_lines(repo: Repo, location: Location, work: Work) -> LineCounts:
    """Return the totals of the work's diff. Ask `is_too_large` first."""
    return await cached_for_checkout(repo, location, _count_all, work, repo, location, work)


async def _count_all(repo: Repo, location: Location, work: Work) -> LineCounts:
    """Count in up to three parts, so that an edit leaves the costly ones as they were."""
    git, stored = repo.git, _stored_paths(work)
    parts = [await _count(git, location, work, work.changes.keys() - work.large - stored)]
    for count, paths in ((_count_large, work.large), (_count_stored, stored)):
        if paths:
            key = paths, await fingerprint(location, work, paths)
            parts.append(
                await cached_for_checkout(repo, location, count, key, git, location, work, paths)
            )
    return LineCounts(*map(sum, zip(*parts, strict=True)))


def _stored_paths(work: Work) -> frozenset[str]:
    """Return the committed and staged paths that can be counted apart, if there are many."""
    paths = work.changes.keys() - work.on_disk.keys()
    # Both ends of a rename have to be in one diff.
    if work.deleted and not work.added.isdisjoint(work.on_disk.keys() - work.large):
        paths -= work.added | work.deleted
    # git would take the name of a file for that of the folder which it has replaced, as well.
    has_clash = not work.folders.isdisjoint(work.changes)
    return frozenset(() if has_clash or len(paths) < _MIN_PATHS_COUNTED_APART else paths)


async def _count(git: Git, location: Location, work: Work, paths: Collection[str]) -> LineCounts:
    if not paths:
        return LineCounts()
    changes = {path: work.changes[path] for path in paths}
    async with work_diff(git, location, work.fork, changes, work.on_disk) as diff:
        files = await diff.files()
    return LineCounts(len(files), sum(f.added for f in files), sum(f.deleted for f in files))


# The cache keeps one result for each function, so each part needs a function of its own.
_count_large, _count_stored = partial(_count), partial(_count)


async def is_too_large(repo: Repo, location: Location, work: Work) -> bool:
    """Return whether a diff of the work would read more than the limits allow."""
    if len(work.on_disk) > MAX_FILES:
        return True
    sizes = {path: stamp[0] for path, stamp in work.on_disk.items() if stamp}
    if sum(sizes.values()) <= MAX_BYTES:
        return False
    key = work.large, await fingerprint(location, work, work.large)
    unread = await cached_for_checkout(
        repo, location, _plain_binaries, key, repo.git, location, work.large
    )
    return sum(size for path, size in sizes.items() if path not in unread) > MAX_BYTES


async def _plain_binaries(git: Git, location: Location, paths: Collection[str]) -> set[str]:
    """Return the files that have no lines to count, and that go through no filter."""

    def starts_as_binary(path: str) -> bool:
        with open_regular(f"{location.root}/{path}") as file:
            return b"\0" in file.read(_BINARY_PROBE_BYTES)

    if not (binaries := await read_in_thread(lambda: set(filter(starts_as_binary, paths)))):
        return binaries
    result = await git.read(
        location, "check-attr", "-z", "--stdin", "filter", "diff",
        stdin=join_nul(binaries),
    )  # fmt: skip
    fields = split_nul(result.stdout)
    values = zip(fields[::3], fields[2::3], strict=True)
    return binaries - {path for path, value in values if value not in ("unspecified", "unset")}
