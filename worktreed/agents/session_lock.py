"""The lock under which the stored sessions are changed."""

import contextlib
from collections.abc import AsyncIterator

import anyio

from worktreed.agents.sessions import sessions_dir
from worktreed.base.locks import locked

_OTHER_PROCESS_TIMEOUT_S = 2
# The file lock is polled, so it serves its waiters in no order. The daemon's hooks queue here
# first, or one of many that arrive together could be passed over until its time ran out.
_queue = anyio.Lock(fast_acquire=True)


@contextlib.asynccontextmanager
async def sessions_lock() -> AsyncIterator[None]:
    """Hold the lock during the block. Raise a Failure if another process keeps it too long."""
    async with _queue, locked(sessions_dir() + "/", _OTHER_PROCESS_TIMEOUT_S):
        yield
