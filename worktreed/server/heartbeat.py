"""Keeps a running command and its shim aware of each other."""

import asyncio

import anyio

from worktreed.server.connection import Connection

_HEARTBEAT_S = 0.5


class Heartbeat:
    """While its block runs, this sends heartbeats, and cancels `command` if the shim hangs up.

    The heartbeats let the shim tell a slow command from a daemon that is stuck. They come from a
    timer, because starting and cancelling a task takes longer than an answer from the cache.
    """

    def __init__(self, connection: Connection, command: anyio.CancelScope) -> None:
        self._connection, self._command = connection, command

    def __enter__(self) -> None:
        self._connection.cancelled_when_input_ends.add(self._command)
        if self._connection.input_ended.is_set():
            self._command.cancel()
        self._schedule()

    def __exit__(self, *_error: object) -> None:
        self._timer.cancel()
        self._connection.cancelled_when_input_ends.remove(self._command)

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_HEARTBEAT_S, self._beat)

    def _beat(self) -> None:
        if not self._connection.input_ended.is_set():
            self._connection.notify("cli.alive")
            self._schedule()
