"""Threads and fan-out, arranged so that one stuck repository holds up no other."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from worktreed.base.errors import operational

Item = TypeVar("Item")
Result = TypeVar("Result")
Args = TypeVarTuple("Args")

_READ_DEADLINE_S = 60
_AT_ONCE = 2 * (os.cpu_count() or 2)
# A burst of calls shares a few threads, since each thread reserves megabytes for its stack. A call
# that takes longer than a turn stops counting, so that one on a hung mount holds up no other.
_THREAD_TURNS, _TURN_S = 8, 0.2
_turns = RunVar[anyio.Semaphore]("thread turns")


async def read_in_thread(read: Callable[[*Args], Result], *args: *Args) -> Result:
    """Run blocking reads, giving up on them when cancelled or when the file system hangs."""
    with anyio.move_on_after(_READ_DEADLINE_S):
        return await _run_in_turn(read, *args, abandon_on_cancel=True)
    raise operational(
        f"the file system did not answer in {_READ_DEADLINE_S} s", "look for a hung mount"
    )


async def finish_in_thread(work: Callable[[*Args], Result], *args: *Args) -> Result:
    """Run blocking work to its end: nothing may go on changing after its caller has left."""
    return await _run_in_turn(work, *args, abandon_on_cancel=False)


async def _run_in_turn(
    work: Callable[[*Args], Result], *args: *Args, abandon_on_cancel: bool
) -> Result:
    try:
        turns = _turns.get()
    except LookupError:
        _turns.set(turns := anyio.Semaphore(_THREAD_TURNS, fast_acquire=True))
    await turns.acquire()
    has_turn = True

    def end_turn() -> None:
        nonlocal has_turn
        if has_turn:
            has_turn = False
            turns.release()

    timer = asyncio.get_running_loop().call_later(_TURN_S, end_turn)
    try:
        unlimited = anyio.CapacityLimiter(math.inf)
        return await anyio.to_thread.run_sync(
            work, *args, abandon_on_cancel=abandon_on_cancel, limiter=unlimited
        )
    finally:
        timer.cancel()
        end_turn()


async def map_concurrently(
    work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], at_once: int = _AT_ONCE
) -> list[Result]:
    """Results in the order of `items`. The first error cancels the rest and is raised as is."""
    results: dict[int, Result] = {}
    queue = enumerate(items)

    async def worker() -> None:
        for position, item in queue:
            results[position] = await work(item)

    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(len(items), at_once)):
                workers.start_soon(worker)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [results[position] for position in range(len(items))]


async def together(
    one: Callable[[], Awaitable[Item]], other: Callable[[], Awaitable[Result]]
) -> tuple[Item, Result]:
    """Both at once. The first error cancels the other and is raised as is."""
    both: list[Callable[[], Awaitable[Any]]] = [one, other]
    first, second = await map_concurrently(lambda work: work(), both)
    return first, second


class Wakeup:
    """An event that can ring again. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    def wake(self) -> None:
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung = anyio.Event()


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
        """Until there are none. For one waiter."""
        while self._count:
            self._none_left = anyio.Event()
            await self._none_left.wait()
