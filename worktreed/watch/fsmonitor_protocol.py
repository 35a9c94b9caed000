"""Asks git's fsmonitor daemon, the *monitor*, which paths of a worktree have changed.

The client sends its last token, as one pkt-line and a flush. The monitor creates a cookie file in
the git directory, and waits for that file's event. It then replies with a new token and the paths
that have changed since the old one. The protocol is internal to git, so any reply that differs
from this description is refused.
"""

import errno
import os
import re
import socket
from dataclasses import dataclass

import anyio

from worktreed.base.deleting import OWN_PREFIX, delete_own_file
from worktreed.base.errors import describe

SOCKET_NAME = "fsmonitor--daemon.ipc"
# No monitor has issued this token, so every monitor answers it with "anything may have changed".
FIRST_TOKEN = "builtin:worktreed:0"

_TOKEN = re.compile(r"(builtin:[!-9;-~]{1,200}):\d{1,20}", re.ASCII)
_PACKET_LENGTH = re.compile(rb"[0-9a-f]{4}")
_FLUSH = b"0000"
_EVERYTHING = "/"
# No path in a reply has a component that is empty, `.` or `..`.
_BAD_COMPONENTS = [f"{a}{name}{b}" for name in (".", "..") for a in "\0/" for b in "\0/"]
_BAD_COMPONENTS += ["\0\0", "\0/", "//"]
# Reading a longer reply would hold up the daemon for as long as a full status takes.
_MAX_REPLY_BYTES = 8 << 20
# A socket's address holds 104 bytes on macOS and 108 on Linux, with the final NUL.
_MAX_ADDRESS_BYTES = 103


class MonitorError(Exception):
    """Raised when the monitor gives no usable answer. Its text says why."""


class NoMonitor(MonitorError):
    """Raised when nothing is listening on the worktree's socket."""


@dataclass(frozen=True, slots=True)
class Reply:
    """The token for the next question, and the changed paths, or None if any may have changed.

    Paths are relative to the worktree's root. That of a directory may end in a slash.
    """

    token: str
    paths: set[str] | None


async def ask_monitor(git_dir: str, token: str, timeout_s: float) -> Reply:
    """Return what has changed since the monitor issued `token`, or raise MonitorError."""
    try:
        with anyio.fail_after(timeout_s), connect_to_monitor(git_dir) as connection:
            connection.sendall(b"%04x%s%s" % (len(token) + 4, token.encode(), _FLUSH))
            return _parse(await _receive(connection), token)
    except TimeoutError:
        raise MonitorError(f"git's fsmonitor did not answer in {timeout_s:g} s") from None
    except OSError as error:
        raise MonitorError(f"cannot talk to git's fsmonitor: {describe(error)}") from None


def connect_to_monitor(git_dir: str) -> socket.socket:
    """Return a connection that never blocks, or raise NoMonitor or OSError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        _connect(connection, f"{git_dir}/{SOCKET_NAME}")
    except OSError as error:
        connection.close()
        if error.errno in (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTSOCK):
            raise NoMonitor("git's fsmonitor is not running") from None
        raise
    return connection


def _connect(connection: socket.socket, path: str) -> None:
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        connection.connect(path)
        return
    # git reaches such a socket by changing its directory, which a process with threads cannot do.
    # A link with a short path leads there too.
    temporary = os.path.join("/", os.environ.get("TMPDIR") or "/tmp")
    link = f"{temporary.rstrip('/')}/{OWN_PREFIX}{os.urandom(12).hex()}"
    try:
        if len(os.fsencode(link)) > _MAX_ADDRESS_BYTES:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        os.symlink(path, link)
    except OSError as error:
        raise MonitorError(
            f"the path of git's fsmonitor is too long for a socket, and no link to it can be made "
            f"in {temporary}: {error.strerror}"
        ) from None
    try:
        connection.connect(link)
    finally:
        delete_own_file(link)


async def _receive(connection: socket.socket) -> bytes:
    """Return the contents of the pkt-lines that come before the flush."""
    pending, content = b"", bytearray()
    while True:
        await anyio.wait_readable(connection)
        try:
            received = connection.recv(1 << 18)
        except BlockingIOError:
            continue
        if not received:
            raise MonitorError("git's fsmonitor ended its reply too early")
        pending, at = pending + received, 0
        while len(header := pending[at : at + 4]) == 4:
            if header == _FLUSH:
                return bytes(content)
            if not _PACKET_LENGTH.fullmatch(header) or (length := int(header, 16)) < 4:
                raise _garbled()
            if at + length > len(pending):
                break
            content += pending[at + 4 : at + length]
            at += length
        pending = pending[at:]
        if len(content) > _MAX_REPLY_BYTES:
            raise MonitorError("git's fsmonitor reported too many changes to follow")


def _parse(content: bytes, sent_token: str) -> Reply:
    text = os.fsdecode(content)
    token, *paths = text.removesuffix("\0").split("\0")
    if not (text.endswith("\0") and (parts := _TOKEN.fullmatch(token))):
        raise _garbled()
    # The token's first part changes when the monitor restarts or loses events.
    if _EVERYTHING in paths or parts[1] != sent_token.rpartition(":")[0]:
        return Reply(token, None)
    if paths and any(bad in text for bad in _BAD_COMPONENTS):
        raise _garbled()
    return Reply(token, set(paths))


def _garbled() -> MonitorError:
    return MonitorError("git's fsmonitor gave a reply that worktreed does not understand")
