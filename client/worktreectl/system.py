"""Holds everything in the shim that differs between Linux and macOS. The daemon uses it too."""

import os
import sys

from worktreectl.quick_imports import socket

_IS_LINUX = sys.platform == "linux"
# This is the rule of worktreed/system/platform.py, which the shim cannot afford to import.
_IS_PORTABLE = not _IS_LINUX or os.environ.get("WORKTREED_SYSTEM") == "portable"

# sun_path holds 108 bytes on Linux and 104 on macOS, the final NUL included.
MAX_SOCKET_PATH_BYTES = 107 if _IS_LINUX else 103

# These are from the sys/un.h and sys/ucred.h of macOS.
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID, _XUCRED_BYTES = 0, 1, 2, 76


def peer(connection: socket.socket) -> tuple[int, int]:
    """Return the pid and uid of the process at the other end, as the kernel reports them.

    The pid is 0 when that process is outside our pid namespace, or on macOS when it has closed the
    connection already.
    """
    if _IS_PORTABLE:
        try:
            return _peer_by_local_options(connection)
        except OSError:
            # Linux has no such options, unless a test supplies them.
            if not _IS_LINUX:
                raise
    ucred = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return _number(ucred[:4]), _number(ucred[4:8])


def _peer_by_local_options(connection: socket.socket) -> tuple[int, int]:
    # The kernel keeps the user after the peer has closed, but not the pid.
    xucred = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
    if len(xucred) < 8:
        raise OSError("the socket does not give the credentials of its peer")
    uid = _number(xucred[4:8])
    try:
        return _number(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID, 4)), uid
    except OSError:
        return 0, uid


def _number(field: bytes) -> int:
    return int.from_bytes(field, sys.byteorder)
