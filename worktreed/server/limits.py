"""How much a client may ask of the daemon. Each limit is far above real use."""

MAX_MESSAGE_BYTES = 16 << 20
MAX_NESTING = 64
MAX_VALUES = 100_000
MAX_IN_BATCH = 1000
MAX_IN_FLIGHT = 1024
MAX_CONNECTIONS = 512
MAX_SUBSCRIPTIONS = 64
# The reply repeats the id, at up to six bytes for each character.
MAX_ID_CHARACTERS = 1 << 20
# For all connections together: unfinished messages, requests in flight and uncollected replies.
MAX_HELD_BYTES = 128 << 20
# What a request in flight counts for besides its text: its task, and the frames that it waits in.
REQUEST_BYTES = 8 << 10
# A connection that holds less is served whatever the others hold.
_ALWAYS_ALLOWED_BYTES = 128 << 10


class OverLimit(Exception):
    """The message says which."""


class Share:
    """What one connection holds of the memory that all of them share."""

    _total = 0

    def __init__(self) -> None:
        self._held = 0

    def require_room(self, size: int) -> None:
        is_large = size > 0 and self._held + size > _ALWAYS_ALLOWED_BYTES
        if is_large and Share._total + size > MAX_HELD_BYTES:
            raise OverLimit(f"the daemon is holding its {MAX_HELD_BYTES >> 20} MiB of messages")

    def take(self, size: int) -> None:
        self.require_room(size)
        self.take_regardless(size)

    def take_regardless(self, size: int) -> None:
        """For memory that is already in use. Later calls of `take` pay for any excess."""
        self._held += size
        Share._total += size

    def give_back(self, size: int) -> None:
        self._held -= size
        Share._total -= size

    def close(self) -> None:
        self.give_back(self._held)
