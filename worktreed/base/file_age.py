"""How long a file has existed, or been as it is. Blocks."""

import contextlib
import ctypes
import os
import struct
import sys

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80
# Two writes within one tick of the file system's clock leave the same timestamps.
_COARSEST_TICK_NS = 3_000_000_000


def is_settled(seen: os.stat_result, now_ns: int) -> bool:
    """Whether any write after `now_ns` is sure to change its timestamps."""
    return now_ns - seen.st_ctime_ns > _COARSEST_TICK_NS


def existed_since_ns(path: str) -> int:
    """The earlier of its birth, where the file system keeps that, and its last write."""
    seen = os.lstat(path)
    born = int(getattr(seen, "st_birthtime", 0) * 1e9) or _born_on_linux(path)
    return min(seen.st_mtime_ns, born or seen.st_mtime_ns)


def _born_on_linux(path: str) -> int | None:
    # Python has no statx, and nor has an old C library.
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            answer = ctypes.create_string_buffer(_STATX_BYTES)
            arguments = _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer
            failed = ctypes.CDLL(None).statx(*arguments)
            if not failed and struct.unpack_from("I", answer)[0] & _STATX_BTIME:
                seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
                return int(seconds * 10**9 + nanoseconds)
    return None
