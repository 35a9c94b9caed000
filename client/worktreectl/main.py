"""The entry point of `worktreectl`."""

import os
import sys

from worktreectl.link import Unreachable
from worktreectl.relay import INTERRUPTED, relay

UNWANTED = "unwanted"


def main() -> None:
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Nothing is buffered, and the interpreter's own shutdown costs more than the request did.
    os._exit(status)


def _run(argv: list[str]) -> int:
    own_words = argv[: argv.index("--")] if "--" in argv else argv
    if "--no-daemon" in own_words or os.environ.get("WORKTREED_NO_DAEMON", "") not in ("", "0"):
        reason = UNWANTED
    else:
        try:
            return relay(argv)
        except Unreachable as unreachable:
            reason = unreachable.reason

    # Imported late: it takes many times as long as everything above.
    from worktreed.cli.local import run_locally

    return run_locally(argv, reason)
