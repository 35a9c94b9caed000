"""Takes over from the native client, which execs this program for anything but a plain query.

native/handover.c is the other half. The native client never confirms a change, and leaves the
message that it did not understand on the socket. If it has read stdin, it puts that back.
"""

import os
import sys

# These stand in place of the socket's file descriptor when there is no open connection.
NOT_CONNECTED, DAEMON_IS_SILENT, PEER_IS_OTHER_USER = -1, -2, -3
# The daemon gives this reason for declining a native client that it cannot tell to be of its own
# installation. The Python client then asks again, with a build that the daemon can compare.
UNKNOWN_CLIENT = "unknown client"


def take_over() -> int:
    """Return the inherited socket's file descriptor, or one of the three constants above."""
    # The variable is removed, so that no program that this one starts inherits it.
    state, _, program = os.environ.pop("WORKTREED_HANDOVER", "").partition(":")
    if program:
        # `install` writes this path into hooks, which must run the native client.
        sys.argv[0] = program
    try:
        return int(state)
    except ValueError:
        return NOT_CONNECTED
