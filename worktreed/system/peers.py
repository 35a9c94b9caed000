"""Tells who is at the other end of a socket or a pipe, and whether they are still there."""

import contextlib
import select
import socket

# The shim needs this function too, and may not import this package.
from worktreectl.system import peer as peer
from worktreed.system.platform import IS_PORTABLE

# This is about what Linux gives a socket by default.
_SEND_BUFFER_BYTES = 208 << 10


def has_reader_gone(fd: int) -> bool:
    """Return whether nobody can read what is written to this socket or pipe any more.

    A peer that has only stopped sending is still there.
    """
    # The mask must be for writing. macOS reports nothing for an empty mask, and with a mask for
    # reading it reports a hang-up as soon as the peer stops sending.
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    return any(events & (select.POLLHUP | select.POLLERR) for _, events in poller.poll(0))


def widen_send_buffer(connection: socket.socket) -> None:
    """Let a long reply be written at once, which the native client needs in order to print it.

    macOS gives a Unix socket only 8 KiB.
    """
    if IS_PORTABLE:
        # macOS refuses the option once the peer has closed.
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
