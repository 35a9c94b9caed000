"""Reads when a file was created, where its file system records that. This does blocking I/O."""

import os
import struct

from worktreed.system.libc import c_function, ctypes

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80


def creation_time_ns(path: str, info: os.stat_result) -> int | None:
    """`info` is the result of `lstat` for the path, which on macOS has the answer."""
    if (created := getattr(info, "st_birthtime", None)) is not None:
        return int(created * 1e9) if created > 0 else None
    # Linux tells only through statx, which Python does not wrap and an old C library lacks.
    if statx := c_function("statx"):
        buffer = ctypes.create_string_buffer(_STATX_BYTES)
        failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer)
        if not failed and struct.unpack_from("I", buffer)[0] & _STATX_BTIME:
            seconds, nanoseconds = struct.unpack_from("qI", buffer, _BTIME_OFFSET)
            return int(seconds * 10**9 + nanoseconds)
    return None
