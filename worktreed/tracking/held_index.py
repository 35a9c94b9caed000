"""Keeps a worktree's index open, to learn which entries differ once git has replaced it.

git writes a new index and renames it over the old one, so an open descriptor still reads the old
version. Times that end in `_at` come from the logical clock in memo.py.
"""

import os
import time
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from worktreed.base.file_age import file_stamp
from worktreed.base.paths import open_regular, path_and_parents
from worktreed.git.index import TrackedPaths
from worktreed.git.index_file import IndexMap, UnsupportedIndex

_MAX_OPEN = 64
# An open file keeps its disk from being unmounted, so a quiet worktree's index is closed.
_MAX_QUIET_S = 300


class IndexStamp(NamedTuple):
    """The inode, size and times that tell one version of an index file from another."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def index_stamp(info: os.stat_result) -> IndexStamp:
    return IndexStamp(*file_stamp(info))


@dataclass(frozen=True, eq=False)
class IndexVersion:
    """One version of a worktree's index file, which was opened at `opened_at`."""

    map: IndexMap
    stamp: IndexStamp
    tracked: TrackedPaths
    opened_at: int

    @property
    def written_ns(self) -> int:
        return self.stamp.mtime_ns

    def open(self, path: str) -> IO[bytes]:
        """Open the file at `path`, or raise UnsupportedIndex if it is another version by now."""
        file = open_regular(path)
        if index_stamp(os.fstat(file.fileno())) != self.stamp:
            file.close()
            raise UnsupportedIndex
        return file


class HeldIndexes:
    """The index files that the daemon has open. There are few, however many worktrees it watches.

    Closing one is always safe: the next change to that index then costs a full status.
    """

    def __init__(self) -> None:
        # Each file comes with the monotonic time of its last use, and the least recent is first.
        self._files: dict[IndexVersion, tuple[IO[bytes], float]] = {}

    def hold(self, version: IndexVersion, path: str) -> None:
        """Keep this version open, or raise UnsupportedIndex if `path` no longer leads to it."""
        self.release(version)
        self._files[version] = version.open(path), time.monotonic()
        if len(self._files) > _MAX_OPEN:
            self.release(next(iter(self._files)))

    def release(self, version: IndexVersion | None) -> None:
        if version in self._files:
            self._files.pop(version)[0].close()

    def release_quiet(self) -> None:
        for version, (_, used) in list(self._files.items()):
            if time.monotonic() - used > _MAX_QUIET_S:
                self.release(version)

    def compare(self, old: IndexVersion, path: str, now: int) -> tuple[IndexVersion, set[str]]:
        """Return the version that has replaced `old`, and the paths whose entries differ.

        Raise UnsupportedIndex unless `old` is held, and only ordinary files' entries differ.
        """
        if old not in self._files:
            raise UnsupportedIndex
        old_fd = self._files[old][0].fileno()
        with open_regular(path) as file:
            stamp = index_stamp(os.fstat(fd := file.fileno()))
            # Losing its name has changed the old file's ctime, so that is left out.
            old_stamp_now = index_stamp(os.fstat(old_fd))._replace(ctime_ns=old.stamp.ctime_ns)
            was_rewritten = old_stamp_now != old.stamp
            # Under an earlier time, git would distrust entries that it has trusted so far.
            if was_rewritten or stamp.inode == old.stamp.inode or stamp.mtime_ns < old.written_ns:
                raise UnsupportedIndex
            index, lost, gained = old.map.compare(old_fd, fd)
            if not all(entry.is_plain and entry.is_merged for entry in lost | gained):
                raise UnsupportedIndex
            before, after = ({os.fsdecode(e.path) for e in entries} for entries in (lost, gained))
            tracked = _tracked_after(old.tracked, before ^ after, index, fd)
        return IndexVersion(index, stamp, tracked, now), before | after


def _tracked_after(before: TrackedPaths, paths: set[str], index: IndexMap, fd: int) -> TrackedPaths:
    """Bring the summary of an index up to date, given the paths that were added or removed."""
    parents = {parent for path in paths for parent in path_and_parents(os.path.dirname(path))}
    flipped = {
        parent
        for parent in parents - {""}
        if index.has_prefix(fd, os.fsencode(f"{parent}/")) != (parent in before.directories)
    }
    directories = before.directories ^ flipped if flipped else before.directories
    return replace(before, file_count=index.entry_count, directories=directories)
