"""Finds the TCP sockets that are listening, and the processes that hold them.

On Linux the kernel's sock_diag interface lists the listeners alone, in microseconds. /proc/net/tcp
is only the fallback, because reading it walks the kernel's whole table of connections, which takes
milliseconds. Other systems are asked through psutil. Every function here does blocking I/O.
"""

import contextlib
import functools
import os
import socket
import struct
import time
from collections.abc import Collection, Hashable, Iterator

import psutil

from worktreed.base.caches import cached_while_busy
from worktreed.system.platform import IS_PORTABLE
from worktreed.system.portable_processes import psutil_errors

# These constants and layouts are from the kernel's netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP = 4, 20, 0x301
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI48x")
_PORT_OFFSET, _INODE_OFFSET = _HEADER.size + 4, _HEADER.size + 68
_MAX_REPLY_BYTES = 32_768
# Without sock_diag, `listening_sockets` takes a new reading only this often.
_SLOW_READING_EVERY_S = 5


def listening_sockets() -> Hashable:
    """Return a value that changes when a listener comes or goes. It is cheap enough to poll.

    On a Linux without sock_diag, the value can be five seconds old. On other systems it differs on
    every call, because asking each process on the machine costs more than asking the few that the
    caller cares about.
    """
    if IS_PORTABLE:
        return object()
    with contextlib.suppress(OSError):
        return frozenset(_ask_sock_diag())
    return _slow_reading(time.monotonic() // _SLOW_READING_EVERY_S)


@functools.lru_cache(1)
def _slow_reading(_period: float) -> Hashable:
    return frozenset(_read_proc_net())


def ports_by_pid(pids: Collection[int]) -> dict[int, set[int]]:
    """Return the ports on which each of these processes listens, leaving out those with none."""
    if IS_PORTABLE:
        return {pid: ports for pid in pids if (ports := _ask_psutil(pid))}
    if not pids:
        return {}
    try:
        listeners = dict(_ask_sock_diag())
    except OSError:
        listeners = dict(_read_proc_net())
    if not listeners:
        return {}
    known = _known_sockets.including(listeners.keys())
    found: dict[int, set[int]] = {}
    for pid in pids:
        for link, name in _descriptors_of(pid, known):
            # The process may have closed its descriptor, while another process keeps the socket.
            if name in listeners and _target_of(link) == name:
                found.setdefault(pid, set()).add(listeners[name])
    return found


class _KnownSockets:
    """A set of listeners that is replaced only when a new listener appears.

    It is the key under which each process's descriptors are cached.
    """

    def __init__(self) -> None:
        self._names: frozenset[str] = frozenset()

    def including(self, names: Collection[str]) -> frozenset[str]:
        if not (known := self._names).issuperset(names):
            known = self._names = frozenset(names)
        return known


_known_sockets = _KnownSockets()


@cached_while_busy
def _descriptors_of(pid: int, sockets: frozenset[str]) -> tuple[tuple[str, str], ...]:
    """Return the path in /proc of each descriptor that is one of `sockets`, with that socket."""
    try:
        links = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return ()
    return tuple((link, name) for link in links if (name := _target_of(link)) in sockets)


def _target_of(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _ask_sock_diag() -> Iterator[tuple[str, int]]:
    """Yield each listener's name, as a descriptor's link in /proc gives it, and its port."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        for family in (socket.AF_INET, socket.AF_INET6):
            request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN)
            size = _HEADER.size + len(request)
            kernel.send(_HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP, 0, 0) + request)
            for message in _replies(kernel):
                (inode,) = struct.unpack_from("=I", message, _INODE_OFFSET)
                (port,) = struct.unpack_from("!H", message, _PORT_OFFSET)
                yield f"socket:[{inode}]", port


def _replies(kernel: socket.socket) -> Iterator[bytes]:
    """Yield the messages of one dump. Raise OSError if the kernel cannot make that dump."""
    while data := kernel.recv(_MAX_REPLY_BYTES):
        start = 0
        while start < len(data):
            size, kind, *_ = _HEADER.unpack_from(data, start)
            if kind in (_NLMSG_ERROR, _NLMSG_DONE):
                (status,) = struct.unpack_from("=i", data, start + _HEADER.size)
                if status < 0:
                    raise OSError(-status, os.strerror(-status))
                return
            yield data[start : start + size]
            # Each message is padded to a multiple of four bytes.
            start += (size + 3) & ~3


def _read_proc_net() -> Iterator[tuple[str, int]]:
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table, encoding="ascii") as lines:
            for _slot, address, _remote, state, *rest in map(str.split, lines):
                if state == f"{_TCP_LISTEN:02X}":
                    yield f"socket:[{rest[5]}]", int(address.rpartition(":")[2], 16)


def _ask_psutil(pid: int) -> set[int]:
    # Each process is asked by itself, because macOS gives the machine's whole list only to root.
    try:
        connections = psutil.Process(pid).net_connections("tcp")
    except psutil_errors():
        return set()
    return {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}
