"""Connects to the daemon, and exchanges JSON-RPC messages with it, one message a line."""

import os

from worktreectl.address import socket_path
from worktreectl.quick_imports import decode_json, encode_json_string, socket
from worktreectl.system import peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A working daemon sends `cli.alive` twice a second, so this much silence means that it hangs.
TIMEOUT_S = 2.0

# These are the reasons for which the daemon can be unreachable.
ABSENT = "absent"  # Nothing listens on the socket.
FORBIDDEN = "forbidden"  # A sandbox denies this process the socket.
OTHER_USER = "foreign"  # Another user listens on the socket.
NO_ANSWER = "silent"  # The daemon hung or died before it answered.


class Unreachable(Exception):
    """Raised when the daemon did not take the request.

    `reason` is one of the constants above, or the daemon's own reason for declining a command.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason


def encode(value: object) -> str:
    """Return the value as JSON text, without the cost of importing `json`."""
    if isinstance(value, str):
        return encode_json_string(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{encode(k)}:{encode(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(encode, value)) + "]"
    return "null" if value is None else str(value).lower()


class Connection:
    """A connection to a daemon of the same user. Any failure raises `Unreachable`."""

    def __init__(self, inherited: int | None = None) -> None:
        self._received = bytearray()
        try:
            self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, inherited)
            self.socket.settimeout(TIMEOUT_S)
            if inherited is None:
                self.socket.connect(socket_path())
            else:
                os.set_inheritable(inherited, False)
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise Unreachable(ABSENT) from None
        except (TimeoutError, BlockingIOError):
            raise Unreachable(NO_ANSWER) from None
        except OSError:
            raise Unreachable(FORBIDDEN) from None
        # Check the peer before anything is sent, because a request carries the caller's whole
        # environment.
        self.pid, uid = peer(self.socket)
        if uid != os.geteuid():
            self.socket.close()
            raise Unreachable(OTHER_USER)

    def send(self, **message: object) -> None:
        try:
            self.socket.sendall(encode({"jsonrpc": "2.0", **message}).encode() + b"\n")
        except PermissionError:
            raise Unreachable(FORBIDDEN) from None
        except OSError:
            raise Unreachable(NO_ANSWER) from None

    def receive(self) -> "dict[str, Any]":
        end = self._received.find(b"\n")
        while end < 0:
            try:
                chunk = self.socket.recv(1 << 16)
            except OSError:
                chunk = b""
            if not chunk:
                raise Unreachable(NO_ANSWER)
            self._received += chunk
            end = self._received.find(b"\n", -len(chunk))
        line = self._received[:end].decode()
        del self._received[: end + 1]
        message: dict[str, Any] = decode_json(line)
        return message
