"""Finds the path of the daemon's socket.

The shim and the daemon both use this module, so that they agree on the path.
"""

import os

from worktreectl.system import MAX_SOCKET_PATH_BYTES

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
    return len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES
