"""Starts `worktreectl`: tries the daemon first, and otherwise runs the command in this process."""

import os
import sys

from worktreectl.connection import Unreachable
from worktreectl.relay import INTERRUPTED, relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

DISABLED = "unwanted"


def main() -> None:
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Skip the interpreter's shutdown, which costs more than the request did. No output is buffered,
    # so none is lost.
    os._exit(status)


def is_daemon_unwanted(argv: list[str], env: "Mapping[str, str]") -> bool:
    own_words = argv[: argv.index("--")] if "--" in argv else argv
    return "--no-daemon" in own_words or env.get("WORKTREED_NO_DAEMON", "") not in ("", "0")


def _run(argv: list[str]) -> int:
    if is_daemon_unwanted(argv, os.environ):
        reason = DISABLED
    else:
        try:
            return relay(argv)
        except Unreachable as unreachable:
            reason = unreachable.reason

    # This import is late because it takes many times as long as everything above.
    from worktreed.cli.local import run_locally

    return run_locally(argv, reason)
