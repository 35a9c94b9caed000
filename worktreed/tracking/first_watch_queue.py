"""Holds back worktrees' first watches while a first answer about their repository is worked out.

Setting up the watches of many worktrees costs as much as that answer, and would take the cores from
it. A *cold read* is the first read of a fact, so a first answer consists of cold reads.
"""

import asyncio
from collections.abc import Callable

from worktreed.base.tasks import Wakeup

# The answer is taken to be finished once no cold read has run for this long.
_QUIET_S = 0.05
# If no cold read begins or ends for this long, the running ones are taken to be stuck.
_STUCK_S = 5
# Worktrees leave the queue this far apart, so that hundreds do not start git at the same moment.
_SPACING_S = 0.01


class FirstWatchQueue:
    """The worktrees that wait for a repository's cold reads. Its `with` block encloses each read.

    One timer serves them all, so waiting costs the same however many worktrees there are.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._cold_reads = 0
        self._timer: asyncio.TimerHandle | None = None
        # This is an ordered set, with the longest waiting first.
        self._waiting: dict[Wakeup, None] = {}

    def __enter__(self) -> None:
        self._cold_reads += 1
        self._release_after(_STUCK_S)

    def __exit__(self, *_error: object) -> None:
        self._cold_reads -= 1
        self._release_after(_STUCK_S if self._cold_reads else _QUIET_S)

    async def wait(self, wakeup: Wakeup, is_urgent: Callable[[], bool]) -> None:
        """Return at the caller's turn, or once `wakeup` is woken and `is_urgent` has come true."""
        if self._timer is None:
            return
        self._waiting[wakeup] = None
        try:
            while wakeup in self._waiting and not is_urgent():
                await wakeup.wait()
        finally:
            self._waiting.pop(wakeup, None)

    def _release_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._release_one)

    def _release_one(self) -> None:
        self._timer = None
        if wakeup := next(iter(self._waiting), None):
            del self._waiting[wakeup]
            wakeup.wake()
            self._release_after(_SPACING_S)
