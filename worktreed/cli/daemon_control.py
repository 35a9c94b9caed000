"""Starts, stops and queries the daemon, from the caller's process.

A build is one installation of worktreed. After an upgrade, the daemon that is still running is of
another build than the command that calls it.
"""

import contextlib
import os
import select
import subprocess
import sys
import time
from typing import TypeVar

import psutil

from worktreectl import build, connection
from worktreectl.address import socket_path
from worktreed.api.method import Params
from worktreed.base.errors import Failure, operational_failure
from worktreed.base.event_loop import run_async
from worktreed.base.locks import locked
from worktreed.base.logs import log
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

_START_TIMEOUT_S = 20
_STOP_TIMEOUT_S = 60
# These variables describe one command, so a daemon that outlives the command must not inherit them.
_PER_COMMAND_VARIABLES = (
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
        with Client(timeout_s=connection.TIMEOUT_S) as client:
            return client.call(method, Params())
    except Unreachable as unreachable:
        if unreachable.reason == connection.ABSENT:
            return None
        raise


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


def start_in_background() -> None:
    """Have a child process do `start`, and return at once. Call this before any thread starts."""
    try:
        if os.fork():
            return
    except OSError as error:
        log.warning("daemon.unavailable", cause=str(error))
        return
    try:
        os.setsid()
        # A shell reads a command's output until every process has closed it.
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        start()
    except (Failure, OSError) as error:
        log.warning("daemon.unavailable", cause=str(error))
    finally:
        os._exit(0)


async def _start_under_lock() -> None:
    # When many clients race, one starts the daemon, and the rest find it running.
    async with locked(socket_path() + ".start", _START_TIMEOUT_S):
        try:
            Client().close()
        except Unreachable as unreachable:
            if unreachable.reason != connection.ABSENT:
                raise
            _spawn()


def _spawn() -> None:
    env = {name: value for name, value in os.environ.items() if name not in _PER_COMMAND_VARIABLES}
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
    # The daemon closes stderr once it is listening, and writes to stderr only if it fails.
    with process.stderr:
        if not select.select([process.stderr], [], [], _START_TIMEOUT_S)[0]:
            raise operational_failure(
                f"the daemon did not start in {_START_TIMEOUT_S} s", "run `worktreed` to see why"
            )
        error_text = os.fsdecode(process.stderr.read())
    process.wait()
    if error_text:
        cause = error_text.partition("\nhint: ")[0].strip().rpartition("\n")[2]
        raise operational_failure(
            f"the daemon did not start: {cause.removeprefix('OPERATIONAL_ERROR: ')}",
            error_text.partition("\nhint: ")[2].strip() or "run `worktreed` to see why",
        )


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
