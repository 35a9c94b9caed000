"""What systemd hands a service, and what it wants to hear back."""

import contextlib
import os
import socket

_FIRST_FD = 3


class ServiceManager:
    """Takes its variables out of the environment, so that no child acts on them."""

    def __init__(self) -> None:
        pid, count = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS"))
        os.environ.pop("LISTEN_FDNAMES", None)
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.socket: socket.socket | None = None
        if pid == str(os.getpid()) and count not in ("", "0"):
            self.socket = socket.socket(fileno=_FIRST_FD)
            self.socket.set_inheritable(False)

    def tell(self, state: str) -> None:
        if address := self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out,
            ):
                out.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
