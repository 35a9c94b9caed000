"""Watches directories with Linux's inotify, the only backend that needs no other process.

The kernel queues an event before the call that caused it returns. So once the queue has been
drained, every change that finished earlier in a watched directory has been delivered.
"""

import contextlib
import errno
import threading

import anyio
from inotify_simple import INotify, flags

from worktreed.base.logs import log
from worktreed.system.file_events import max_inotify_watches
from worktreed.watch.watcher import CannotWatch, FileEventKind, OverBudget, Watch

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
# The backend pauses between reads. The kernel merges repeated events meanwhile, so a file that is
# rewritten continuously costs little.
_PAUSE_S = 0.02


class WatchBudget:
    """Counts the watches of all repositories together, against a shared limit."""

    def __init__(self, limit: int | None) -> None:
        if limit is None:
            # The kernel's limit is per user, and editors need their share.
            limit = max_inotify_watches() // 2
        self.limit = limit
        self.used = 0
        self.lock = threading.Lock()


class InotifyWatcher:
    """A Watcher that uses one inotify instance."""

    name = "inotify"
    exact = True

    def __init__(self, budget: WatchBudget) -> None:
        self._inotify = INotify(nonblocking=True)
        self._budget = budget
        # A directory watched twice, as a nested worktree's root is, has one watch descriptor.
        self._watches: dict[int, tuple[Watch, ...]] = {}

    def watch(self, directory: str, watch: Watch) -> None:
        with self._budget.lock:
            if self._inotify.closed:
                raise CannotWatch("no longer watched")
            if self._budget.used >= self._budget.limit:
                raise OverBudget(
                    f"the budget of {self._budget.limit} watches is spent (WORKTREED_MAX_WATCHES)"
                )
            try:
                watch.key = self._inotify.add_watch(directory, _MASK)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise OverBudget(
                        "the kernel has no watches left (fs.inotify.max_user_watches)"
                    ) from None
                raise
            others = self._watches.get(watch.key, ())
            if not others:
                self._budget.used += 1
            self._watches[watch.key] = (*others, watch)

    def unwatch(self, watch: Watch) -> None:
        with self._budget.lock:
            watches = self._watches.get(watch.key, ())
            if watches == (watch,):
                self._forget(watch.key)
                # The kernel has already dropped the watch of a deleted directory.
                with contextlib.suppress(OSError):
                    self._inotify.rm_watch(watch.key)
            elif watch in watches:
                self._watches[watch.key] = tuple(other for other in watches if other is not watch)

    def _forget(self, descriptor: int) -> None:
        if self._watches.pop(descriptor, None) is not None:
            self._budget.used -= 1

    def drain(self) -> None:
        if self._inotify.closed or not (events := self._inotify.read(timeout=0)):
            return
        with self._budget.lock:
            last_event = None
            for descriptor, mask, _cookie, name in events:
                event_kind = (
                    FileEventKind.FILE
                    if name and not mask & _IS_DIRECTORY
                    else FileEventKind.DIRECTORY
                )
                if mask & _OVERFLOW:
                    log.warning("watch.overflow")
                    watches = tuple(each for found in self._watches.values() for each in found)
                else:
                    # Writing a file raises several events in a row, which count as one change.
                    event = descriptor, name, event_kind
                    is_repeat, last_event = event == last_event, event
                    watches = () if is_repeat else self._watches.get(descriptor, ())
                for watch in watches:
                    watch.handler(watch.label, name, event_kind)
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
                self._budget.used -= len(self._watches)
                self._watches.clear()
                anyio.notify_closing(self._inotify)
                self._inotify.close()
