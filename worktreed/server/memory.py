"""Keeps the daemon's memory use low, and returns memory to the system after a busy period."""

import gc
import threading
import time

from worktreed.base.caches import empty_caches
from worktreed.system.libc import return_free_heap, share_one_heap

# This is half of the usual size. At 2 MiB, deep recursion crashes Python 3.12 and 3.13.
_THREAD_STACK_BYTES = 4 << 20
_TRIM_AFTER_CPU_S = 1
_EMPTY_CACHES_AFTER_CPU_S = 10
_MAX_IDLE_CPU_FRACTION = 0.02


def limit_thread_memory() -> None:
    """Make threads share one heap and use smaller stacks. Call this before any thread starts."""
    # By default each thread gets its own heap, which stays at the largest size that it reached.
    share_one_heap()
    threading.stack_size(_THREAD_STACK_BYTES)


def release_unused() -> None:
    """Empty the small caches, collect garbage, and return free heap memory to the system."""
    empty_caches()
    gc.collect()
    return_free_heap()


class Trimmer:
    """Releases memory when the daemon is idle. Collecting garbage sooner would delay an answer."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        # Each of these is a reading of the daemon's CPU time, in seconds.
        self._released_at = self._emptied_at = self._checked_at = time.process_time()

    async def trim_if_due(self) -> None:
        """Free memory if enough work was done since the last time. Call this once per period."""
        used = time.process_time()
        is_idle = used - self._checked_at < self._period_s * _MAX_IDLE_CPU_FRACTION
        self._checked_at = used
        if is_idle and used - self._released_at > _TRIM_AFTER_CPU_S:
            release_unused()
            self._released_at = self._emptied_at = used
        elif used - self._emptied_at > _EMPTY_CACHES_AFTER_CPU_S:
            # Python's allocator seldom returns memory to the system, so the peak must stay low too.
            # That is why the caches are emptied even while the daemon is busy.
            empty_caches()
            self._emptied_at = used
