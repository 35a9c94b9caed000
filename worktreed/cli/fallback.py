"""Decides how to run a command that no daemon has taken, and whether to start a daemon.

If no daemon is running, a command that only reads is answered in this process, and the daemon
starts behind it. A change waits for the daemon and is relayed to it, because the daemon acts on
some changes, as when it starts taking snapshots after a `claim`.

Most of the time here goes to imports, so the rare cases import what they need themselves.
"""

import contextlib
import os

import msgspec

from worktreectl import connection, relay
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, as_reported_failure
from worktreed.base.logs import log, start_logging
from worktreed.base.socket_dir import can_send_on_sockets
from worktreed.base.tuning import read_tuning
from worktreed.cli.command import Command, Invocation, Output, Request, format_warnings
from worktreed.cli.daemon_start import start_after
from worktreed.cli.in_process import run_in_process
from worktreed.cli.quick_parser import parse_quickly


def run_command_line(argv: list[str], reason: str, *, may_start_daemon: bool) -> int:
    request = _read_request(msgspec.convert(relay.invocation(argv), Invocation))
    output = request if isinstance(request, Output) else _run(request, reason, may_start_daemon)
    return relay.emit_output(msgspec.to_builtins(output))


def _read_request(invocation: Invocation) -> Request | Output:
    if args := parse_quickly(invocation.argv):
        return Request(args, invocation)
    from worktreed.cli.parser import read_request

    return read_request(invocation)


def _run(request: Request, reason: str, may_start_daemon: bool) -> Output:
    command: Command = request.args.command
    try:
        start_logging(read_tuning(os.environ).log_bytes)
        if command.run:
            return command.run(request)
    except Exception as error:
        if not isinstance(error, Failure | OSError):
            log_error("command", error, command=command.name)
        return command.show_failure(as_reported_failure(error, command.name), request)

    if may_start_daemon and not can_send_on_sockets():
        reason = connection.FORBIDDEN
    elif may_start_daemon and not _waits_for_start(command, reason):
        # A shell's next prompt would wait for the daemon if it found a socket.
        with start_after(_directory_of(request), listens_at_once=not command.runs_in_prompt):
            return run_in_process(request, is_socket_forbidden=False)
    elif may_start_daemon:
        from worktreed.cli import daemon_control

        try:
            daemon_control.start()
            return Output(exit_code=relay.relay(request.invocation.argv))
        except connection.Unreachable as unreachable:
            reason = unreachable.reason
        except (Failure, OSError) as error:
            log.warning("daemon.unavailable", cause=str(error))
    if reason == connection.OTHER_USER and not command.runs_in_prompt:
        from worktreed.client import Unreachable

        relay.write_message(format_warnings([f"{Unreachable(reason).message}; running without it"]))
    return run_in_process(request, is_socket_forbidden=reason == connection.FORBIDDEN)


def _waits_for_start(command: Command, reason: str) -> bool:
    # A daemon that has just stepped aside may have clients, which expect its socket to come back.
    is_replacement = reason != connection.ABSENT
    return command.changes or (is_replacement and not command.runs_in_prompt)


def _directory_of(request: Request) -> str | None:
    with contextlib.suppress(Failure):
        return request.path()
    return None
