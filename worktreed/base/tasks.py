"""Runs work in threads and in concurrent tasks, so that one stuck repository delays no other."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from worktreed.base.errors import operational_failure

Item = TypeVar("Item")
Result = TypeVar("Result")
Args = TypeVarTuple("Args")

_READ_TIMEOUT_S = 60
_MAX_CONCURRENCY = 2 * (os.cpu_count() or 2)
# A burst of calls shares a few threads, since each thread reserves megabytes for its stack. So a
# call must take one of these slots first. It gives the slot back after `_MAX_SLOT_HOLD_S` even if
# it is still running, so that a call on a hung mount delays no other call.
_THREAD_SLOTS, _MAX_SLOT_HOLD_S = 8, 0.2
_slots = RunVar[anyio.Semaphore]("thread slots")


async def read_in_thread(read: Callable[[*Args], Result], *args: *Args) -> Result:
    """Run blocking reads in a thread. Abandon them on cancellation or if the file system hangs."""
    with anyio.move_on_after(_READ_TIMEOUT_S):
        return await _run_in_thread(read, *args, abandon_on_cancel=True)
    raise operational_failure(
        f"the file system did not answer in {_READ_TIMEOUT_S} s",
        "check whether a mounted file system has stopped responding",
    )


async def finish_in_thread(work: Callable[[*Args], Result], *args: *Args) -> Result:
    """Run blocking work in a thread, and wait for its end even if the caller is cancelled.

    Use this for work that changes something, which must not continue after its caller has left.
    """
    return await _run_in_thread(work, *args, abandon_on_cancel=False)


async def _run_in_thread(
    work: Callable[[*Args], Result], *args: *Args, abandon_on_cancel: bool
) -> Result:
    try:
        slots = _slots.get()
    except LookupError:
        _slots.set(slots := anyio.Semaphore(_THREAD_SLOTS, fast_acquire=True))
    await slots.acquire()
    has_slot = True

    def release_slot() -> None:
        nonlocal has_slot
        if has_slot:
            has_slot = False
            slots.release()

    timer = asyncio.get_running_loop().call_later(_MAX_SLOT_HOLD_S, release_slot)
    try:
        unlimited = anyio.CapacityLimiter(math.inf)
        return await anyio.to_thread.run_sync(
            work, *args, abandon_on_cancel=abandon_on_cancel, limiter=unlimited
        )
    finally:
        timer.cancel()
        release_slot()


async def map_concurrently(
    work: Callable[[Item], Awaitable[Result]],
    items: Sequence[Item],
    max_concurrency: int = _MAX_CONCURRENCY,
) -> list[Result]:
    """Run `work` on each item concurrently, and return the results in the order of `items`.

    The first error cancels the remaining work, and is raised without an exception group around it.
    """
    results: dict[int, Result] = {}
    queue = enumerate(items)

    async def worker() -> None:
        for position, item in queue:
            results[position] = await work(item)

    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(len(items), max_concurrency)):
                workers.start_soon(worker)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [results[position] for position in range(len(items))]


async def run_both(
    one: Callable[[], Awaitable[Item]], other: Callable[[], Awaitable[Result]]
) -> tuple[Item, Result]:
    """Run two functions concurrently. Errors are handled as in `map_concurrently`."""
    both: list[Callable[[], Awaitable[Any]]] = [one, other]
    first, second = await map_concurrently(lambda work: work(), both)
    return first, second


class Wakeup:
    """An event that can be set repeatedly. A `wake` with no waiter is kept for the next `wait`."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def wake(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()
        self._event = anyio.Event()

    def clear(self) -> None:
        """Forget a `wake` that was kept."""
        if self._event.is_set():
            self._event = anyio.Event()


class TaskCounter:
    """Counts the tasks that are inside its `with` block."""

    def __init__(self) -> None:
        self._count = 0
        self._none_left: anyio.Event | None = None

    def __enter__(self) -> None:
        self._count += 1

    def __exit__(self, *_error: object) -> None:
        self._count -= 1
        if self._none_left and not self._count:
            self._none_left.set()

    async def wait(self) -> None:
        """Wait until no task is inside the block. Only one task may wait at a time."""
        while self._count:
            self._none_left = anyio.Event()
            await self._none_left.wait()
