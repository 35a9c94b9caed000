"""Runs the dashboard's blocking calls off its event loop."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio.to_thread

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


async def in_thread(work: Callable[[*Args], Result], *args: *Args) -> Result:
    """Return the result of `work`, however long that takes. Quitting does not wait for it."""
    return await anyio.to_thread.run_sync(work, *args, abandon_on_cancel=True)
