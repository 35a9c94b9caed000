"""Implements the daemon's side of systemd's socket activation and readiness notifications.

With socket activation, systemd listens on the socket and passes it to the daemon that it starts.
Without systemd, nothing here has any effect.
"""

import contextlib
import os
import socket

# systemd passes sockets as consecutive file descriptors, starting with this one.
_FIRST_FD = 3


class ServiceManager:
    """Holds the socket that systemd passed, if any, and reports the daemon's state to systemd.

    The constructor removes systemd's variables from the environment, so that no child process acts
    on them.
    """

    def __init__(self) -> None:
        pid, count = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS"))
        os.environ.pop("LISTEN_FDNAMES", None)
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.socket: socket.socket | None = None
        if pid == str(os.getpid()) and count not in ("", "0"):
            self.socket = socket.socket(fileno=_FIRST_FD)
            self.socket.set_inheritable(False)

    def notify(self, state: str) -> None:
        """Send systemd a state such as `READY=1`, if it asked for notifications."""
        if address := self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out,
            ):
                out.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
