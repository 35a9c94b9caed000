"""Tells how long a file has existed, and whether its timestamps are old enough to be trusted.

`existed_since_ns` reads the file system, so it does blocking I/O.
"""

import os

from worktreed.system.creation_times import creation_time_ns

# Two writes within one tick of the file system's clock leave the same timestamps.
_COARSEST_TICK_NS = 3_000_000_000


def has_reliable_timestamps(info: os.stat_result, now_ns: int) -> bool:
    """Return whether any write after `now_ns` is sure to change the file's timestamps."""
    return now_ns - info.st_ctime_ns > _COARSEST_TICK_NS


def existed_since_ns(path: str) -> int:
    """Return the earlier of the file's creation time, if that is recorded, and its last write."""
    info = os.lstat(path)
    return min(info.st_mtime_ns, creation_time_ns(path, info) or info.st_mtime_ns)
