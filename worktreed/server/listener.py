"""Owns the socket's path: one daemon at a time, and for this user alone."""

import contextlib
import os
import socket
import stat

from worktreed.base.errors import operational
from worktreed.base.locks import try_lock
from worktreed.base.socket_dir import prepare_socket_dir

_BACKLOG = 1024


class Listener:
    def __init__(self, path: str) -> None:
        self.path = path
        prepare_socket_dir(path)
        self._lock = try_lock(path + ".lock")
        if self._lock is None:
            raise operational(
                f"a daemon is already running on {path}", "`worktreectl daemon stop` stops it"
            )
        os.ftruncate(self._lock, 0)
        # Only a courtesy to people, so a full disk need not keep the daemon from starting.
        with contextlib.suppress(OSError):
            os.write(self._lock, b"%d\n" % os.getpid())
        self._clear_dead_socket()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        umask = os.umask(0o177)
        try:
            self.socket.bind(path)
        finally:
            os.umask(umask)
        self.socket.listen(_BACKLOG)
        self.socket.setblocking(False)
        self._bound = os.lstat(path)

    def _clear_dead_socket(self) -> None:
        """We hold the lock, so whatever daemon made it has died."""
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(self.path)
            if not stat.S_ISSOCK(found.st_mode) or found.st_uid != os.geteuid():
                raise operational(
                    f"{self.path} exists, and is not a socket of yours",
                    "move it, or set WORKTREED_SOCKET to another path",
                )
            os.unlink(self.path)

    def is_reachable(self) -> bool:
        try:
            return os.path.samestat(self._bound, os.lstat(self.path))
        except OSError:
            return False

    def close(self) -> None:
        """Let a successor take the path, while we finish what we have begun."""
        if self._lock is None:
            return
        if self.is_reachable():
            with contextlib.suppress(OSError):
                os.unlink(self.path)
        os.close(self._lock)
        self._lock = None
