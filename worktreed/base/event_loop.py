"""Runs async code in a command's own process, where a sandbox may deny the `sendto` call."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TypeVar, TypeVarTuple

import anyio

from worktreed.system.descriptors import can_open_pidfd

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


def run_async(work: Callable[[*Args], Awaitable[Result]], *args: *Args) -> Result:
    """Run `work` to its end. Use this in place of `anyio.run`, which hangs in such a sandbox."""
    return anyio.run(work, *args, backend_options={"loop_factory": _PipeWokenLoop})  # noqa: TID251


def wait_for_children_without_threads() -> None:
    """Make asyncio wait for child processes with pidfds.

    Python 3.11 otherwise starts a thread for each child. Later versions use pidfds by default.
    """
    if sys.version_info < (3, 12) and can_open_pidfd():
        watcher = asyncio.PidfdChildWatcher()
        watcher.attach_loop(asyncio.get_running_loop())
        asyncio.set_child_watcher(watcher)


class _PipeWokenLoop(asyncio.SelectorEventLoop):
    """An event loop that other threads wake through a pipe.

    asyncio wakes its loop by sending on a socket, and ignores a failure to send. If sending is
    denied, the standard loop never learns that a thread or a child process has finished.
    """

    def __init__(self) -> None:
        super().__init__()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        # The descriptors are wrapped in file objects, so that a thread that arrives after `close`
        # cannot write to a descriptor number that has been reused.
        self._pipe_reader = open(reading, "rb", buffering=0)  # noqa: SIM115
        self._pipe_writer = open(writing, "wb", buffering=0)  # noqa: SIM115
        # A write releases the GIL, so without this lock the pipe could be closed under it. The lock
        # is reentrant, because a signal handler may wake the loop too.
        self._pipe_lock = threading.RLock()
        self.add_reader(reading, self._pipe_reader.read, 4096)

    def call_soon_threadsafe(
        self, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> asyncio.Handle:
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        # The loop may have closed meanwhile. A write to a full pipe does nothing, which is fine.
        with self._pipe_lock, contextlib.suppress(ValueError):
            self._pipe_writer.write(b"\0")
        return handle

    def close(self) -> None:
        super().close()
        with self._pipe_lock:
            self._pipe_writer.close()
        self._pipe_reader.close()
