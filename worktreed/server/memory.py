"""Keeps the daemon small, and brings it back to its resting size after a busy spell."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import threading
import time

from worktreed.base.caches import empty_caches

_M_ARENA_MAX = -8
# Half of the usual size. At 2 MiB, deep recursion crashes Python 3.12 and 3.13.
_THREAD_STACK_BYTES = 4 << 20
_BUSY_SPELL_CPU_S = 1
_LONG_SPELL_CPU_S = 10
_RESTING_SHARE_OF_A_CORE = 0.02


def keep_threads_small() -> None:
    """Call this before any thread starts."""
    # Each thread would get its own heap, and keep it at its largest.
    _tell_glibc("mallopt", _M_ARENA_MAX, 1)
    threading.stack_size(_THREAD_STACK_BYTES)


def wait_for_children_without_threads() -> None:
    """Python 3.11 starts a thread for each child process. Later ones do this by themselves."""
    if sys.version_info < (3, 12):
        # Other systems, old kernels and some sandboxes have no pidfd.
        with contextlib.suppress(AttributeError, OSError):
            os.close(os.pidfd_open(os.getpid()))
            watcher = asyncio.PidfdChildWatcher()
            watcher.attach_loop(asyncio.get_running_loop())
            asyncio.set_child_watcher(watcher)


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
