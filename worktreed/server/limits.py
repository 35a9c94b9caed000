"""Defines how much a client may ask of the daemon, and accounts for the memory that clients use.

Each limit is far above what real clients need.
"""

MAX_MESSAGE_BYTES = 16 << 20
MAX_NESTING = 64
MAX_VALUES = 100_000
MAX_BATCH_SIZE = 1000
MAX_IN_FLIGHT = 1024
MAX_CONNECTIONS = 512
MAX_SUBSCRIPTIONS = 64
# An id needs its own limit, because the reply repeats it at up to six bytes per character.
MAX_ID_CHARACTERS = 1 << 20
# This limits the memory of all connections together. It covers unfinished messages, requests in
# flight, and replies that the client has not read.
MAX_HELD_BYTES = 128 << 20
# A request in flight counts for this much besides its text, to cover its task and stack frames.
REQUEST_OVERHEAD_BYTES = 8 << 10
# A connection that holds less than this is served, however much the other connections hold.
_ALWAYS_ALLOWED_BYTES = 128 << 10


class LimitExceeded(Exception):
    """Raised when a client has exceeded a limit. The exception's message says which one."""


class MemoryQuota:
    """Counts the bytes that one connection holds, against a limit that all connections share."""

    _total = 0

    def __init__(self) -> None:
        self._held = 0

    def require_room(self, size: int) -> None:
        """Raise LimitExceeded unless this connection may hold `size` more bytes."""
        is_large = size > 0 and self._held + size > _ALWAYS_ALLOWED_BYTES
        if is_large and MemoryQuota._total + size > MAX_HELD_BYTES:
            raise LimitExceeded(f"the daemon is holding its {MAX_HELD_BYTES >> 20} MiB of messages")

    def reserve(self, size: int) -> None:
        self.require_room(size)
        self.force_reserve(size)

    def force_reserve(self, size: int) -> None:
        """Count memory that is already in use. Any excess makes later calls of `reserve` fail."""
        self._held += size
        MemoryQuota._total += size

    def release(self, size: int) -> None:
        self._held -= size
        MemoryQuota._total -= size

    def close(self) -> None:
        self.release(self._held)
