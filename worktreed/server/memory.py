"""Brings the daemon back to its resting size after a busy spell."""

import contextlib
import ctypes
import gc
import time

import anyio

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


async def tend(period_s: float) -> None:
    """Collects only at rest, since that would hold up an answer."""
    given_at = emptied_at = before = time.process_time()
    while True:
        await anyio.sleep(period_s)
        used = time.process_time()
        resting = used - before < period_s * _RESTING_SHARE_OF_A_CORE
        if resting and used - given_at > _BUSY_SPELL_CPU_S:
            give_back()
            given_at = emptied_at = used
        elif used - emptied_at > _LONG_SPELL_CPU_S:
            # Python's allocator seldom returns what it has taken, so the peak must stay low too.
            empty_caches()
            emptied_at = used
        before = used


def _tell_glibc(function: str, *arguments: int) -> None:
    # Other C libraries lack these.
    with contextlib.suppress(AttributeError):
        getattr(ctypes.CDLL(None), function)(*arguments)
