"""Tells how long a file has existed, and whether its timestamps are old enough to be trusted.

`existed_since_ns` reads the file system, so it does blocking I/O.
"""

import contextlib
import os
import struct
import sys
from typing import TYPE_CHECKING

from worktreed.base.late_imports import LateModule

if TYPE_CHECKING:
    import ctypes
else:
    ctypes = LateModule("ctypes")

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80
# Two writes within one tick of the file system's clock leave the same timestamps.
_COARSEST_TICK_NS = 3_000_000_000


def has_reliable_timestamps(info: os.stat_result, now_ns: int) -> bool:
    """Return whether any write after `now_ns` is sure to change the file's timestamps."""
    return now_ns - info.st_ctime_ns > _COARSEST_TICK_NS


def existed_since_ns(path: str) -> int:
    """Return the earlier of the file's creation time, if that is recorded, and its last write."""
    info = os.lstat(path)
    created_ns = int(getattr(info, "st_birthtime", 0) * 1e9) or _linux_creation_time_ns(path)
    return min(info.st_mtime_ns, created_ns or info.st_mtime_ns)


def _linux_creation_time_ns(path: str) -> int | None:
    # Python has no statx, so the C library's is called. An old C library lacks statx too, which
    # raises AttributeError.
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            buffer = ctypes.create_string_buffer(_STATX_BYTES)
            arguments = _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer
            failed = ctypes.CDLL(None).statx(*arguments)
            if not failed and struct.unpack_from("I", buffer)[0] & _STATX_BTIME:
                seconds, nanoseconds = struct.unpack_from("qI", buffer, _BTIME_OFFSET)
                return int(seconds * 10**9 + nanoseconds)
    return None
