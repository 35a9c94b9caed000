"""A thread may wake a command's event loop at the very moment that the loop is closed."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from worktreed.base.event_loop import _PipeWokenLoop


def test_a_thread_that_wakes_a_closing_loop_never_writes_to_a_closed_descriptor():
    def wake_until_closed(loop, has_begun):
        # asyncio itself raises this for a loop that is closed, and its own threads expect that.
        with contextlib.suppress(RuntimeError):
            while True:
                loop.call_soon_threadsafe(int)
                has_begun.set()

    with ThreadPoolExecutor(2) as threads:
        for _ in range(300):
            loop, has_begun = _PipeWokenLoop(), threading.Event()
            wakers = [threads.submit(wake_until_closed, loop, has_begun) for _ in range(2)]
            has_begun.wait()
            loop.close()
            assert [each.exception() for each in wakers] == [None, None]
