"""Checks what the daemon's socket needs: a safe directory, and permission to send."""

import os
import socket
import stat

from worktreed.base.errors import operational_failure


def can_send_on_sockets() -> bool:
    """Return whether this process may send on a socket.

    A daemon inherits the sandbox of the process that starts it. In a sandbox that denies sending,
    the daemon could never reply.
    """
    try:
        sender, receiver = socket.socketpair()
        with sender, receiver:
            sender.send(b"\0")
    except PermissionError:
        return False
    return True


def prepare_socket_dir(socket_path: str) -> None:
    """Create the socket's directory. Refuse one in which another user could replace the socket."""
    directory = os.path.dirname(socket_path)
    os.makedirs(directory, 0o700, exist_ok=True)
    info, uid = os.stat(directory), os.geteuid()
    # Only our own directory is made private. One that the user chose, such as /tmp, keeps its mode.
    is_ours = os.path.basename(directory) in ("worktreed", f"worktreed-{uid}")
    owners = {info.st_uid, os.lstat(directory).st_uid}
    if not owners <= ({uid} if is_ours else {uid, 0}):
        cause = "belongs to another user"
    elif is_ours:
        return os.chmod(directory, 0o700)
    elif info.st_mode & stat.S_IWOTH and not info.st_mode & stat.S_ISVTX:
        cause = "can be written by anyone"
    else:
        return None
    raise operational_failure(
        f"the socket's directory {directory} {cause}",
        "set WORKTREED_SOCKET to a path in a directory that only you can write to",
    )
