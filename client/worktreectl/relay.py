"""Runs one command line through the daemon.

This is the core of the shim: the small `worktreectl` program, which knows no commands. The shim
sends its arguments to the daemon, and prints what comes back.

A query is a command that only reads. It prints nothing until its answer is whole, so it can be run
again in this process if the daemon goes quiet.

A change is a command that alters a repository. The daemon starts it only after the shim has
answered `cli.confirm`. From then on the change belongs to the daemon, and the shim never tries it a
second time.
"""

import os

from worktreectl import build
from worktreectl.connection import NO_ANSWER, Connection, Unreachable
from worktreectl.quick_imports import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INTERRUPTED = 130
_LOST_CHANGE = (
    "OPERATIONAL_ERROR: the daemon stopped before it reported the outcome of this change\n"
    "hint: run `worktreectl list` to see the current state; "
    "the next change will finish or undo this one\n"
)
_UNWRITTEN_OUTPUT = (
    "OPERATIONAL_ERROR: the command has run, but its output could not be written: {}\n"
    "hint: check the file that you sent the output to\n"
)
_FAILED_CHANGE = (
    "INTERNAL_ERROR: the daemon could not report the outcome of this change\n"
    "hint: run `worktreectl list` to see the current state, "
    "and `worktreectl daemon log` to see the cause\n"
)
# The input must still fit in one message after it has been escaped as JSON.
_MAX_INPUT_BYTES = 2 << 20
_cached_input: list[str] = []


def invocation(argv: list[str]) -> dict[str, object]:
    """Return everything about this process that a command may depend on."""
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = None
    umask = os.umask(0o077)
    os.umask(umask)
    terminal = os.isatty(1)
    return {
        "argv": argv,
        "cwd": cwd,
        "env": dict(os.environ),
        "umask": umask,
        "terminal": terminal,
        "inputTerminal": os.isatty(0),
        "errorTerminal": os.isatty(2),
        "columns": os.get_terminal_size(1).columns if terminal else 0,
        "build": build(),
    }


def write(fd: int, text: str) -> None:
    # Encode the text as file names are encoded, so that a path comes out with its bytes on disk.
    data = memoryview(os.fsencode(text))
    try:
        while data:
            data = data[os.write(fd, data) :]
    except BrokenPipeError:
        pass


def write_message(text: str) -> None:
    """Write to stderr if that is possible. A closed terminal must not change a command's outcome.

    Use `write` for a question, which must fail if the user cannot see it.
    """
    try:
        write(2, text)
    except OSError:
        pass


def relay(argv: list[str], inherited: int | None = None) -> int:
    """Return the command's exit status, or raise Unreachable if the caller must run it instead.

    `inherited` is a socket on which the native client has already sent the request.
    """
    connection = Connection(inherited)
    confirmed = False
    try:
        if inherited is None:
            connection.send(id=1, method="cli.run", params=invocation(argv))
        while "method" in (message := connection.receive()):
            if message["method"] == "cli.confirm":
                confirmed = True
                connection.socket.settimeout(None)
                connection.send(id=message["id"], result=True)
            elif message["method"] == "cli.stderr":
                write_message(message["params"]["text"])
            elif message["method"] == "cli.input":
                connection.send(id=message["id"], result=read_input())
            elif message["method"] == "cli.ask":
                write(2, message["params"]["text"])
                connection.send(id=message["id"], result=read_yes_or_no())
            elif message["method"] == "cli.offerTrust":
                # Only this process may approve. The import is late because it is slow.
                from worktreed.cli.trust_prompt import offer_trust_from_shim

                offer_trust_from_shim(message["params"]["path"])
                connection.send(id=message["id"], result=True)
        if "error" in message and confirmed:
            write_message(_FAILED_CHANGE)
            return 2
        if "error" in message:
            raise Unreachable(NO_ANSWER)
        result = message["result"]
        if result["declined"]:
            confirmed = False
            raise Unreachable(result["declined"])
    except Unreachable:
        if not confirmed:
            raise
        write_message(_LOST_CHANGE)
        return 2
    except KeyboardInterrupt:
        if confirmed:
            _wait_for_rollback(connection)
        return INTERRUPTED
    finally:
        connection.socket.close()
    return emit_output(result)


def read_input() -> str:
    """Return all of stdin, or an empty string if it is too long.

    The text is cached, because the command may be run again in this process.
    """
    if not _cached_input:
        data = b""
        try:
            while not os.isatty(0) and (chunk := os.read(0, 1 << 20)):
                # Read to the end even past the limit, or the writer would get an error.
                data += chunk if len(data) <= _MAX_INPUT_BYTES else b""
        except OSError:
            pass
        _cached_input.append(os.fsdecode(data) if len(data) <= _MAX_INPUT_BYTES else "")
    return _cached_input[0]


def read_yes_or_no() -> bool:
    return os.read(0, 4096).strip().lower() in (b"y", b"yes")


def emit_output(output: "dict[str, Any]") -> int:
    """Print a command's output, exec its program if it has one, and return the exit status."""
    try:
        write(1, output["stdout"])
    except OSError as error:
        write_message(output["stderr"] + _UNWRITTEN_OUTPUT.format(error.strerror))
        return 2
    write_message(output["stderr"])
    if program := output["program"]:
        from worktreectl.exec_program import exec_program

        status, cause = exec_program(program)
        write_message(
            f"{program['failure']}: {cause}\nhint: check the command's name and your PATH\n"
        )
        return status
    return int(output["exitCode"])


def _wait_for_rollback(connection: Connection) -> None:
    """Cancel the running change, and wait until the daemon has undone it.

    Closing our half of the connection cancels the change. The daemon closes its half once the
    change is undone.
    """
    try:
        connection.socket.shutdown(socket.SHUT_WR)
        while True:
            if (message := connection.receive()).get("method") == "cli.stderr":
                write_message(message["params"]["text"])
    except (Unreachable, OSError, KeyboardInterrupt):
        pass
