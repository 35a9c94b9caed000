"""Splits a connection's byte stream into messages.

A client sends either one message per line, or each message after a Content-Length header as in the
Language Server Protocol. Its first bytes show which, and replies use the same framing.
"""

import re
from collections.abc import Iterator

from worktreed.server.limits import MAX_MESSAGE_BYTES, LimitExceeded

_MAX_HEADER_BYTES = 8192
_HEADER_START = re.compile(rb"[A-Za-z][A-Za-z0-9-]*(:?)")
_HEADER_END = re.compile(rb"\r?\n\r?\n")
_BLANK_LINES = re.compile(rb"\s*\n")
_LENGTH = re.compile(
    rb"^content-length:[ \t]*([0-9]{1,12})[ \t]*\r?$", re.IGNORECASE | re.MULTILINE
)


class FramingError(Exception):
    """Raised when the next message cannot be found, so the connection has to end."""


class Framer:
    """Buffers one connection's input, and yields each message once it is complete."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        # This is None until the first bytes have shown which framing the client uses.
        self._uses_headers: bool | None = None
        # This many bytes at the start of the buffer are known to contain no newline.
        self._searched_bytes = 0

    def __len__(self) -> int:
        """Return the number of buffered bytes, which belong to an unfinished message."""
        return len(self._buffer)

    def discard(self) -> None:
        self._buffer = bytearray()

    def frame_for(self, size: int) -> tuple[bytes, bytes]:
        """Return the bytes that go before and after an outgoing message of this size."""
        return (b"Content-Length: %d\r\n\r\n" % size, b"") if self._uses_headers else (b"", b"\n")

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Add the data to the buffer, and yield the messages that are now complete."""
        self._buffer += data
        if self._uses_headers is None:
            self._buffer = self._buffer.lstrip()
            start = _HEADER_START.match(self._buffer)
            # A name and a colon must be a header, because no JSON text begins that way.
            undecided = start and not start[1] and start.end() == len(self._buffer)
            if not self._buffer or (undecided and len(self._buffer) < _MAX_HEADER_BYTES):
                return
            self._uses_headers = bool(start and start[1])
        next_message = self._next_body if self._uses_headers else self._next_line
        while self._buffer and (message := next_message()) is not None:
            if self._uses_headers or message.strip():
                yield message
            elif blank_lines := _BLANK_LINES.match(self._buffer):
                del self._buffer[: blank_lines.end()]

    def finish(self) -> Iterator[bytes]:
        """Handle the end of the stream, yielding a last line that has no newline."""
        if self._buffer.strip():
            if self._uses_headers:
                raise FramingError("the stream ended inside a message")
            yield bytes(self._buffer)

    def _take(self, start: int, end: int, consumed: int) -> bytes:
        message = bytes(self._buffer[start:end])
        del self._buffer[:consumed]
        return message

    def _next_line(self) -> bytes | None:
        end = self._buffer.find(b"\n", self._searched_bytes)
        _check_size(len(self._buffer) if end < 0 else end)
        self._searched_bytes = len(self._buffer) if end < 0 else 0
        return None if end < 0 else self._take(0, end, end + 1)

    def _next_body(self) -> bytes | None:
        blank = _HEADER_END.search(self._buffer, 0, _MAX_HEADER_BYTES)
        if blank is None:
            if len(self._buffer) >= _MAX_HEADER_BYTES:
                raise FramingError(f"the headers are longer than {_MAX_HEADER_BYTES} bytes")
            return None
        length = _LENGTH.search(self._buffer, 0, blank.start())
        if length is None:
            raise FramingError("the headers have no valid Content-Length")
        _check_size(int(length[1]))
        end = blank.end() + int(length[1])
        return self._take(blank.end(), end, end) if len(self._buffer) >= end else None


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise LimitExceeded(f"the message is longer than {MAX_MESSAGE_BYTES >> 20} MiB")
