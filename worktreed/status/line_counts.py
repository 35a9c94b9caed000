"""Counts the files and lines that a worktree's work changes, at a bounded cost."""

import os
from collections.abc import Collection
from typing import NamedTuple

from worktreed.base.paths import open_regular
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.work_diff import work_diff
from worktreed.tracking.repo import Repo
from worktreed.worktrees.collisions import fingerprint
from worktreed.worktrees.work import Work, cached_for_checkout

# These limits apply to the uncommitted files that git would have to read.
MAX_FILES, MAX_BYTES = 5000, 64 << 20
# git takes a file for binary if it finds a NUL among this many bytes at its start.
_BINARY_PROBE_BYTES = 8000


class LineCounts(NamedTuple):
    """The totals of a diff."""

    files: int = 0
    added: int = 0
    deleted: int = 0


async def count_lines(repo: Repo, location: Location, work: Work) -> LineCounts:
    """Return the totals of the work's diff. Ask `is_too_large` first."""
    return await cached_for_checkout(repo, location, _count_all, work, repo, location, work)


async def _count_all(repo: Repo, location: Location, work: Work) -> LineCounts:
    counts = await _count(repo.git, location, work, work.changes.keys() - work.large)
    if not work.large:
        return counts
    # The large files are counted apart, so that an edit of another file does not read them again.
    key = work.large, await fingerprint(location, work, work.large)
    large = await cached_for_checkout(
        repo, location, _count, key, repo.git, location, work, work.large
    )
    return LineCounts(*map(sum, zip(counts, large, strict=True)))


async def _count(git: Git, location: Location, work: Work, paths: Collection[str]) -> LineCounts:
    if not paths:
        return LineCounts()
    changes = {path: work.changes[path] for path in paths}
    async with work_diff(git, location, work.fork, changes, work.on_disk) as diff:
        files = await diff.files()
    return LineCounts(len(files), sum(f.added for f in files), sum(f.deleted for f in files))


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
        stdin=os.fsencode("".join(f"{path}\0" for path in binaries)),
    )  # fmt: skip
    fields = split_nul(result.stdout)
    values = zip(fields[::3], fields[2::3], strict=True)
    return binaries - {path for path, value in values if value not in ("unspecified", "unset")}
