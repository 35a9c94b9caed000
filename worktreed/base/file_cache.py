"""Keeps what was last read from a file for as long as the file stays the same."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

from worktreed.base.caches import cached_while_busy

Value = TypeVar("Value")


class FileCache(Generic[Value]):
    """Holds one value for each path, so that asking again costs one `stat`.

    `read` gets the path, and the value that it returned for that path before, or None.
    """

    def __init__(self, read: Callable[[str, Value | None], Value | None]) -> None:
        self._read = read

        @cached_while_busy
        def slot(_path: str) -> list[tuple[object, Value | None]]:
            """Return a list whose one element is the file's last stamp and value."""
            return [(None, None)]

        self._slot = slot

    def get(self, path: str) -> Value | None:
        """Return the file's value, or None if it cannot be read. This does blocking I/O."""
        try:
            info, slot = os.stat(path), self._slot(path)
            known_stamp, value = slot[0]
            if known_stamp != (stamp := (info.st_ino, info.st_size, info.st_mtime_ns)):
                value = self._read(path, value)
                slot[0] = stamp, value
        except (OSError, ValueError):
            return None
        return value

    def forget(self, path: str) -> None:
        """Call this after a write, as two writes within one tick can leave the same stamp."""
        self._slot(path)[0] = None, None
