"""Runs a `worktreectl` command when the daemon is absent, unreachable or has declined it.

`worktreectl` is a small program, called the shim, that normally only relays its command line to the
daemon. When that fails, the shim imports this module into its own process. If no daemon is running,
this module starts one and relays the command again. If a daemon cannot be used, this module does
the command's work itself.
"""

import os
import signal

import anyio
import msgspec

from worktreectl import connection, relay
from worktreed.agents.caller import Caller
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Failure, as_failure
from worktreed.base.event_loop import run_async
from worktreed.base.logs import log, start_logging
from worktreed.base.socket_dir import can_send_on_sockets
from worktreed.base.tuning import read_tuning
from worktreed.cli import daemon_control
from worktreed.cli.command import (
    Command,
    Invocation,
    Output,
    Request,
    format_warnings,
)
from worktreed.cli.console import Console
from worktreed.cli.run import execute, read_request
from worktreed.cli.trust_prompt import offer_trust
from worktreed.client import Unreachable
from worktreed.store.registry import Registry
from worktreed.tracking.repo import DirectSource
from worktreed.watch.processes import is_in_pid_sandbox

# These are the reasons for which the daemon declines a command.
LOCAL = "local"  # The command has to run in the caller's process.
STOPPING = "leaving"  # The daemon is stopping, so a new one may be started.
OTHER_BUILD = "other build"  # The daemon is of another installation, and systemd keeps it running.


def run_locally(argv: list[str], reason: str) -> int:
    """Run the command line and return its exit status. `reason` says why no daemon took it."""
    request = read_request(msgspec.convert(relay.invocation(argv), Invocation))
    output = request if isinstance(request, Output) else _run(request, reason)
    return relay.emit_output(msgspec.to_builtins(output))


def _run(request: Request, reason: str) -> Output:
    command: Command = request.args.command
    try:
        start_logging(read_tuning(os.environ).log_bytes)
        if command.run:
            return command.run(request)
    except (Failure, OSError) as error:
        return command.show_failure(as_failure(error), request)

    if reason == connection.ABSENT and not can_send_on_sockets():
        reason = connection.FORBIDDEN
    if reason in (connection.ABSENT, STOPPING) and command.runs_in_prompt:
        daemon_control.start_in_background()
    elif reason in (connection.ABSENT, STOPPING):
        try:
            daemon_control.start()
            return Output(exit_code=relay.relay(request.invocation.argv))
        except connection.Unreachable as unreachable:
            reason = unreachable.reason
        except (Failure, OSError) as error:
            log.warning("daemon.unavailable", cause=str(error))
    if reason == connection.OTHER_USER and not command.runs_in_prompt:
        relay.write(2, format_warnings([f"{Unreachable(reason).message}; running without it"]))
    if command.choose_from_stdin:
        request.args.input = relay.read_input()
        command = command.choose_from_stdin(request)
    return run_async(
        _in_process, command, request, reason == connection.FORBIDDEN or is_in_pid_sandbox()
    )


async def _in_process(command: Command, request: Request, sandboxed: bool) -> Output:
    async def ask_yes_or_no(question: str) -> bool:
        relay.write(2, question)
        await anyio.wait_readable(0)
        return relay.read_yes_or_no()

    console = Console(request, lambda text: relay.write(2, text), ask_yes_or_no, offer_trust)
    caller = Caller(os.getpid(), request.invocation.env, sandboxed)
    context = RequestContext(DirectSource(), Registry(), caller, console.reporter)
    output = Output(exit_code=relay.INTERRUPTED)
    # A signal cancels the work, which then rolls itself back.
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:

            async def cancel_on_signal() -> None:
                output.exit_code = 128 + await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_on_signal)
            async with console.spinner():
                output = await execute(command, request, context)
            tasks.cancel_scope.cancel()
    return output
