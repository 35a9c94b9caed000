"""Provides file locks between processes. The kernel releases a lock when its process dies."""

import fcntl
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio

from worktreed.base.errors import operational_failure

_FIRST_RETRY_S, _MAX_RETRY_S = 0.002, 0.05


class _Queue:
    """The tasks of this process that want one lock.

    Only the first of them holds the lock or polls it. If they all polled, one could be passed over
    until its time ran out.
    """

    def __init__(self) -> None:
        # Each task has an event, which is set when the tasks ahead of it have left.
        self.turns: list[anyio.Event] = []
        # This is when one of the tasks last took or released the lock, on anyio's clock.
        self.changed_hands_at = -math.inf


_queues: dict[str, _Queue] = {}


def try_lock(path: str) -> int | None:
    """Take the lock and return its file descriptor, or return None if the lock is already held.

    A path that ends in a slash locks that directory, which leaves no lock file behind.
    """
    mode = os.O_RDONLY if path.endswith("/") else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    fd = os.open(path, mode, 0o666)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(fd)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return fd


@asynccontextmanager
async def locked(
    path: str, timeout_s: float, on_wait: Callable[[], None] | None = None
) -> AsyncIterator[None]:
    """Hold the lock during the block. Raise a Failure if one holder keeps it for over `timeout_s`.

    The tasks of this process get the lock in the order in which they asked, and the time starts
    again with each of their turns. `on_wait` is called once, if someone else has the lock.
    """
    queue = _queues.setdefault(path, _Queue())
    queue.turns.append(turn := anyio.Event())
    try:
        fd = await _wait_for_lock(path, queue, turn, timeout_s, on_wait)
        queue.changed_hands_at = anyio.current_time()
        try:
            yield
        finally:
            os.close(fd)
            queue.changed_hands_at = anyio.current_time()
    finally:
        queue.turns.remove(turn)
        if queue.turns:
            queue.turns[0].set()
        else:
            del _queues[path]


async def _wait_for_lock(
    path: str,
    queue: _Queue,
    turn: anyio.Event,
    timeout_s: float,
    on_wait: Callable[[], None] | None,
) -> int:
    asked_at, pause_s = anyio.current_time(), _FIRST_RETRY_S
    while turn is not queue.turns[0] or (fd := try_lock(path)) is None:
        left_s = max(asked_at, queue.changed_hands_at) + timeout_s - anyio.current_time()
        if left_s < 0:
            raise operational_failure(
                f"another worktreed process has held {path} for over {timeout_s:g} s",
                "wait for that process to finish, then try again",
            )
        if on_wait:
            on_wait()
            on_wait = None
        if turn is queue.turns[0]:
            # The lock is polled, because a blocking flock cannot be cancelled or given a deadline.
            await anyio.sleep(pause_s)
            pause_s = min(pause_s * 2, _MAX_RETRY_S)
        else:
            with anyio.move_on_after(left_s):
                await turn.wait()
    return fd


@contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Wait for an exclusive lock on a folder, and hold it for the `with` block.

    The wait has no timeout, because the lock is only ever held for a few file operations.
    """
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
