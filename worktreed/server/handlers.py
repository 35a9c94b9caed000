"""Connects each method name to the code that answers it in the daemon.

There are three groups. The methods in api/method_table.py also work without a daemon. The
subscriptions, `daemon.*` and `rpc.discover` are defined here. The private method `cli.run` runs a
whole command line for the shim, which is the small `worktreectl` program that only relays its
arguments.

A change is a method that alters a repository. A build identifies one installation of worktreed.
"""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import anyio
import msgspec

from worktreectl import VERSION, build
from worktreectl.handover import UNKNOWN_CLIENT
from worktreed.agents import process_cache
from worktreed.agents.caller import Caller
from worktreed.api.daemon import (
    Changed,
    DaemonStatus,
    Progress,
    StopResult,
    SubscribeParams,
    SubscribeResult,
    UnsubscribeResult,
    WatchedRepo,
)
from worktreed.api.daemon_services import Services
from worktreed.api.discover import openrpc
from worktreed.api.method import AnyMethod, Params, is_environment_too_large, method
from worktreed.api.method_table import METHODS
from worktreed.api.request_context import Reporter, RequestContext
from worktreed.base.errors import Code, Failure
from worktreed.base.listener import Listener
from worktreed.base.logs import flush_log, log, log_path
from worktreed.base.tasks import TaskCounter, map_concurrently, read_in_thread
from worktreed.cli.command import Command, Invocation, Output, Request
from worktreed.cli.console import Console
from worktreed.cli.local import LOCAL, OTHER_BUILD, STOPPING
from worktreed.cli.run import execute
from worktreed.git.runner import Git
from worktreed.install.native_client import NATIVE_BUILD_PREFIX, native_build
from worktreed.server import memory, subscriptions
from worktreed.server.connection import Connection
from worktreed.server.dispatch import Dispatcher, Handler, current_request
from worktreed.server.heartbeat import Heartbeat
from worktreed.server.parsed_lines import read_repeated_request
from worktreed.server.search_path import DaemonSearchPath
from worktreed.server.waiting_calls import call_while_wanted, stopping_failure
from worktreed.system.processes import is_in_pid_sandbox

_CONTEXT_LIFETIME_S = 1
_DELETED_CHECK_S = 1
# `daemon.settle` waits this long for the user's notify command, which may hang.
_NOTIFY_SETTLE_S = 20
# A command line that exceeds either limit would delay other clients, so the shim is told to run it
# in its own process. argparse takes time that is quadratic in the number of options.
_MAX_ARGUMENTS, _MAX_ARGV_CHARACTERS = 512, 1 << 20


class Handlers:
    """Answers every request, and counts those that are running so that shutdown can wait."""

    def __init__(
        self,
        services: Services,
        listener: Listener,
        stop: Callable[[str], None],
        git: Git,
    ) -> None:
        self._services = services
        self._stop_began = anyio.Event()
        self._listener = listener
        self._stop = stop
        self._build = build()
        self._native_build = native_build()
        self._env = dict(os.environ)
        self._search_path = DaemonSearchPath(self._env, git)
        self._started = time.monotonic()
        self.running_requests = TaskCounter()
        self.running_changes = TaskCounter()
        daemon_methods: tuple[AnyMethod, ...] = (
            method("subscribe")(self._subscribe),
            method("unsubscribe")(self._unsubscribe),
            method("daemon.status")(self._status),
            method("daemon.settle")(self._settle),
            method("daemon.stop")(self._stop_soon),
            method("rpc.discover")(self._discover),
        )
        self._methods = (*METHODS, *daemon_methods)
        handlers: dict[str, Handler] = {m.name: partial(self._call, m) for m in self._methods}
        self._dispatcher = Dispatcher({**handlers, "cli.run": self._run_command})

    @property
    def stopping(self) -> bool:
        return self._stop_began.is_set()

    def begin_stop(self) -> None:
        """Refuse new changes from now on, and end the calls that are waiting."""
        self._stop_began.set()

    async def answer(self, connection: Connection, message: object) -> None:
        with self.running_requests:
            await self._dispatcher.answer(connection, message)

    async def _socket_context(self, method: AnyMethod, connection: Connection) -> RequestContext:
        """Return the context for a method that a client calls directly, not through `cli.run`.

        The context is cached for a moment, because finding git takes half as long as answering from
        the cache does.
        """
        context, made_at = connection.contexts.get(method.name, (None, 0.0))
        if context and time.monotonic() - made_at < _CONTEXT_LIFETIME_S:
            return context

        async def progress(message: str) -> None:
            connection.notify("progress", Progress(method.name, message, current_request.get().id))

        caller = Caller(
            connection.pid, self._env, is_in_pid_sandbox(), command_line=False, env_is_own=False
        )
        context = self._services.context_for(caller, Reporter(progress))
        # A failure to find git is ignored here, because a method that needs git reports it. A
        # subscription gets no fixed git, because it can outlive the one that is installed now.
        if method.name != "subscribe":
            with contextlib.suppress(Failure, OSError):
                context = replace(context, known_git=await context.git())
        connection.contexts[method.name] = context, time.monotonic()
        return context

    async def _call(self, method: AnyMethod, connection: Connection, params: object) -> object:
        context = await self._socket_context(method, connection)
        if method.waits:
            call = partial(method.call, context, params)
            return await call_while_wanted(call, connection, self._stop_began)
        if not method.changes:
            return await method.call(context, params)
        if self.stopping:
            raise stopping_failure()
        with self.running_changes:
            return await method.call(context, params)

    async def _run_command(self, connection: Connection, params: object) -> Output:
        """Answer `cli.run`: run the shim's command line, or decline it and say why."""
        # Compare the builds first, because another build's params may differ from this one's.
        theirs = params.get("build") if isinstance(params, dict) else None
        if isinstance(theirs, str) and theirs.startswith(NATIVE_BUILD_PREFIX):
            if theirs != self._native_build or not self._is_still_installed():
                return Output(declined=UNKNOWN_CLIENT)
        elif theirs not in (None, self._build):
            # Stopping would not help under systemd, which would start this same build again, unless
            # the installation has been upgraded since this daemon started.
            if self._listener.is_inherited and self._is_still_installed():
                return Output(declined=OTHER_BUILD)
            self._stop("another build of worktreectl called")
        if self.stopping:
            return Output(declined=STOPPING)
        try:
            invocation = msgspec.convert(params, Invocation)
            if _is_too_large(invocation):
                return Output(declined=LOCAL)
            request = read_repeated_request(invocation)
        except ValueError as error:
            raise Failure(
                Code.INVALID_PARAMS, str(error), "cli.run is private to worktreectl"
            ) from None
        if isinstance(request, Output):
            return request
        if (command := request.args.command).run or (command.method and command.method.waits):
            return Output(declined=LOCAL)
        with anyio.CancelScope() as running, Heartbeat(connection, running):
            return await self._execute(command, request, connection)
        # Only a command that was cancelled gets here.
        return Output(exit_code=130)

    def _is_still_installed(self) -> bool:
        """Whether this daemon's installation has been neither upgraded nor removed."""
        try:
            return build() == self._build
        except OSError:
            return False

    async def _execute(self, command: Command, request: Request, connection: Connection) -> Output:
        async def ask_yes_or_no(question: str) -> bool:
            return await connection.ask("cli.ask", {"text": question}) is True

        async def offer_trust(path: str) -> None:
            # The reply only ends the wait. Any client could send a yes, so the daemon takes none.
            await connection.ask("cli.offerTrust", {"path": path})

        console = Console(
            request,
            lambda text: connection.notify("cli.stderr", {"text": text}),
            ask_yes_or_no,
            offer_trust,
        )
        self._search_path.learn_from(request.invocation.env)
        caller = Caller(connection.pid, request.invocation.env, is_in_pid_sandbox())
        context = self._services.context_for(caller, console.reporter, request.invocation.umask)
        if command.choose_from_stdin:
            request.args.input = str(await connection.ask("cli.input"))
            command = command.choose_from_stdin(request)
        if not command.changes or command.is_safe_to_repeat(request.args):
            return await execute(command, request, context)
        # A shim that has stopped waiting for the daemon is running this change itself. It will not
        # confirm, so the change does not run twice.
        if not await connection.ask("cli.confirm") or self.stopping:
            return Output(declined=STOPPING)
        with self.running_changes:
            async with console.spinner():
                return await execute(command, request, context)

    async def _subscribe(self, context: RequestContext, params: SubscribeParams) -> SubscribeResult:
        """Return the worktrees of one repository or all, then send `changed` notifications."""
        return await subscriptions.subscribe(
            self._services, current_request.get().connection, context, params
        )

    async def _unsubscribe(
        self, context: RequestContext, params: SubscribeParams
    ) -> UnsubscribeResult:
        """End this connection's subscription to one repository or, without `path`, all of them."""
        return await subscriptions.unsubscribe(current_request.get().connection, context, params)

    async def _discover(self, context: RequestContext, params: Params) -> dict[str, Any]:
        """Return this API as an OpenRPC document, with the schema of every param and result."""
        return self._openrpc

    @cached_property
    def _openrpc(self) -> dict[str, Any]:
        return openrpc(self._methods, {"changed": Changed, "progress": Progress})

    async def _status(self, context: RequestContext, params: Params) -> DaemonStatus:
        """Return the daemon's pid and version, and what it is watching."""
        try:
            paths = {entry.git_dir: entry.path for entry in self._services.registry.entries()}
        except (Failure, OSError) as error:
            log.warning("registry.unreadable", cause=str(error))
            paths = {}
        repos = {git_dir: WatchedRepo(path, git_dir, None, []) for git_dir, path in paths.items()}
        for report in self._services.tracker.report():
            repo = repos.setdefault(
                report.git_dir, WatchedRepo(report.git_dir, report.git_dir, None, [])
            )
            repo.watcher = report.watcher
            repo.worktrees += report.worktrees
        deleted = await map_concurrently(_is_deleted, list(repos), len(repos))
        watches, max_watches = self._services.tracker.budget()
        return DaemonStatus(
            pid=os.getpid(),
            version=VERSION,
            build=self._build,
            socket=self._listener.path,
            activated=self._listener.is_inherited,
            watches=watches,
            max_watches=max_watches,
            log=log_path(),
            uptime_seconds=int(time.monotonic() - self._started),
            repos=[repo for repo, gone in zip(repos.values(), deleted, strict=True) if not gone],
        )

    async def _settle(self, context: RequestContext, params: Params) -> DaemonStatus:
        """Do all pending background work now, then answer as `daemon.status` does."""
        await self._services.tracker.settle()
        await self._services.snapshot_scheduler.settle()
        await self._services.tasks.refresh()
        await process_cache.sweep()
        await self._services.notifier.look_at_all()
        with anyio.move_on_after(_NOTIFY_SETTLE_S):
            await self._services.notifier.wait_until_sent()
        memory.release_unused()
        flush_log()
        return await self._status(context, params)

    async def _stop_soon(self, context: RequestContext, params: Params) -> StopResult:
        """Stop accepting work, finish the running changes, and exit."""
        self._stop("daemon.stop")
        return StopResult(os.getpid())


async def _is_deleted(git_dir: str) -> bool:
    """Return whether a repository is certainly gone. One on a mount that hangs is not."""
    with anyio.move_on_after(_DELETED_CHECK_S), contextlib.suppress(OSError):
        try:
            await read_in_thread(os.stat, git_dir)
        except (FileNotFoundError, NotADirectoryError):
            return True
    return False


def _is_too_large(invocation: Invocation) -> bool:
    argv = invocation.argv
    if len(argv) > _MAX_ARGUMENTS or sum(map(len, argv)) > _MAX_ARGV_CHARACTERS:
        return True
    return is_environment_too_large(invocation.env)
