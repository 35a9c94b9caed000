"""The watches on one directory tree, and the parts of it that must be scanned again."""

import os
import threading
from collections.abc import Awaitable, Callable

from worktreed.base.paths import beneath, outermost
from worktreed.base.tasks import finish_in_thread
from worktreed.watch.probe import identity
from worktreed.watch.watcher import CannotWatch, Handler, Watch, Watcher

_ROUNDS = 4


class _RootGone(Exception):
    """No lasting obstacle: whatever takes its place can be watched."""


class WatchSet:
    """Directories are relative to the root, which is itself the empty path."""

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
        return not (self._pending or self._scanning or self._closed)

    @property
    def starts_over(self) -> bool:
        return "" in self._pending or "" in self._scanning

    def root_replaced(self) -> bool:
        """Renaming an ancestor raises no event, so this has to be asked before each answer."""
        return self._root_identity is not None and identity(self.root) != self._root_identity

    def schedule(self, directory: str) -> None:
        self._pending.add(directory)
        if not directory:
            self._root_identity = None

    async def rescan(self, scan: Callable[[set[str]], Awaitable[None]]) -> None:
        """Hand the scheduled directories to `scan`, until no new ones appear.

        Under a steady flood of them, or with the root gone, it returns incomplete.
        Callers take turns.
        """
        for _ in range(_ROUNDS):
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
        """Unwatch these and all beneath them. Returns every directory that was known there."""
        return await finish_in_thread(self._drop, directories)

    def _drop(self, directories: set[str]) -> list[str]:
        with self._lock:
            dropped = list(directories)
            # A scan that went on past `drop_all` has left some whose parents are not known.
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

    def note(self, directory: str) -> None:
        """Record a directory, watched or not, so that dropping its parent reports it."""
        if directory:
            with self._lock:
                self._children.setdefault(directory.rpartition("/")[0], set()).add(directory)

    def attach(self, directory: str, path: str, handler: Handler) -> None:
        """Watch any `path` in the name of `directory`, for as long as that is in the set."""
        self.note(directory)
        with self._lock:
            if self._closed:
                raise CannotWatch("no longer watched")
            self.watcher.watch(path, watch := Watch(handler, directory))
            self._watches[directory] = (*self._watches.get(directory, ()), watch)

    def enter(self, directory: str) -> list[os.DirEntry[str]] | None:
        """Watch a directory, and only then list it, so that nothing can slip in between.

        None if it is gone, which its parent's watch will report. Blocks.
        """
        path = beneath(self.root, directory)
        if not directory:
            self._root_identity = identity(path)
        try:
            self.attach(directory, path, self._on_event)
            with os.scandir(path) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            if directory:
                return None
            raise _RootGone from None
