"""Starts `worktreectl`: tries the daemon first, and otherwise runs the command in this process."""

import os
import sys

from worktreectl.connection import NO_ANSWER, OTHER_USER, Unreachable
from worktreectl.handover import DAEMON_IS_SILENT, PEER_IS_OTHER_USER, UNKNOWN_CLIENT, take_over
from worktreectl.relay import INTERRUPTED, relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

DISABLED = "unwanted"


def main() -> None:
    _reserve_closed_streams()
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Skip the interpreter's shutdown, which costs more than the request did. No output is buffered,
    # so none is lost.
    os._exit(status)


def _reserve_closed_streams() -> None:
    """Keep a socket or a file from taking the number of a closed stream, and getting its output.

    The stand-in is read-only, so a write still fails. A program that is exec'd does not inherit it.
    """
    try:
        while (fd := os.open(os.devnull, os.O_RDONLY)) <= 2:
            pass
        os.close(fd)
    except OSError:
        pass


def is_daemon_unwanted(argv: list[str], env: "Mapping[str, str]") -> bool:
    own_words = argv[: argv.index("--")] if "--" in argv else argv
    return "--no-daemon" in own_words or env.get("WORKTREED_NO_DAEMON", "") not in ("", "0")


def _relay(argv: list[str], inherited: int) -> int:
    if inherited >= 0:
        try:
            return relay(argv, inherited)
        except Unreachable as unreachable:
            if unreachable.reason != UNKNOWN_CLIENT:
                raise
    return relay(argv)


def _run(argv: list[str]) -> int:
    inherited = take_over()
    if is_daemon_unwanted(argv, os.environ):
        reason = DISABLED
    elif inherited == DAEMON_IS_SILENT:
        reason = NO_ANSWER
    elif inherited == PEER_IS_OTHER_USER:
        reason = OTHER_USER
    else:
        try:
            return _relay(argv, inherited)
        except Unreachable as unreachable:
            reason = unreachable.reason

    # This import is late because it takes many times as long as everything above.
    from worktreed.cli.local import run_locally

    return run_locally(argv, reason)
