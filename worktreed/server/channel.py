"""Reads and writes the bytes of one client's socket, without ever blocking the event loop.

The socket stays registered with the event loop between reads. anyio's stream is not used, because
it registers again for each read and yields before each write, which takes longer than answering
from the cache does.
"""

import asyncio
import contextlib
import socket

import anyio

from worktreed.base.logs import log
from worktreed.server.limits import LimitExceeded, MemoryQuota
from worktreed.system.peers import has_reader_gone, widen_send_buffer

_READ_BYTES = 1 << 16


class Channel:
    """A non-blocking socket, with a buffer for the output that the client has not yet read."""

    def __init__(self, client: socket.socket, quota: MemoryQuota) -> None:
        client.setblocking(False)
        widen_send_buffer(client)
        self._socket = client
        # The event loop is given the number, because each failed look-up of a socket formats it.
        self._fd = client.fileno()
        self._quota = quota
        self._loop = asyncio.get_running_loop()
        self._received: asyncio.Future[bytes] | None = None
        self._is_reading = False
        self._unsent = bytearray()
        # This event is set when the buffer of unsent bytes becomes empty.
        self._drained: anyio.Event | None = None

    def close(self) -> None:
        if self._is_reading:
            self._loop.remove_reader(self._fd)
        if self._drained:
            self._loop.remove_writer(self._fd)

    def is_disconnected(self) -> bool:
        """Return whether the client has closed both directions, and not only stopped sending."""
        return (fd := self._socket.fileno()) < 0 or has_reader_gone(fd)

    def receive(self) -> "asyncio.Future[bytes]":
        """Return a future for the next bytes, which are empty at the end of the stream.

        Only one task may read at a time.
        """
        is_first, self._received = self._received is None, self._loop.create_future()
        # A command's request is usually there by the time that its connection is accepted. Later
        # reads go through the event loop, so that a client that never pauses delays no other.
        if is_first:
            self._read()
        if not (self._is_reading or self._received.done()):
            self._is_reading = True
            self._loop.add_reader(self._fd, self._read)
        return self._received

    def _read(self) -> None:
        if self._received is None or self._received.done():
            self._is_reading = False
            self._loop.remove_reader(self._fd)
            return
        try:
            self._received.set_result(self._socket.recv(_READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self._received.set_result(b"")

    def send(self, data: bytes, *, already_counted: bool = False) -> None:
        """Write the data, and buffer whatever the socket cannot take yet.

        This never waits, so a client that does not read stalls no work. Data for a client that has
        disconnected is discarded. If buffering would exceed the memory limit, the connection is
        dropped.

        Pass `already_counted` for data that was counted against that limit while it was collected,
        as the replies to a batch are. Such data is buffered even if it exceeds the limit.
        """
        if not self._unsent and not (data := data[self._write(data) :]):
            return
        try:
            (self._quota.force_reserve if already_counted else self._quota.reserve)(len(data))
        except LimitExceeded as limit:
            log.warning("connection.dropped", cause=str(limit))
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            return
        self._unsent += data
        if self._drained is None:
            self._drained = anyio.Event()
            self._loop.add_writer(self._fd, self._write_unsent)

    async def drain(self, max_unsent_bytes: int) -> None:
        """If more than this many bytes are unsent, wait until all of them have been sent."""
        if self._drained and len(self._unsent) > max_unsent_bytes:
            await self._drained.wait()

    def _write_unsent(self) -> None:
        written = self._write(self._unsent)
        del self._unsent[:written]
        self._quota.release(written)
        if self._drained and not self._unsent:
            self._loop.remove_writer(self._fd)
            self._drained.set()
            self._drained = None

    def _write(self, data: bytes | bytearray) -> int:
        """Return the number of bytes written. After an error, they all count as written."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)
