"""Creates the daemon's listening socket, or adopts the one that systemd or its starter passed.

A lock file beside the socket ensures that only one daemon uses the path at a time. The socket's
permissions let only this user connect.
"""

import contextlib
import errno
import os
import socket
import stat
from collections.abc import Sequence

from worktreed.base.errors import operational_failure
from worktreed.base.locks import try_lock
from worktreed.base.logs import log
from worktreed.base.socket_dir import prepare_socket_dir

_BACKLOG = 1024


def _is_listened_on(path: str) -> bool:
    """Return whether some process is listening on the socket.

    The lock alone cannot tell, because systemd and a daemon that it started take no lock.
    """
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) in (0, errno.EAGAIN)


def _write_own_pid(lock_fd: int) -> None:
    os.ftruncate(lock_fd, 0)
    # The pid is only there for information, so a full disk need not stop the daemon's start.
    with contextlib.suppress(OSError):
        os.pwrite(lock_fd, b"%d\n" % os.getpid(), 0)


class Listener:
    """The listening socket, and the lock on its path."""

    def __init__(
        self, path: str, inherited: socket.socket | None = None, handed_over: Sequence[int] = ()
    ) -> None:
        """Bind a socket at `path`, unless systemd passed one as `inherited`.

        An inherited socket still belongs to systemd. It is never unlinked, and outlives the daemon.
        `handed_over` has the `descriptors` of the starter's Listener, which become this one's own.
        """
        self.is_inherited = inherited is not None
        self._lock: int | None = None
        if handed_over:
            self._adopt(path, *handed_over)
        elif inherited is None:
            self._bind(path)
        elif (inherited.family, inherited.type) != (socket.AF_UNIX, socket.SOCK_STREAM):
            raise operational_failure(
                "the socket that systemd passed is not a Unix stream socket",
                "set ListenStream= to a path in the socket unit",
            )
        else:
            self.socket, self.path = inherited, os.fsdecode(inherited.getsockname())
        self.socket.setblocking(False)

    def _bind(self, path: str) -> None:
        self.path = path
        prepare_socket_dir(path)
        self._lock = try_lock(path + ".lock")
        if self._lock is None or _is_listened_on(path):
            raise operational_failure(
                f"a daemon is already running on {path}", "`worktreectl daemon stop` stops it"
            )
        last_pid = os.pread(self._lock, 20, 0).strip()
        _write_own_pid(self._lock)
        self._clear_dead_socket(int(last_pid) if last_pid.isdigit() else None)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        umask = os.umask(0o177)
        try:
            self.socket.bind(path)
        finally:
            os.umask(umask)
        self.socket.listen(_BACKLOG)
        self._bound = os.lstat(path)

    def _adopt(self, path: str, socket_fd: int, lock_fd: int) -> None:
        self.path, self.socket, self._lock = path, socket.socket(fileno=socket_fd), lock_fd
        for fd in (socket_fd, lock_fd):
            os.set_inheritable(fd, False)
        _write_own_pid(lock_fd)
        # The kernel tells each client which process last called `listen`.
        self.socket.listen(_BACKLOG)
        self._bound = os.lstat(path)

    @property
    def descriptors(self) -> tuple[int, int]:
        assert self._lock is not None
        return self.socket.fileno(), self._lock

    def let_go(self) -> None:
        """Close this process's descriptors, and leave the socket to its other process."""
        os.close(self.descriptors[1])
        self.socket.close()

    def _clear_dead_socket(self, last_pid: int | None) -> None:
        """Delete a leftover socket. This process holds the lock, so the socket's daemon is dead."""
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(self.path)
            if not stat.S_ISSOCK(found.st_mode) or found.st_uid != os.geteuid():
                raise operational_failure(
                    f"{self.path} exists, and is not a socket of yours",
                    "move it, or set WORKTREED_SOCKET to another path",
                )
            # A daemon that is killed outright cannot log its own end, so its successor does.
            log.warning("daemon.died", pid=last_pid)
            os.unlink(self.path)

    def is_reachable(self) -> bool:
        """Return whether the path still leads to this socket. An inherited one is not checked."""
        try:
            return self.is_inherited or os.path.samestat(self._bound, os.lstat(self.path))
        except OSError:
            return False

    def close(self) -> None:
        """Free the path for a new daemon, while this one finishes the work that it has begun."""
        if self._lock is None:
            return
        if self.is_reachable():
            with contextlib.suppress(OSError):
                os.unlink(self.path)
        os.close(self._lock)
        self._lock = None
