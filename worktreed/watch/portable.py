"""The watchfiles backend: any system, and network mounts by polling.

Its events come late and may be lost, so they tell that something changed, never that nothing
did. watchfiles runs in a child process, because it holds the interpreter lock while it first
walks a tree, and a slow or hung mount would stop the whole daemon.
"""

import json
import subprocess
import sys
import threading

import anyio
from anyio.abc import TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from worktreed.base.boundaries import error_boundary, log_error
from worktreed.base.paths import outermost
from worktreed.watch.watcher import FileChange, Watch

_REVIEW_S = 0.25
_RESTART_S = 5
_MAX_LINE = 1 << 16


class PortableWatcher:
    exact = False

    def __init__(self, *, polling: bool) -> None:
        self.name = "watchfiles (polling)" if polling else "watchfiles"
        self._polling = polling
        self._watches: dict[str, list[Watch]] = {}
        self._edits = 0
        self._lock = threading.Lock()

    def watch(self, directory: str, watch: Watch) -> None:
        with self._lock:
            watch.key = directory
            self._watches.setdefault(directory, []).append(watch)
            self._edits += 1

    def unwatch(self, watch: Watch) -> None:
        with self._lock:
            self._watches[watch.key].remove(watch)
            if not self._watches[watch.key]:
                del self._watches[watch.key]
            self._edits += 1

    def drain(self) -> None:
        """There is no queue to read: the child's reports are delivered as they arrive."""

    async def run(self) -> None:
        # watchfiles cannot add a watch, so a new child takes over whenever the roots change.
        roots: set[str] = set()
        child = anyio.CancelScope()
        applied = seen = 0
        async with anyio.create_task_group() as children:
            while True:
                await anyio.sleep(_REVIEW_S)
                quiet, seen = seen == self._edits, self._edits
                if not quiet or applied == seen:
                    continue
                applied = seen
                with self._lock:
                    wanted = set(self._watches) if self._polling else outermost(self._watches)
                if wanted == roots:
                    continue
                previous, child = child, anyio.CancelScope()
                if wanted:
                    await children.start(self._keep_child, sorted(wanted), child)
                previous.cancel()
                for root in wanted - roots:
                    self._deliver(root, "", FileChange.DIRECTORY)
                roots = wanted

    async def _keep_child(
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
            await anyio.sleep(_RESTART_S)
            for root in roots:
                self._deliver(root, "", FileChange.DIRECTORY)

    async def _listen(self, roots: list[str], ready: anyio.Event) -> None:
        argv = [sys.executable, "-P", "-m", "worktreed.watch.portable_child"]
        async with await anyio.open_process(argv, stderr=subprocess.DEVNULL, cwd="/") as process:
            assert process.stdin
            assert process.stdout
            await process.stdin.send(json.dumps([roots, self._polling]).encode() + b"\n")
            lines = BufferedByteReceiveStream(process.stdout)
            await lines.receive_until(b"\n", _MAX_LINE)
            ready.set()
            while True:
                path, made_directory = json.loads(await lines.receive_until(b"\n", _MAX_LINE))
                directory, _, name = path.rpartition("/")
                if made_directory or path in self._watches:
                    self._deliver(directory, name, FileChange.DIRECTORY)
                    self._deliver(path, "", FileChange.DIRECTORY)
                else:
                    self._deliver(directory, name, FileChange.FILE)

    def _deliver(self, directory: str, name: str, change: FileChange) -> None:
        for watch in tuple(self._watches.get(directory, ())):
            watch.handler(watch.label, name, change)
