"""Provides file locks between processes. The kernel releases a lock when its process dies."""

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio

from worktreed.base.errors import operational_failure

_FIRST_RETRY_S, _MAX_RETRY_S = 0.002, 0.05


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
    """Hold the lock during the block. Raise a Failure if it is not free within `timeout_s`.

    `on_wait` is called once, if someone else has the lock.
    """
    # The lock is polled, because a blocking flock can be neither cancelled nor given a deadline.
    deadline = anyio.current_time() + timeout_s
    pause_s = _FIRST_RETRY_S
    while (fd := try_lock(path)) is None:
        if anyio.current_time() > deadline:
            raise operational_failure(
                f"another worktreed process has held {path} for over {timeout_s:g} s",
                "wait for that process to finish, then try again",
            )
        if on_wait:
            on_wait()
            on_wait = None
        await anyio.sleep(pause_s)
        pause_s = min(pause_s * 2, _MAX_RETRY_S)
    try:
        yield
    finally:
        os.close(fd)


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
