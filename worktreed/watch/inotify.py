"""The exact backend.

The kernel queues an event before the call that caused it returns. So once the queue has been
read empty, every change that finished earlier, in a watched directory, has been delivered.
"""

import contextlib
import errno
import threading
from functools import partial
from pathlib import Path

import anyio
from inotify_simple import INotify, flags

from worktreed.base.logs import log
from worktreed.watch.watcher import CannotWatch, Change, Handler, OverBudget, Unwatch

# CLOSE_WRITE is the only sign of a write through a memory mapping.
_MASK = int(
    flags.MODIFY
    | flags.CLOSE_WRITE
    | flags.ATTRIB
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
    | flags.DELETE_SELF
    | flags.MOVE_SELF
    | flags.ONLYDIR
    | flags.DONT_FOLLOW
)
_IS_DIRECTORY, _IGNORED, _OVERFLOW = int(flags.ISDIR), int(flags.IGNORED), int(flags.Q_OVERFLOW)
# Between reads the kernel merges repeats, so a file rewritten without pause costs little.
_PAUSE_S = 0.02


class Budget:
    """The watches that all repositories together may hold."""

    def __init__(self, most: int | None) -> None:
        if most is None:
            # The kernel's limit is per user, and editors need their share.
            most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
        self.most = most
        self.used = 0
        self.lock = threading.Lock()


class InotifyWatcher:
    name = "inotify"
    exact = True

    def __init__(self, budget: Budget) -> None:
        self._inotify = INotify(nonblocking=True)
        self._budget = budget
        # A directory watched twice, as a nested worktree's root is, has one watch descriptor.
        self._handlers: dict[int, list[Handler]] = {}

    def watch(self, directory: str, handler: Handler) -> Unwatch:
        with self._budget.lock:
            if self._inotify.closed:
                raise CannotWatch("no longer watched")
            if self._budget.used >= self._budget.most:
                raise OverBudget(
                    f"the budget of {self._budget.most} watches is spent (WORKTREED_MAX_WATCHES)"
                )
            try:
                descriptor = self._inotify.add_watch(directory, _MASK)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise OverBudget(
                        "the kernel has no watches left (fs.inotify.max_user_watches)"
                    ) from None
                raise
            handlers = self._handlers.setdefault(descriptor, [])
            self._budget.used += not handlers
            handlers.append(handler)
        return partial(self._unwatch, descriptor, handler)

    def _unwatch(self, descriptor: int, handler: Handler) -> None:
        with self._budget.lock:
            handlers = self._handlers.get(descriptor, [])
            if handler not in handlers:
                return
            handlers.remove(handler)
            if not handlers:
                self._forget(descriptor)
                # The kernel has already dropped the watch of a deleted directory.
                with contextlib.suppress(OSError):
                    self._inotify.rm_watch(descriptor)

    def _forget(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None) is not None:
            self._budget.used -= 1

    def drain(self) -> None:
        if self._inotify.closed or not (events := self._inotify.read(timeout=0)):
            return
        with self._budget.lock:
            for descriptor, mask, _cookie, name in events:
                if mask & _OVERFLOW:
                    log.warning("watch.overflow")
                    handlers = [each for found in self._handlers.values() for each in found]
                else:
                    handlers = self._handlers.get(descriptor, [])
                change = Change.FILE if name and not mask & _IS_DIRECTORY else Change.DIRECTORY
                for handler in handlers:
                    handler(name, change)
                if mask & _IGNORED:
                    self._forget(descriptor)

    async def run(self) -> None:
        try:
            while True:
                await anyio.wait_readable(self._inotify)
                self.drain()
                await anyio.sleep(_PAUSE_S)
        finally:
            with self._budget.lock:
                self._budget.used -= len(self._handlers)
                self._handlers.clear()
                anyio.notify_closing(self._inotify)
                self._inotify.close()
