"""What the daemon's socket needs: a safe directory, and permission to send."""

import os
import socket
import stat

from worktreed.base.errors import operational


def can_send_on_sockets() -> bool:
    """A daemon inherits its starter's sandbox. In one that denies this, it could never reply."""
    try:
        one, other = socket.socketpair()
        with one, other:
            one.send(b"\0")
    except PermissionError:
        return False
    return True


def prepare_socket_dir(socket_path: str) -> None:
    """Make it, and refuse one in which another user could swap the socket for their own."""
    directory = os.path.dirname(socket_path)
    os.makedirs(directory, 0o700, exist_ok=True)
    seen, uid = os.stat(directory), os.geteuid()
    # A directory that the user chose, such as /tmp, is not ours to lock down.
    ours = os.path.basename(directory) in ("worktreed", f"worktreed-{uid}")
    owners = {seen.st_uid, os.lstat(directory).st_uid}
    if not owners <= ({uid} if ours else {uid, 0}):
        cause = "belongs to another user"
    elif ours:
        return os.chmod(directory, 0o700)
    elif seen.st_mode & stat.S_IWOTH and not seen.st_mode & stat.S_ISVTX:
        cause = "can be written by anyone"
    else:
        return None
    raise operational(
        f"the socket's directory {directory} {cause}", "set WORKTREED_SOCKET to a private path"
    )
