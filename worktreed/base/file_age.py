"""Tells from a file's times whether it has changed, and how long it has existed.

`existed_since_ns` reads the file system, so it does blocking I/O.
"""

import os

from worktreed.system.creation_times import creation_time_ns

# Two writes within one tick of the file system's clock leave the same timestamps.
_COARSEST_TICK_NS = 3_000_000_000

FileStamp = tuple[int, int, int, int]


def file_stamp(info: os.stat_result) -> FileStamp:
    """Return a value that differs once the file has been written or replaced.

    A write soon after the last one may leave it the same; see `has_reliable_timestamps`.
    """
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def size_and_times(info: os.stat_result) -> tuple[int, int, int]:
    """Return the stamp that is stored in claims, sessions and snapshots. It has no inode number."""
    return info.st_size, info.st_mtime_ns, info.st_ctime_ns


def has_reliable_timestamps(info: os.stat_result, now_ns: int) -> bool:
    """Return whether any write after `now_ns` is sure to change the file's timestamps."""
    return now_ns - info.st_ctime_ns > _COARSEST_TICK_NS


def existed_since_ns(path: str) -> int:
    """Return the earlier of the file's creation time, if that is recorded, and its last write."""
    info = os.lstat(path)
    return min(info.st_mtime_ns, creation_time_ns(path, info) or info.st_mtime_ns)
