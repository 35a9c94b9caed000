"""One connection to the daemon, speaking newline-delimited JSON-RPC."""

import os

from worktreectl.address import peer, socket_path
from worktreectl.quick_imports import decode_json, encode_json_string, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A working daemon says `cli.alive` twice a second, so this much silence means that it hangs.
PATIENCE_S = 2.0

ABSENT = "absent"  # nothing listens
FORBIDDEN = "forbidden"  # a sandbox denies us the socket
FOREIGN = "foreign"  # another user listens
SILENT = "silent"  # it hung or died before it answered


class Unreachable(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason


def encode(value: object) -> str:
    if isinstance(value, str):
        return encode_json_string(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{encode(k)}:{encode(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(encode, value)) + "]"
    return "null" if value is None else str(value).lower()


class Link:
    def __init__(self) -> None:
        self._received = bytearray()
        try:
            self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            self.socket.settimeout(PATIENCE_S)
            self.socket.connect(socket_path())
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise Unreachable(ABSENT) from None
        except (TimeoutError, BlockingIOError):
            raise Unreachable(SILENT) from None
        except OSError:
            raise Unreachable(FORBIDDEN) from None
        # Checked before anything is sent: a request carries the caller's whole environment.
        self.pid, uid = peer(self.socket)
        if uid != os.geteuid():
            self.socket.close()
            raise Unreachable(FOREIGN)

    def send(self, **message: object) -> None:
        try:
            self.socket.sendall(encode({"jsonrpc": "2.0", **message}).encode() + b"\n")
        except PermissionError:
            raise Unreachable(FORBIDDEN) from None
        except OSError:
            raise Unreachable(SILENT) from None

    def receive(self) -> "dict[str, Any]":
        end = self._received.find(b"\n")
        while end < 0:
            try:
                chunk = self.socket.recv(1 << 16)
            except OSError:
                chunk = b""
            if not chunk:
                raise Unreachable(SILENT)
            self._received += chunk
            end = self._received.find(b"\n", -len(chunk))
        line = self._received[:end].decode()
        del self._received[: end + 1]
        message: dict[str, Any] = decode_json(line)
        return message
