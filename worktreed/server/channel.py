"""A client's socket: bytes in, and whole messages out.

It stays registered with the event loop between reads. anyio's stream registers anew for each
read and yields before each write, which takes longer than a warm answer does.
"""

import asyncio
import contextlib
import select
import socket

import anyio

from worktreed.base.logs import log
from worktreed.server.limits import OverLimit, Share

_READ_BYTES = 1 << 16


class Channel:
    def __init__(self, client: socket.socket, share: Share) -> None:
        client.setblocking(False)
        self._socket = client
        self._share = share
        self._loop = asyncio.get_running_loop()
        self._received: asyncio.Future[bytes] | None = None
        self._is_reading = False
        self._unsent = bytearray()
        # Set when what is unsent has gone.
        self._sent: anyio.Event | None = None

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)

    def is_gone(self) -> bool:
        """Whether the client has closed its receiving half too."""
        hangup = select.poll()
        hangup.register(self._socket, 0)
        return bool(hangup.poll(0))

    def receive(self) -> "asyncio.Future[bytes]":
        """Empty at the end of the stream. One task reads at a time."""
        self._received = self._loop.create_future()
        if not self._is_reading:
            self._is_reading = True
            self._loop.add_reader(self._socket, self._read)
        return self._received

    def _read(self) -> None:
        if self._received is None or self._received.done():
            self._is_reading = False
            self._loop.remove_reader(self._socket)
            return
        try:
            self._received.set_result(self._socket.recv(_READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self._received.set_result(b"")

    def send(self, data: bytes, *, was_held: bool = False) -> None:
        """Never waits, so a client that does not read stalls no work. One that has gone is fine.

        `was_held` is for data that has counted towards the limit already, and is not refused.
        """
        if not self._unsent and not (data := data[self._write(data) :]):
            return
        try:
            (self._share.take_regardless if was_held else self._share.take)(len(data))
        except OverLimit as limit:
            log.warning("connection.dropped", cause=str(limit))
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            return
        self._unsent += data
        if self._sent is None:
            self._sent = anyio.Event()
            self._loop.add_writer(self._socket, self._write_unsent)

    async def catch_up(self, most_unsent: int) -> None:
        """Wait for a client that is this many bytes behind with its reading."""
        if self._sent and len(self._unsent) > most_unsent:
            await self._sent.wait()

    def _write_unsent(self) -> None:
        written = self._write(self._unsent)
        del self._unsent[:written]
        self._share.give_back(written)
        if self._sent and not self._unsent:
            self._loop.remove_writer(self._socket)
            self._sent.set()
            self._sent = None

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)
