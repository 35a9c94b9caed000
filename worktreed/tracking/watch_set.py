"""Holds the watches on one directory tree, and tracks which parts must be scanned again."""

import os
import threading
from collections.abc import Awaitable, Callable

from worktreed.base.paths import join_relative, outermost
from worktreed.base.tasks import finish_in_thread
from worktreed.watch.stat_probe import directory_identity
from worktreed.watch.watcher import CannotWatch, Handler, Watch, Watcher

_MAX_RESCAN_ROUNDS = 4


class _RootGone(Exception):
    """Raised when the root is missing. That is temporary, since its replacement can be watched."""


class WatchSet:
    """The watches on one tree. Directories are relative to the root, which is the empty path."""

    def __init__(self, watcher: Watcher, root: str, on_event: Handler) -> None:
        self.watcher = watcher
        self.root = root
        self._on_event = on_event
        self._watches: dict[str, tuple[Watch, ...]] = {}
        self._children: dict[str, set[str]] = {}
        self._pending = {""}
        self._scanning: set[str] = set()
        self._closed = False
        self._root_identity: tuple[int, ...] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._watches)

    @property
    def complete(self) -> bool:
        """Return whether the set is open, and no directory is waiting for a scan or is in one."""
        return not (self._pending or self._scanning or self._closed)

    @property
    def needs_full_scan(self) -> bool:
        return "" in self._pending or "" in self._scanning

    def root_replaced(self) -> bool:
        """Return whether the root's path now leads to another directory.

        Renaming an ancestor raises no event, so this has to be checked before each answer.
        """
        return (
            self._root_identity is not None and directory_identity(self.root) != self._root_identity
        )

    def schedule_rescan(self, directory: str) -> None:
        self._pending.add(directory)
        if not directory:
            self._root_identity = None

    async def rescan(self, scan: Callable[[set[str]], Awaitable[None]]) -> None:
        """Pass the scheduled directories to `scan`, until no new ones appear.

        If new directories keep appearing, or the root is gone, this method returns with the set
        still incomplete. Only one caller may be in it at a time.
        """
        for _ in range(_MAX_RESCAN_ROUNDS):
            self.watcher.drain()
            if not self._pending:
                return
            directories, self._pending = outermost(self._pending), set()
            self._scanning = directories
            try:
                await scan(directories)
            except BaseException as error:
                self._pending |= directories
                if isinstance(error, _RootGone):
                    return
                raise
            finally:
                self._scanning = set()

    async def drop(self, directories: set[str]) -> list[str]:
        """Stop watching these directories and all beneath them. Return every one that was known."""
        return await finish_in_thread(self._drop, directories)

    def _drop(self, directories: set[str]) -> list[str]:
        with self._lock:
            dropped = list(directories)
            # A scan that continued after `drop_all` can leave directories whose parents are not
            # known, so dropping the root lists every directory explicitly.
            if "" in directories:
                dropped = list({"", *self._watches, *self._children})
            for directory in directories:
                self._children.get(directory.rpartition("/")[0], set()).discard(directory)
            for directory in dropped:
                dropped.extend(self._children.pop(directory, ()))
                for watch in self._watches.pop(directory, ()):
                    self.watcher.unwatch(watch)
            return dropped

    def drop_all(self) -> None:
        self._drop({""})

    def close(self) -> None:
        self._closed = True
        self.drop_all()

    def record(self, directory: str) -> None:
        """Record a directory, watched or not, so that dropping its parent reports it."""
        if directory:
            with self._lock:
                self._children.setdefault(directory.rpartition("/")[0], set()).add(directory)

    def attach(self, directory: str, path: str, handler: Handler) -> None:
        """Watch any `path` on behalf of `directory`, for as long as `directory` is in the set."""
        self.record(directory)
        with self._lock:
            if self._closed:
                raise CannotWatch("no longer watched")
            self.watcher.watch(path, watch := Watch(handler, directory))
            self._watches[directory] = (*self._watches.get(directory, ()), watch)

    def watch_and_list(self, directory: str) -> list[os.DirEntry[str]] | None:
        """Watch a directory and only then list it, so that no change can be missed in between.

        Return None if the directory is gone, which its parent's watch will report. This method
        does blocking I/O.
        """
        path = join_relative(self.root, directory)
        if not directory:
            self._root_identity = directory_identity(path)
        try:
            self.attach(directory, path, self._on_event)
            with os.scandir(path) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            if directory:
                return None
            raise _RootGone from None
