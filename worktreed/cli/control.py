"""Starts, stops and questions the daemon, from the caller's process."""

import contextlib
import os
import select
import subprocess
import sys
import time
from typing import TypeVar

import psutil

from worktreectl import build, link
from worktreectl.address import socket_path
from worktreed.api.method import Params
from worktreed.base.errors import operational
from worktreed.base.event_loop import run_async
from worktreed.base.locks import locked
from worktreed.base.socket_dir import can_send_on_sockets, prepare_socket_dir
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

_START_S = 20
_STOP_S = 60
# These describe one command, and must not become the view of a daemon that outlives it.
_PASSING_VARIABLES = (
    "GIT_CONFIG_PARAMETERS",
    "WORKTREED_NO_DAEMON",
    "EXT_SPECS_REPO_URL",
    "EXT_SPECS_LOCAL_PATH",
)


# Another build's status may have any shape, so it is read as plain JSON.
RAW_STATUS = returning(DAEMON_STATUS, JsonObject)


def call_if_running(method: Signature[Params, Result]) -> Result | None:
    """Call a method that the daemon answers at once. Return None if no daemon is running."""
    try:
        with Client(timeout_s=link.PATIENCE_S) as client:
            return client.call(method, Params())
    except Unreachable as unreachable:
        if unreachable.reason == link.ABSENT:
            return None
        raise


def start_this_build() -> None:
    status = call_if_running(RAW_STATUS)
    if status and status.get("build") != build():
        call_if_running(DAEMON_STOP)
    start()


def start() -> None:
    """Return once a daemon accepts connections."""
    if not can_send_on_sockets():
        raise Unreachable(link.FORBIDDEN)
    prepare_socket_dir(socket_path())
    run_async(_start_in_turn)


async def _start_in_turn() -> None:
    # Of many racing clients one starts it, and the rest find it running.
    async with locked(socket_path() + ".start", _START_S):
        try:
            Client().close()
        except Unreachable as unreachable:
            if unreachable.reason != link.ABSENT:
                raise
            _spawn()


def _spawn() -> None:
    env = {name: value for name, value in os.environ.items() if name not in _PASSING_VARIABLES}
    env["WORKTREED_SOCKET"] = socket_path()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "worktreed", "--detach"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=env,
        start_new_session=True,
    )
    assert process.stderr
    # It closes stderr when it is listening, and writes to it only if it fails.
    with process.stderr:
        if not select.select([process.stderr], [], [], _START_S)[0]:
            raise operational(
                f"the daemon did not start in {_START_S} s", "run `worktreed` to see why"
            )
        complaint = os.fsdecode(process.stderr.read())
    process.wait()
    if complaint:
        cause = complaint.partition("\nhint: ")[0].strip().rpartition("\n")[2]
        raise operational(
            f"the daemon did not start: {cause.removeprefix('OPERATIONAL_ERROR: ')}",
            complaint.partition("\nhint: ")[2].strip() or "run `worktreed` to see why",
        )


def stop() -> int | None:
    """The pid of the daemon that has now exited, or None if none was running."""
    stopping = call_if_running(DAEMON_STOP)
    if stopping is None:
        return None
    deadline = time.monotonic() + _STOP_S
    # Not `wait`: in a container with no reaper, the daemon stays a zombie for good.
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(stopping.pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise operational(
                    f"the daemon (pid {process.pid}) is still finishing a change",
                    "it takes no new requests, and will exit when that is done",
                )
            time.sleep(0.01)
    return stopping.pid
