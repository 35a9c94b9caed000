"""Tells background work whether requests are busy, so that it can leave the cores to them."""

import math
import time


class RecentWork:
    """Knows whether a task is inside its `with` block, or has only just left it."""

    def __init__(self) -> None:
        self._running = 0
        self._ended_at = -math.inf

    def __enter__(self) -> None:
        self._running += 1

    def __exit__(self, *_error: object) -> None:
        self._running -= 1
        self._ended_at = time.monotonic()

    def was_active_within(self, seconds: float) -> bool:
        return self._running > 0 or time.monotonic() - self._ended_at < seconds
