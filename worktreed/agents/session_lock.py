"""The lock under which the stored sessions are changed."""

import contextlib
from collections.abc import AsyncIterator

import anyio

from worktreed.agents.sessions import sessions_dir
from worktreed.base.locks import locked

_OTHER_PROCESS_TIMEOUT_S = 2
# The daemon's hooks queue here first, so that the short time limit applies only to other processes.
# On a busy machine, a hook of this process can hold the lock for longer than that.
_queue = anyio.Lock(fast_acquire=True)


@contextlib.asynccontextmanager
async def sessions_lock() -> AsyncIterator[None]:
    """Hold the lock during the block. Raise a Failure if another process keeps it too long."""
    async with _queue, locked(sessions_dir() + "/", _OTHER_PROCESS_TIMEOUT_S):
        yield
