"""Finds the path of the daemon's socket, and the process at the other end of a connection.

The shim and the daemon both use this module, so that they agree on the path.
"""

import os
import sys

from worktreectl.quick_imports import socket

# sun_path holds 108 bytes on Linux and 104 on macOS, the final NUL included.
_MAX_PATH_BYTES = 107 if sys.platform == "linux" else 103
_HASH_MODULUS = (1 << 64) - 59


def socket_path() -> str:
    """Return the socket's path.

    A path that is too long for a socket is replaced by a short one, named after its hash.
    """
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    temporary = _private_directory(os.environ.get("TMPDIR") or "/tmp")
    default = f"{runtime}/worktreed/socket" if runtime else f"{temporary}/socket"
    path = os.path.abspath(os.environ.get("WORKTREED_SOCKET") or default)
    if _fits(path):
        return path
    name = f"{int.from_bytes(os.fsencode(path)) % _HASH_MODULUS:x}"
    short = os.path.abspath(f"{temporary}/{name}")
    return short if _fits(short) else f"{_private_directory('/tmp')}/{name}"


def _private_directory(parent: str) -> str:
    return f"{parent}/worktreed-{os.geteuid()}"


def _fits(path: str) -> bool:
    return len(os.fsencode(path)) <= _MAX_PATH_BYTES


def peer(connection: socket.socket) -> tuple[int, int]:
    """Return the pid and uid of the process at the other end, as the kernel reports them.

    The pid is 0 when that process is outside our pid namespace.
    """
    if sys.platform == "linux":
        ucred = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid = ucred[:4], ucred[4:8]
    else:
        sol_local, local_peercred, local_peerpid, xucred_bytes = 0, 1, 2, 76
        pid = connection.getsockopt(sol_local, local_peerpid, 4)
        uid = connection.getsockopt(sol_local, local_peercred, xucred_bytes)[4:8]
    return int.from_bytes(pid, sys.byteorder), int.from_bytes(uid, sys.byteorder)
