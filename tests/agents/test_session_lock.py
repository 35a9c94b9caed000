"""The hooks that one daemon serves take turns at the stored sessions."""

import os

import anyio
import pytest

from worktreed.agents import session_lock
from worktreed.agents.sessions import sessions_dir
from worktreed.base.errors import Failure
from worktreed.base.locks import try_lock

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def no_patience(box, monkeypatch):
    os.makedirs(sessions_dir())
    monkeypatch.setattr(session_lock, "_OTHER_PROCESS_TIMEOUT_S", 0)


async def test_hooks_that_arrive_together_are_served_in_order_and_none_gives_up():
    served = []

    async def hook(number):
        async with session_lock.sessions_lock():
            await anyio.to_thread.run_sync(served.append, number)

    async with anyio.create_task_group() as hooks:
        for number in range(50):
            hooks.start_soon(hook, number)
    assert served == list(range(50))


async def test_a_hook_gives_up_on_another_process_and_leaves_the_queue():
    held = try_lock(sessions_dir() + "/")
    with pytest.raises(Failure, match="another worktreed process has held"):
        async with session_lock.sessions_lock():
            pass
    os.close(held)
    async with session_lock.sessions_lock():
        assert try_lock(sessions_dir() + "/") is None
