"""Notices a change to one file by looking at it.

For files outside the watched directories. A look sees through symbolic and hard links, renamed
ancestors and directories that do not exist yet, none of which a watch does.
"""

import errno
import os
import stat
import time

from worktreed.base.file_age import is_settled
from worktreed.base.paths import read_bytes

_ABSENT = (errno.ENOENT,)
_MAX_COMPARED_BYTES = 1 << 20


class Probe:
    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        self._stamp: tuple[int, ...] = ()
        # Kept only while the timestamps are too recent to be trusted alone.
        self._content: object = None
        self.changed()

    def changed(self) -> bool:
        """Whether it differs from the last look."""
        # Most are absent, and this says so without raising an exception.
        if self._stamp == _ABSENT and not os.access(self._path, os.F_OK):
            return False
        before = self._stamp, self._content
        try:
            seen = os.stat(self._path)
            stamp = seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns
            if (stamp, None) == before:
                return False
            now_ns = time.time_ns()
            content = self._content_of(seen)
        except OSError as error:
            self._stamp, self._content = (error.errno or 0,), None
            return self._stamp != before[0]
        self._stamp, self._content = stamp, None if is_settled(seen, now_ns) else content
        return (stamp, content) != before

    def _content_of(self, seen: os.stat_result) -> object:
        if not stat.S_ISREG(seen.st_mode):
            return None
        if seen.st_size > _MAX_COMPARED_BYTES:
            # Reading this much would hold up the daemon. A new object equals no earlier one, so
            # the file counts as changed until its timestamps can be trusted.
            return object()
        return read_bytes(os.fsdecode(self._path), _MAX_COMPARED_BYTES)


def identity(directory: str) -> tuple[int, ...] | None:
    """Differs once the path leads to another directory, or its owner or mode changes."""
    try:
        seen = os.lstat(directory)
    except OSError:
        return None
    return seen.st_dev, seen.st_ino, seen.st_uid, seen.st_mode
