"""Detects a change to one file by calling `stat` on it, without relying on file events.

Probes are for files outside the watched directories. Unlike a watch, a probe sees through symbolic
and hard links, renamed ancestors and directories that do not exist yet.
"""

import errno
import os
import stat
import time

from worktreed.base.file_age import file_stamp, has_reliable_timestamps
from worktreed.base.paths import read_bytes

_ABSENT = (errno.ENOENT,)
_MAX_COMPARED_BYTES = 1 << 20


class Probe:
    """Remembers the state of one file, to tell whether the file has changed since."""

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        # The stamp is the file's inode, size and timestamps, or the errno if the file could not be
        # read.
        self._stamp: tuple[int, ...] = ()
        # The content is kept only while the timestamps are too recent to be trusted alone.
        self._content: object = None
        self.changed()

    def changed(self) -> bool:
        """Return whether the file has changed since the previous call."""
        # Most probed files are absent, and `os.access` confirms that without the cost of an
        # exception.
        if self._stamp == _ABSENT and not os.access(self._path, os.F_OK):
            return False
        before = self._stamp, self._content
        try:
            info = os.stat(self._path)
            stamp = file_stamp(info)
            if (stamp, None) == before:
                return False
            now_ns = time.time_ns()
            content = self._content_of(info)
        except OSError as error:
            self._stamp, self._content = (error.errno or 0,), None
            return self._stamp != before[0]
        self._stamp, self._content = (
            stamp,
            None if has_reliable_timestamps(info, now_ns) else content,
        )
        return (stamp, content) != before

    def _content_of(self, info: os.stat_result) -> object:
        if not stat.S_ISREG(info.st_mode):
            return None
        if info.st_size > _MAX_COMPARED_BYTES:
            # Reading this much would hold up the daemon. A new object equals no earlier one, so
            # the file counts as changed until its timestamps can be trusted.
            return object()
        return read_bytes(os.fsdecode(self._path), _MAX_COMPARED_BYTES)


def directory_identity(directory: str) -> tuple[int, ...] | None:
    """Return a value that changes if the directory is replaced, or its owner or mode changes."""
    try:
        info = os.lstat(directory)
    except OSError:
        return None
    return identity_of(info)


def identity_of(info: os.stat_result) -> tuple[int, ...]:
    """Return the `directory_identity` of the directory that `lstat` gave this result for."""
    return info.st_dev, info.st_ino, info.st_uid, info.st_mode
