"""Starts, stops and questions the daemon, from the caller's process."""

import contextlib
import os
import select
import subprocess
import sys
import time
from typing import Any

import psutil

from worktreectl import build, link
from worktreectl.address import socket_path
from worktreed.base.errors import Code, Failure, operational
from worktreed.base.event_loop import run_async
from worktreed.base.locks import locked
from worktreed.base.socket_dir import can_send_on_sockets, prepare_socket_dir

_START_S = 20
_STOP_S = 60
# These describe one command, and must not become the view of a daemon that outlives it.
_PASSING_VARIABLES = (
    "GIT_CONFIG_PARAMETERS",
    "WORKTREED_NO_DAEMON",
    "EXT_SPECS_REPO_URL",
    "EXT_SPECS_LOCAL_PATH",
)


def call(method: str, *, patient: bool = False, **params: object) -> Any:
    """The result, or None if no daemon is running. Unless `patient`, it must come at once."""
    try:
        connection = link.Link()
        with contextlib.closing(connection.socket):
            connection.socket.settimeout(_STOP_S if patient else link.PATIENCE_S)
            connection.send(id=1, method=method, params=params)
            reply = connection.receive()
    except link.Unreachable as unreachable:
        if unreachable.reason == link.ABSENT:
            return None
        raise _unreachable(unreachable.reason) from None
    if "error" in reply:
        raise failure_from(reply["error"])
    return reply["result"]


def failure_from(error: Any) -> Failure:
    code = Code.__members__.get(error["data"]["code"], Code.OPERATIONAL_ERROR)
    return Failure(code, error["message"], error["data"]["hint"])


def start_this_build() -> None:
    found = call("daemon.status")
    if found and found.get("build") != build():
        call("daemon.stop")
    start()


def start() -> None:
    """Return once a daemon accepts connections."""
    if not can_send_on_sockets():
        raise _unreachable(link.FORBIDDEN)
    prepare_socket_dir(socket_path())
    run_async(_start_in_turn)


async def _start_in_turn() -> None:
    # Of many racing clients one starts it, and the rest find it running.
    async with locked(socket_path() + ".start", _START_S):
        try:
            link.Link().socket.close()
        except link.Unreachable as unreachable:
            if unreachable.reason != link.ABSENT:
                raise _unreachable(unreachable.reason) from None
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
    stopping = call("daemon.stop")
    if stopping is None:
        return None
    deadline = time.monotonic() + _STOP_S
    # Not `wait`: in a container with no reaper, the daemon stays a zombie for good.
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(stopping["pid"])
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise operational(
                    f"the daemon (pid {process.pid}) is still finishing a change",
                    "it takes no new requests, and will exit when that is done",
                )
            time.sleep(0.01)
    return int(stopping["pid"])


def foreign_socket() -> Failure:
    return operational(
        f"another user is listening on {socket_path()}", "set WORKTREED_SOCKET to a private path"
    )


def _unreachable(reason: str) -> Failure:
    if reason == link.FOREIGN:
        return foreign_socket()
    if reason == link.FORBIDDEN:
        return operational(
            f"this process may not use {socket_path()}", "other commands work without the daemon"
        )
    return operational(
        f"the daemon on {socket_path()} does not answer",
        f"its pid is in {socket_path()}.lock; other commands work without it",
    )
