"""The tasks of one process take turns at a file lock."""

import os

import anyio
import pytest

from worktreed.base.errors import Failure
from worktreed.base.locks import locked, try_lock

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "lock")


async def test_waiters_are_served_in_order_however_long_the_queue_takes(path, monkeypatch):
    served = []
    # On this clock, each holder takes nine of the ten seconds that are allowed.
    monkeypatch.setattr(anyio, "current_time", lambda: 9 * len(served))

    async def hold(number):
        async with locked(path, 10):
            await anyio.to_thread.run_sync(served.append, number)

    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(hold, number)
    assert served == list(range(20))


async def test_a_waiter_gives_up_on_a_task_that_keeps_the_lock(path):
    async with locked(path, 0):
        with pytest.raises(Failure, match="has held"):
            async with locked(path, 0.01):
                pass
        assert try_lock(path) is None
    async with locked(path, 0):
        assert try_lock(path) is None


@pytest.mark.parametrize("cancelled", [0, 1], ids=["first in the queue", "further back"])
async def test_a_cancelled_waiter_holds_up_nobody(path, cancelled):
    held_elsewhere = try_lock(path)
    scopes, waited, served = [anyio.CancelScope() for _ in range(3)], [], []

    async def hold(number):
        with scopes[number]:
            async with locked(path, 60, lambda: waited.append(number)):
                served.append(number)

    async with anyio.create_task_group() as tasks:
        for number in range(3):
            tasks.start_soon(hold, number)
        await anyio.wait_all_tasks_blocked()
        scopes[cancelled].cancel()
        await anyio.wait_all_tasks_blocked()
        os.close(held_elsewhere)
    assert (waited, served) == ([0, 1, 2], [1 - cancelled, 2])
