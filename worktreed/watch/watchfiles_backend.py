"""Watches directories with watchfiles, which works on any system and can poll network mounts.

Its events arrive late and may be lost. They show that something changed, but their absence never
shows that nothing did. watchfiles runs in a child process, because it holds the interpreter lock
while it first walks a tree, and a slow or hung mount would stop the whole daemon.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Collection

import anyio
from anyio.abc import TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from worktreed.base.error_boundaries import error_boundary, log_error
from worktreed.base.paths import is_within, outermost
from worktreed.watch.watcher import FileEventKind, Watch

_CHECK_ROOTS_EVERY_S = 0.25
_RESTART_PAUSE_S = 5
_MAX_LINE_BYTES = 1 << 16


class PortableWatcher:
    """A Watcher that relays the events of a child process, which runs `portable_child.py`."""

    exact = False

    def __init__(self, *, polling: bool) -> None:
        self.name = "watchfiles (polling)" if polling else "watchfiles"
        self._polling = polling
        self._watches: dict[str, list[Watch]] = {}
        self._watches_version = 0
        self._lock = threading.Lock()

    def watch(self, directory: str, watch: Watch) -> None:
        with self._lock:
            watch.key = directory
            self._watches.setdefault(directory, []).append(watch)
            self._watches_version += 1

    def unwatch(self, watch: Watch) -> None:
        with self._lock:
            self._watches[watch.key].remove(watch)
            if not self._watches[watch.key]:
                del self._watches[watch.key]
            self._watches_version += 1

    def drain(self) -> None:
        """Do nothing, because the child's reports are delivered as they arrive and never queue."""

    async def run(self) -> None:
        # watchfiles cannot add a watch, so a new child takes over whenever the roots change.
        roots: set[str] = set()
        child = anyio.CancelScope()
        applied_version = seen_version = 0
        async with anyio.create_task_group() as children:
            while True:
                await anyio.sleep(_CHECK_ROOTS_EVERY_S)
                is_stable, seen_version = (
                    seen_version == self._watches_version,
                    self._watches_version,
                )
                if not is_stable or applied_version == seen_version:
                    continue
                applied_version = seen_version
                with self._lock:
                    wanted = set(self._watches) if self._polling else outermost(self._watches)
                if wanted == roots:
                    continue
                previous, child = child, anyio.CancelScope()
                if wanted:
                    await children.start(self._run_child, sorted(wanted), child)
                previous.cancel()
                self._report_unwatched_time(wanted - roots)
                roots = wanted

    async def _run_child(
        self, roots: list[str], scope: anyio.CancelScope, *, task_status: TaskStatus[None]
    ) -> None:
        ready = anyio.Event()
        with scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen_forever, roots, ready)
                await ready.wait()
                task_status.started()

    async def _listen_forever(self, roots: list[str], ready: anyio.Event) -> None:
        while True:
            with error_boundary("watch", path=roots[0]):
                try:
                    await self._listen(roots, ready)
                except (anyio.IncompleteRead, anyio.BrokenResourceError):
                    # watchfiles gives up on a vanished root, and on a name that is not UTF-8.
                    log_error("watch", OSError("the watchfiles process ended"), path=roots[0])
            ready.set()
            await anyio.sleep(_RESTART_PAUSE_S)
            self._report_unwatched_time(roots)

    async def _listen(self, roots: list[str], ready: anyio.Event) -> None:
        argv = [sys.executable, "-P", "-m", "worktreed.watch.portable_child"]
        async with await anyio.open_process(argv, stderr=subprocess.DEVNULL, cwd="/") as process:
            assert process.stdin
            assert process.stdout
            await process.stdin.send(json.dumps([roots, self._polling]).encode() + b"\n")
            lines = BufferedByteReceiveStream(process.stdout)
            await lines.receive_until(b"\n", _MAX_LINE_BYTES)
            ready.set()
            while True:
                path, made_directory = json.loads(await lines.receive_until(b"\n", _MAX_LINE_BYTES))
                directory, _, name = path.rpartition("/")
                if made_directory or path in self._watches:
                    self._deliver(directory, name, FileEventKind.DIRECTORY)
                    self._deliver(path, "", FileEventKind.DIRECTORY)
                else:
                    self._deliver(directory, name, FileEventKind.FILE)

    def _report_unwatched_time(self, roots: Collection[str]) -> None:
        """Say that anything beneath these roots may have changed.

        A root can hold a git directory and other worktrees, and the top watch of each is told too.
        """
        with self._lock:
            watches = [each for of_directory in self._watches.values() for each in of_directory]
        for watch in watches:
            is_top = not watch.label and any(is_within(watch.key, root) for root in roots)
            if is_top or watch.key in roots:
                watch.handler(watch.label, "", FileEventKind.DIRECTORY)

    def _deliver(self, directory: str, name: str, event_kind: FileEventKind) -> None:
        for watch in tuple(self._watches.get(directory, ())):
            watch.handler(watch.label, name, event_kind)
