"""Watches one working tree through git's fsmonitor daemon, the *monitor*.

The monitor reports only when it is asked, and asking takes time. So `collect` takes the place of
`drain`, and the cache awaits it before each answer. watchfiles tells the backend when to ask while
no request does. The backend is as exact as git itself is with `core.fsmonitor`.

A monitor that is already running is used, and never stopped. Otherwise one is started.
"""

import os
import threading
import time
from collections.abc import Callable

import anyio

from worktreed.base.logs import log
from worktreed.base.paths import is_real_folder, is_within
from worktreed.base.spelling import fold_name
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup
from worktreed.base.tuning import Tuning
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.watch.fsmonitor_process import MonitorProcess, require_own_socket
from worktreed.watch.fsmonitor_protocol import FIRST_TOKEN, MonitorError, NoMonitor, ask_monitor
from worktreed.watch.stat_backend import StatWatcher
from worktreed.watch.stat_probe import directory_identity
from worktreed.watch.watcher import FileEventKind, Watch

_MAX_EVENTS = 5000
_PAUSE_S = 0.02
_START_POLL_S = 0.01
# The pause after a failed attempt to reach a monitor doubles from the first value to the second.
_MIN_RETRY_S, _MAX_RETRY_S = 1, 600


class MonitorWatcher:
    """A Watcher for one worktree and its submodules. It is of use only while `problem` is None.

    `on_loss` is called when changes may have been missed. The caller must then drop every watch,
    and may watch again once `connect` has succeeded.
    """

    name = "fsmonitor"
    exact = True

    def __init__(
        self,
        git: Git,
        location: Location,
        git_dirs: StatWatcher,
        supervisor: Supervisor,
        tuning: Tuning,
        on_loss: Callable[[], None],
    ) -> None:
        self.problem: str | None = "git's fsmonitor has not been started yet"
        self._git = git
        self._location = location
        self._root = location.require_root()
        self._git_dirs = git_dirs
        self._supervisor = supervisor
        self._timeout_s = tuning.fsmonitor_timeout
        self._start_timeout_s = tuning.git_timeout
        self._on_loss = on_loss
        self._process: MonitorProcess | None = None
        self._token = FIRST_TOKEN
        self._collected_ns = 0
        self._asking = anyio.Lock(fast_acquire=True)
        self._root_identity: tuple[int, ...] | None = None
        # The keys are folded, because a disk may report a directory in another spelling. Each watch
        # comes with the one that it has in watchfiles.
        self._watches: dict[str, dict[Watch, Watch]] = {}
        self._lock = threading.Lock()
        self._woken = Wakeup()
        self._retry_at, self._retry_pause_s = 0.0, _MIN_RETRY_S
        self._closed = False

    def watch(self, directory: str, watch: Watch) -> None:
        relative = directory[len(self._root) :].lstrip("/")
        if not is_within(directory, self._root) or ".git" in relative.split("/"):
            self._git_dirs.watch(directory, watch)
            return
        # As with inotify, a directory that is missing cannot be watched.
        os.lstat(directory)
        watch.key = fold_name(relative)
        with self._lock:
            wake_up_watch = self._watches.setdefault(watch.key, {})[watch] = Watch(self._wake, "")
            self._git_dirs.wake_ups.watch(directory, wake_up_watch)

    def unwatch(self, watch: Watch) -> None:
        if watch.key is None:
            self._git_dirs.unwatch(watch)
            return
        with self._lock:
            self._git_dirs.wake_ups.unwatch(self._watches[watch.key].pop(watch))
            if not self._watches[watch.key]:
                del self._watches[watch.key]

    def drain(self) -> None:
        """Do nothing, because events arrive only through `collect`."""

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            await self.collect(time.monotonic_ns())
            await anyio.sleep(_PAUSE_S)

    def close(self) -> None:
        self._closed, self.problem = True, "no longer watched"
        if self._process:
            self._process.stop()

    @property
    def is_due_to_connect(self) -> bool:
        return self.problem is not None and time.monotonic() >= self._retry_at

    async def connect(self) -> None:
        """Reach a monitor, and start one if need be. On failure, `problem` says why.

        Only one caller may be in this method at a time.
        """
        identity = directory_identity(self._root)
        try:
            # A monitor goes on watching the directory that it started on, wherever that moves.
            if identity != self._root_identity:
                await self._stop_process()
            self._root_identity = identity
            await require_own_socket(self._location)
            try:
                token = await self._greet()
            except MonitorError as error:
                if not (self._process or isinstance(error, NoMonitor)):
                    raise
                await self._stop_process()
                token = await self._start_process()
            # Another folder's monitor may have started meanwhile, and given that token.
            await require_own_socket(self._location)
        except MonitorError as error:
            await self._stop_process()
            if str(error) != self.problem:
                log.warning("fsmonitor.unavailable", path=self._root, reason=str(error))
            self.problem, self._retry_at = str(error), time.monotonic() + self._retry_pause_s
            self._retry_pause_s = min(2 * self._retry_pause_s, _MAX_RETRY_S)
        else:
            if not self._closed:
                self.problem, self._token, self._retry_pause_s = None, token, _MIN_RETRY_S

    def has_collected(self, until_ns: int) -> bool:
        """Return whether every change before this `time.monotonic_ns` has been delivered."""
        return self._collected_ns > until_ns

    async def collect(self, until_ns: int) -> None:
        """Deliver every change before this `time.monotonic_ns`, or else call `on_loss`.

        Concurrent callers queue, and share any question that was asked late enough for them.
        """
        if not (self.problem or self.has_collected(until_ns)):
            async with self._asking:
                if not (self.problem or self.has_collected(until_ns)):
                    await self._ask()

    async def _ask(self) -> None:
        began_ns = time.monotonic_ns()
        try:
            reply = await ask_monitor(self._location.git_dir, self._token, self._timeout_s)
            if reply.paths is None:
                raise MonitorError("git's fsmonitor has restarted or lost events")
            if directory_identity(self._root) != self._root_identity:
                raise MonitorError("the worktree's folder is not the one that was being watched")
        except MonitorError as error:
            if not self._closed:
                log.info("fsmonitor.lost", path=self._root, reason=str(error))
                self.problem = str(error)
                self._on_loss()
        else:
            if reply.paths:
                with self._lock:
                    self._deliver(reply.paths)
            self._token, self._collected_ns = reply.token, began_ns

    async def _greet(self) -> str:
        """Return a token from a monitor that has shown that it can list changes."""
        reply = await ask_monitor(self._location.git_dir, FIRST_TOKEN, self._timeout_s)
        reply = await ask_monitor(self._location.git_dir, reply.token, self._timeout_s)
        if reply.paths is None:
            raise MonitorError("git's fsmonitor keeps saying that anything may have changed")
        return reply.token

    async def _start_process(self) -> str:
        if self._closed:
            raise MonitorError("no longer watched")
        process = self._process = MonitorProcess(self._git, self._location)
        self._supervisor.run_once("fsmonitor", process.run, path=self._root)
        # On Linux, the monitor walks the whole tree before it answers.
        deadline = time.monotonic() + self._start_timeout_s
        while True:
            with anyio.move_on_after(_START_POLL_S):
                await process.ended.wait()
            has_ended = process.ended.is_set()
            try:
                # Even if ours has ended, another may have started at the same moment.
                return await self._greet()
            except MonitorError as error:
                if has_ended:
                    raise MonitorError(f"git's fsmonitor cannot run: {process.error}") from None
                if not isinstance(error, NoMonitor) or time.monotonic() > deadline:
                    raise

    async def _stop_process(self) -> None:
        if process := self._process:
            process.stop()
            await process.ended.wait()
            self._process = None

    def _deliver(self, paths: set[str]) -> None:
        # Most paths of a long reply lie in ignored directories, which have no watch.
        folded: dict[str, str] = {}
        events = []
        for path in paths:
            directory, _, name = path.removesuffix("/").rpartition("/")
            if directory not in folded:
                folded[directory] = fold_name(directory)
            if watches := self._watches.get(folded[directory]):
                events.append((path, name, watches))
        if len(events) > _MAX_EVENTS:
            for watches in self._watches.values():
                for watch in watches:
                    watch.handler(watch.label, "", FileEventKind.DIRECTORY)
            return
        for path, name, watches in events:
            own = self._watches.get(fold_name(path.removesuffix("/")), {})
            # On Linux, nothing in the reply marks a directory.
            is_directory = own or path.endswith("/") or is_real_folder(f"{self._root}/{path}")
            event_kind = FileEventKind.DIRECTORY if is_directory else FileEventKind.FILE
            for watch in watches:
                watch.handler(watch.label, name, event_kind)
            for watch in own:
                watch.handler(watch.label, "", event_kind)

    def _wake(self, _label: str, _name: str, _kind: FileEventKind) -> None:
        self._woken.wake()
