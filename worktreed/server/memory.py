"""Brings the daemon back to its resting size after a busy spell."""

import contextlib
import ctypes
import gc
import time

from worktreed.base.caches import empty_caches

_M_ARENA_MAX = -8
_BUSY_SPELL_CPU_S = 1
_LONG_SPELL_CPU_S = 10
_RESTING_SHARE_OF_A_CORE = 0.02


def use_one_heap() -> None:
    """Before any thread starts. Each would get its own, and keep it at its largest."""
    _tell_glibc("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    empty_caches()
    gc.collect()
    _tell_glibc("malloc_trim", 0)


class Trimmer:
    """Collects only at rest, since that would hold up an answer."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        # Each is a reading of the processor time that the daemon has used.
        self._given_at = self._emptied_at = self._checked_at = time.process_time()

    async def trim_if_due(self) -> None:
        """To be called once in each period."""
        used = time.process_time()
        resting = used - self._checked_at < self._period_s * _RESTING_SHARE_OF_A_CORE
        self._checked_at = used
        if resting and used - self._given_at > _BUSY_SPELL_CPU_S:
            give_back()
            self._given_at = self._emptied_at = used
        elif used - self._emptied_at > _LONG_SPELL_CPU_S:
            # Python's allocator seldom returns what it has taken, so the peak must stay low too.
            empty_caches()
            self._emptied_at = used


def _tell_glibc(function: str, *arguments: int) -> None:
    # Other C libraries lack these.
    with contextlib.suppress(AttributeError):
        getattr(ctypes.CDLL(None), function)(*arguments)
