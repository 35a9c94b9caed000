"""Runs the daemon: accepts connections, starts the background jobs, and shuts down in order.

On shutdown the daemon stops accepting, finishes every running change (a method that alters a
repository), and gives the other requests and the notifications a moment to end.
"""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable
from functools import partial

import anyio

from worktreectl import VERSION
from worktreed.agents import process_cache
from worktreed.api.daemon_services import Services
from worktreed.base.error_boundaries import log_error, restart_on_error
from worktreed.base.listener import Listener
from worktreed.base.logs import flush_log, log
from worktreed.base.supervisor import Supervisor
from worktreed.base.wire import to_json
from worktreed.git.runner import Git
from worktreed.rewind.marks import expire_marks_periodically
from worktreed.server import memory
from worktreed.server.connection import Connection
from worktreed.server.handlers import Handlers
from worktreed.server.limits import MAX_CONNECTIONS
from worktreed.server.messages import limit_exceeded_reply
from worktreed.system.peers import peer

_HOUSEKEEPING_S = 2
_ACCEPT_RETRY_S = 0.1
_QUERY_GRACE_S = 1
_EXIT_TIMEOUT_S = 8


class Daemon:
    """The running daemon, which owns the connections and the background jobs."""

    def __init__(self, listener: Listener, git: Git, supervisor: Supervisor) -> None:
        self._listener = listener
        self._git = git
        self._supervisor = supervisor
        self._services = Services(supervisor, git)
        self._handlers = Handlers(self._services, listener, self._stop, git)
        self._accepting = anyio.CancelScope()
        self._connections: set[Connection] = set()

    async def run(self, on_ready: Callable[[], None], on_stop: Callable[[], None]) -> None:
        """Serve until a signal, a request or the loss of the socket stops the daemon."""
        self._on_stop = on_stop
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:

            async def stop_on_signals() -> None:
                async for signum in signals:
                    self._stop(signum.name)

            self._supervisor.run_until_done("signals", stop_on_signals)
            self._start_background_work()
            log.info("daemon.started", pid=os.getpid(), version=VERSION, socket=self._listener.path)
            on_ready()
            with self._listener.socket, self._accepting:
                await restart_on_error("accept", self._accept)
            await self._handlers.running_changes.wait()
            with anyio.move_on_after(_QUERY_GRACE_S):
                await self._handlers.running_requests.wait()
                for connection in list(self._connections):
                    await connection.flush()
                await self._services.notifier.wait_until_sent()
            flush_log()
            log.info("daemon.stopped", pid=os.getpid())
            # Only reads are still running. A read that is stuck on a hung mount must not keep the
            # process alive, so a timer forces the exit.
            exit_timer = threading.Timer(_EXIT_TIMEOUT_S, os._exit, [0])
            exit_timer.daemon = True
            exit_timer.start()
            self._supervisor.cancel_all()

    def watch_soon(self, path: str) -> None:
        """Watch the checkout at `path` in the background, as if a command had asked about it."""
        watch = partial(self._services.watch_if_registered, self._git, path)
        self._supervisor.run_once("warming", watch, path=path)

    def _start_background_work(self) -> None:
        """Start each job in its own task, so that a job that fails or hangs delays no other."""
        periodic_jobs = {
            "socket_check": self._stop_if_unreachable,
            "cache_tidy": self._tidy_caches,
            "registry": self._forget_unregistered_repositories,
            "taskwarrior": self._services.tasks.refresh,
            "process_sweep": process_cache.sweep_if_due,
            "memory_trim": memory.Trimmer(_HOUSEKEEPING_S).trim_if_due,
        }
        for name, job in periodic_jobs.items():
            self._supervisor.run_periodically(name, _HOUSEKEEPING_S, job)
        self._supervisor.run_until_done("registry", self._warm_pinned_repositories)
        self._supervisor.run_until_done("notify.following", self._services.notifier.follow)
        self._services.snapshot_scheduler.start()
        self._supervisor.run_until_done("turns.expiry", expire_marks_periodically)

    def _stop(self, reason: str) -> None:
        if not self._handlers.stopping:
            log.info("daemon.stopping", reason=reason)
            self._handlers.begin_stop()
            self._listener.close()
            self._on_stop()
            self._accepting.cancel()

    async def _accept(self) -> None:
        """Accept connections in a callback, which costs less than waking a task for each."""
        loop, fd = asyncio.get_running_loop(), self._listener.socket.fileno()
        while True:
            failed: asyncio.Future[Exception] = loop.create_future()
            loop.add_reader(fd, self._accept_one, failed)
            try:
                log_error("accept", await failed)
            finally:
                loop.remove_reader(fd)
            await anyio.sleep(_ACCEPT_RETRY_S)

    def _accept_one(self, failed: asyncio.Future[Exception]) -> None:
        if failed.done():
            return
        try:
            client, _ = self._listener.socket.accept()
            self._supervisor.run_once("connection", partial(self._serve, client))
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except Exception as error:
            failed.set_result(error)

    async def _serve(self, client: socket.socket) -> None:
        with client:
            pid, uid = peer(client)
            if uid != os.geteuid():
                log.warning("connection.refused", uid=uid)
            elif len(self._connections) >= MAX_CONNECTIONS:
                _refuse_over_limit(client)
            else:
                self._connections.add(connection := Connection(client, pid, self._handlers.answer))
                try:
                    await connection.serve()
                finally:
                    self._connections.remove(connection)

    async def _warm_pinned_repositories(self) -> None:
        for entry in self._services.registry.entries():
            if entry.pinned:
                self._services.tracker.warm(self._git, entry.path)

    async def _stop_if_unreachable(self) -> None:
        # Without the socket file no client can reach this daemon, and its lock would keep a new
        # daemon from starting.
        if not self._listener.is_reachable():
            self._stop("the socket was deleted")

    async def _tidy_caches(self) -> None:
        self._services.tracker.tidy()

    async def _forget_unregistered_repositories(self) -> None:
        for git_dir in self._services.registry.dropped_since_last_asked():
            self._services.tracker.forget(git_dir)


def _refuse_over_limit(client: socket.socket) -> None:
    refusal = limit_exceeded_reply(f"the daemon has {MAX_CONNECTIONS} connections")
    with contextlib.suppress(OSError):
        client.send(to_json(refusal).encode() + b"\n", socket.MSG_DONTWAIT)
