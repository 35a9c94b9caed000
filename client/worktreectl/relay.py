"""Runs one command line through the daemon.

A query prints nothing until its answer is whole, so it can be run again in-process if the
daemon goes quiet. A change starts only after we answer `cli.confirm`. From then on it belongs
to the daemon, and is never tried a second time.
"""

import os

from worktreectl import build
from worktreectl.link import SILENT, Link, Unreachable
from worktreectl.quick_imports import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INTERRUPTED = 130
_LOST_CHANGE = (
    "OPERATIONAL_ERROR: the daemon stopped before it reported the outcome of this change\n"
    "hint: see `worktreectl list`; the next change finishes or undoes what was left\n"
)
_FAILED_CHANGE = (
    "INTERNAL_ERROR: the daemon could not report the outcome of this change\n"
    "hint: see `worktreectl list`; `worktreectl daemon log` has the cause\n"
)
# Escaped, it must still fit in a message.
_MAX_INPUT_BYTES = 2 << 20
_input: list[str] = []


def invocation(argv: list[str]) -> dict[str, object]:
    """Everything about this process that a command may depend on."""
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
    # Encoded as file names are, so that a path comes out as the bytes it is on disk.
    data = memoryview(os.fsencode(text))
    try:
        while data:
            data = data[os.write(fd, data) :]
    except BrokenPipeError:
        pass


def relay(argv: list[str]) -> int:
    """Return the exit status, or raise Unreachable if the command is still ours to run."""
    link = Link()
    confirmed = False
    try:
        link.send(id=1, method="cli.run", params=invocation(argv))
        while "method" in (message := link.receive()):
            if message["method"] == "cli.confirm":
                confirmed = True
                link.socket.settimeout(None)
                link.send(id=message["id"], result=True)
            elif message["method"] == "cli.stderr":
                write(2, message["params"]["text"])
            elif message["method"] == "cli.input":
                link.send(id=message["id"], result=read_input())
            elif message["method"] == "cli.ask":
                write(2, message["params"]["text"])
                link.send(id=message["id"], result=says_yes())
        if "error" in message and confirmed:
            write(2, _FAILED_CHANGE)
            return 2
        if "error" in message:
            raise Unreachable(SILENT)
        result = message["result"]
        if result["declined"]:
            confirmed = False
            raise Unreachable(result["declined"])
    except Unreachable:
        if not confirmed:
            raise
        write(2, _LOST_CHANGE)
        return 2
    except KeyboardInterrupt:
        if confirmed:
            _await_rollback(link)
        return INTERRUPTED
    finally:
        link.socket.close()
    return conclude(result)


def read_input() -> str:
    """All of stdin, or nothing if it is too much. Kept, since the command may be run again."""
    if not _input:
        data = b""
        try:
            while not os.isatty(0) and (chunk := os.read(0, 1 << 20)):
                # Read to the end all the same, or the writer would get an error.
                data += chunk if len(data) <= _MAX_INPUT_BYTES else b""
        except OSError:
            pass
        _input.append(os.fsdecode(data) if len(data) <= _MAX_INPUT_BYTES else "")
    return _input[0]


def says_yes() -> bool:
    return os.read(0, 4096).strip().lower() in (b"y", b"yes")


def conclude(output: "dict[str, Any]") -> int:
    write(1, output["stdout"])
    write(2, output["stderr"])
    if program := output["program"]:
        from worktreectl.become import become

        status, cause = become(program)
        write(2, f"{program['failure']}: {cause}\nhint: check the command, and PATH\n")
        return status
    return int(output["exitCode"])


def _await_rollback(link: Link) -> None:
    """Closing our half cancels the change; the daemon closes its half once that is undone."""
    try:
        link.socket.shutdown(socket.SHUT_WR)
        while True:
            if (message := link.receive()).get("method") == "cli.stderr":
                write(2, message["params"]["text"])
    except (Unreachable, OSError, KeyboardInterrupt):
        pass
