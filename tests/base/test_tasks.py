"""Blocking calls share a few threads, and those that hang hold up no other."""

import threading

import anyio
import pytest

from tests.support.processes import DEADLINE_S
from worktreed.base.tasks import map_concurrently, read_in_thread

pytestmark = pytest.mark.anyio


async def test_a_burst_of_calls_does_not_get_a_thread_each():
    threads = await map_concurrently(lambda _: read_in_thread(threading.get_ident), range(200), 200)
    assert len(set(threads)) < 50


async def test_calls_that_hang_hold_up_no_other():
    mended = threading.Event()
    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(read_in_thread, mended.wait, DEADLINE_S)
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(DEADLINE_S / 2):
            await read_in_thread(mended.set)
    assert mended.is_set()
