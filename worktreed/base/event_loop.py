"""Runs async code in a command's own process, where a sandbox may deny it `sendto`."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TypeVar, TypeVarTuple

import anyio

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


def run_async(work: Callable[[*Args], Awaitable[Result]], *args: *Args) -> Result:
    """Use this in place of `anyio.run`, which waits for ever in such a sandbox."""
    return anyio.run(work, *args, backend_options={"loop_factory": _PipeWokenLoop})  # noqa: TID251


class _PipeWokenLoop(asyncio.SelectorEventLoop):
    """A loop that other threads wake through a pipe.

    asyncio wakes its loop by sending on a socket, and ignores a failure to send. The loop would
    then never learn that a thread or a child process has finished.
    """

    def __init__(self) -> None:
        super().__init__()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        # File objects, so that a thread that comes after `close` cannot write to a reused number.
        self._wakeups = open(reading, "rb", buffering=0)  # noqa: SIM115
        self._waker = open(writing, "wb", buffering=0)  # noqa: SIM115
        self.add_reader(reading, self._wakeups.read, 4096)

    def call_soon_threadsafe(
        self, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> asyncio.Handle:
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        # The loop may have closed meanwhile. A write to a full pipe does nothing, which is fine.
        with contextlib.suppress(ValueError):
            self._waker.write(b"\0")
        return handle

    def close(self) -> None:
        super().close()
        self._waker.close()
        self._wakeups.close()
