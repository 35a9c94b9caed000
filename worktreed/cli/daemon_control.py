"""Starts, stops and queries the daemon, from the caller's process.

A build is one installation of worktreed. After an upgrade, the daemon that is still running is of
another build than the command that calls it.
"""

import contextlib
import os
import time
from typing import TypeVar

import psutil

from worktreectl import build, connection
from worktreectl.address import socket_path
from worktreed.api.method import Params
from worktreed.base.errors import operational_failure
from worktreed.base.event_loop import run_async
from worktreed.base.locks import locked
from worktreed.base.socket_dir import can_send_on_sockets, prepare_socket_dir
from worktreed.cli.daemon_start import START_TIMEOUT_S, spawn, start_lock_path
from worktreed.client import (
    DAEMON_STATUS,
    DAEMON_STOP,
    Client,
    JsonObject,
    Signature,
    Unreachable,
    returning,
)

Result = TypeVar("Result")

_STOP_TIMEOUT_S = 60


# Another build's status may have any shape, so it is read as plain JSON.
RAW_STATUS = returning(DAEMON_STATUS, JsonObject)


def call_if_running(method: Signature[Params, Result]) -> Result | None:
    """Call a method that the daemon answers at once. Return None if no daemon is running.

    A daemon that is still starting is waited for, so that it is neither missed nor left running.
    """
    # The lock's file may be missing or, in a sandbox, out of reach. The call then says the rest.
    with contextlib.suppress(OSError):
        if os.path.exists(start_lock_path()):
            run_async(_wait_for_start)
    try:
        with Client(timeout_s=connection.TIMEOUT_S) as client:
            return client.call(method, Params())
    except Unreachable as unreachable:
        if unreachable.reason == connection.ABSENT:
            return None
        raise


async def _wait_for_start() -> None:
    async with locked(start_lock_path(), 2 * START_TIMEOUT_S):
        pass


def ensure_this_build() -> None:
    """Start a daemon of this build, first stopping any daemon of another build."""
    status = call_if_running(RAW_STATUS)
    if status and status.get("build") != build():
        call_if_running(DAEMON_STOP)
    start()


def start() -> None:
    """Start a daemon unless one is running, and return once it accepts connections."""
    if not can_send_on_sockets():
        raise Unreachable(connection.FORBIDDEN)
    prepare_socket_dir(socket_path())
    run_async(_start_under_lock)


async def _start_under_lock() -> None:
    # When many clients race, one starts the daemon, and the rest find it running.
    async with locked(start_lock_path(), START_TIMEOUT_S):
        try:
            Client().close()
        except Unreachable as unreachable:
            if unreachable.reason != connection.ABSENT:
                raise
            spawn()


def stop() -> int | None:
    """Stop the daemon and wait for it to exit. Return its pid, or None if none was running."""
    stopping = call_if_running(DAEMON_STOP)
    if stopping is None:
        return None
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    # Poll the status, because `Process.wait` would never return in a container with no reaper,
    # where the daemon stays a zombie.
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(stopping.pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise operational_failure(
                    f"the daemon (pid {process.pid}) is still finishing a change",
                    "the daemon takes no new requests, and will exit when the change is done",
                )
            time.sleep(0.01)
    return stopping.pid
