"""Runs a call that may take very long, and ends it when its client goes or the daemon stops."""

from collections.abc import Awaitable, Callable

import anyio

from worktreed.base.errors import Failure, operational_failure
from worktreed.base.logs import log
from worktreed.server.connection import Connection

_CHECK_EVERY_S = 1


def stopping_failure() -> Failure:
    return operational_failure("the daemon is stopping", "reconnect, and send the request again")


async def call_while_wanted(
    call: Callable[[], Awaitable[object]], connection: Connection, stop_began: anyio.Event
) -> object:
    async def cancel_at_hangup() -> None:
        await connection.input_ended.wait()
        # A client that has closed only its sending half, as socat does, is still listening.
        while not connection.is_disconnected():  # noqa: ASYNC110
            await anyio.sleep(_CHECK_EVERY_S)
        log.info("request.abandoned")
        tasks.cancel_scope.cancel()

    async def cancel_at_stop() -> None:
        await stop_began.wait()
        tasks.cancel_scope.cancel()

    # After a hangup this failure is sent too, but nobody reads it.
    failure = stopping_failure()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_at_hangup)
        tasks.start_soon(cancel_at_stop)
        try:
            return await call()
        except Failure as error:
            # It is raised outside the task group, which would wrap it in an exception group.
            failure = error
        finally:
            tasks.cancel_scope.cancel()
    raise failure
