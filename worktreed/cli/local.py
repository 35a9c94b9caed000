"""Is the entry point for a `worktreectl` command that no daemon has taken.

`worktreectl` is a small program, called the shim, that normally only relays its command line to the
daemon. When that fails, the shim imports this module into its own process.
"""

import gc

from worktreectl.connection import ABSENT

# These are the reasons for which the daemon declines a command.
LOCAL = "local"  # The command has to run in the caller's process.
STOPPING = "leaving"  # The daemon is stopping, so a new one may be started.
OTHER_BUILD = "other build"  # The daemon is of another installation, and systemd keeps it running.

# Imports make many objects and no garbage. At Python's default, the collector would spend a tenth
# of a short command's time on scanning them.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run_locally(argv: list[str], reason: str) -> int:
    """Run the command line and return its exit status. `reason` says why no daemon took it."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # This import is late so that it runs with the threshold above.
    from worktreed.cli.fallback import run_command_line

    return run_command_line(argv, reason, may_start_daemon=reason in (ABSENT, STOPPING))
