"""Validates JSON-RPC 2.0 requests, calls their handlers, and builds the replies.

The jsonrpcserver library calls each method and shapes its response, but its validators are replaced
by cheaper ones. This module checks the envelope, separately for each member of a batch as the
specification requires. Each method checks its params against its own types. The members of a batch
run in a task group of ours, where a rollback can shield itself from cancellation.
"""

import math
import warnings
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import NoneType
from typing import Any

import anyio
import msgspec

from worktreed.api.daemon import RequestId
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Code, Failure, as_reported_failure
from worktreed.base.logs import bind_log_context
from worktreed.base.wire import to_json
from worktreed.server.connection import Connection
from worktreed.server.limits import (
    MAX_BATCH_SIZE,
    MAX_ID_CHARACTERS,
    MAX_IN_FLIGHT,
    REQUEST_OVERHEAD_BYTES,
    LimitExceeded,
)
from worktreed.server.messages import SERVER_ERROR, error_reply, limit_exceeded_reply

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import JsonRpcError, Success
    from jsonrpcserver.async_dispatcher import call
    from jsonrpcserver.dispatcher import to_response
    from jsonrpcserver.request import Request
    from jsonrpcserver.response import to_serializable_one
    from jsonrpcserver.sentinels import NOID

Handler = Callable[[Connection, object], Awaitable[object]]

_INVALID_REQUEST, _METHOD_NOT_FOUND = -32600, -32601
_ERROR_NUMBERS = {Code.INVALID_PARAMS: -32602, Code.INTERNAL_ERROR: -32603}
# Cancellation works as in the Language Server Protocol, because editors use its libraries.
_CANCEL, _CANCELLED = "$/cancelRequest", -32800
# The event loop runs every task that is ready before it reads again. If all the members of a batch
# ran at once, other clients would have to wait for the whole batch.
_MAX_RUNNING_IN_BATCH = 8
# An id may be a megabyte long, and a few of those would rotate everything else out of the log.
_MAX_LOGGED_ID_CHARACTERS = 100


class CurrentRequest(msgspec.Struct, frozen=True):
    """The request that this task is answering."""

    connection: Connection
    # The id is None for a notification, which gets no reply.
    id: RequestId


current_request: ContextVar[CurrentRequest] = ContextVar("current request")


class Dispatcher:
    """Routes each request to the handler of its method, and enforces the limits on requests."""

    def __init__(self, handlers: dict[str, Handler]) -> None:
        self._methods = {name: _adapt(handler) for name, handler in handlers.items()}

    async def answer(self, connection: Connection, message: object) -> None:
        """Answer one decoded message, which is a single request or a batch."""
        if not isinstance(message, list):
            if (reply := await self._reply_to(connection, message)) is not None:
                connection.send(reply)
        elif not message:
            connection.send(_invalid_request_reply("a batch must hold at least one request"))
        elif len(message) > MAX_BATCH_SIZE:
            connection.send(
                limit_exceeded_reply(f"the batch has more than {MAX_BATCH_SIZE:,} requests")
            )
        else:
            await self._answer_batch(connection, message)

    async def _answer_batch(self, connection: Connection, batch: list[object]) -> None:
        """Run the batch's requests concurrently, and send their replies together, in order.

        Finished replies count towards the memory limit. Once they fill it, the remaining requests
        are refused.
        """
        replies: dict[int, bytes] = {}
        semaphore = anyio.Semaphore(_MAX_RUNNING_IN_BATCH)

        async def answer_member(position: int, member: object) -> None:
            if (reply := await self._reply_to(connection, member, semaphore)) is not None:
                replies[position] = to_json(reply).encode()
                connection.quota.force_reserve(len(replies[position]))

        try:
            async with anyio.create_task_group() as members:
                for position, member in enumerate(batch):
                    members.start_soon(answer_member, position, member)
                    await anyio.lowlevel.checkpoint()
        finally:
            connection.quota.release(sum(map(len, replies.values())))
        if replies:
            connection.send_batch([replies.pop(position) for position in sorted(replies)])

    async def _reply_to(
        self, connection: Connection, message: object, semaphore: anyio.Semaphore | None = None
    ) -> object:
        """Run one request and return its reply, or None if no reply is to be sent."""
        if not isinstance(message, dict):
            return _invalid_request_reply("a request must be a JSON object")
        id, name, params = message.get("id"), message.get("method"), message.get("params")
        if not _is_id(id):
            return _invalid_request_reply("`id` must be a string, a number or null")
        if isinstance(id, str) and len(id) > MAX_ID_CHARACTERS:
            return limit_exceeded_reply(f"the id has more than {MAX_ID_CHARACTERS:,} characters")
        if message.get("jsonrpc") != "2.0" or not isinstance(name, str):
            return _invalid_request_reply(
                'a request needs "jsonrpc": "2.0" and a string `method`', id
            )
        if not isinstance(params, (dict, list, NoneType)):
            return _invalid_request_reply("`params` must be an object", id)
        if name == _CANCEL and "id" not in message:
            target = params.get("id") if isinstance(params, dict) else None
            if _is_id(target) and target in connection.cancellable:
                connection.cancellable[target].cancel()
            return None
        if name not in self._methods:
            hint = "the methods are " + ", ".join(self._methods)
            reply = error_reply(_METHOD_NOT_FOUND, "METHOD_NOT_FOUND", "Method not found", hint, id)
            return reply if "id" in message else None
        if connection.in_flight >= MAX_IN_FLIGHT:
            cause = f"the connection has {MAX_IN_FLIGHT:,} requests in flight"
            return limit_exceeded_reply(cause, id) if "id" in message else None
        # Editors send null, [] or nothing for "no params".
        request = Request(name, [params or {}], message.get("id", NOID))
        connection.in_flight += 1
        try:
            if "id" not in message:
                await self._call(connection, request, semaphore)
                return None
            with anyio.CancelScope() as connection.cancellable[id]:
                result = await self._call(connection, request, semaphore)
                return to_serializable_one(to_response(request, result))
        except LimitExceeded as limit:
            return limit_exceeded_reply(limit, id) if "id" in message else None
        finally:
            connection.in_flight -= 1
            connection.cancellable.pop(request.id, None)
        # Only a request that was cancelled gets here.
        hint = "a change that was under way is undone, or can be resumed"
        return error_reply(_CANCELLED, "CANCELLED", "Request cancelled", hint, id)

    async def _call(
        self, connection: Connection, request: Request, semaphore: anyio.Semaphore | None
    ) -> Any:
        """Call the method. This may raise LimitExceeded, but never once the method has begun."""
        connection.quota.reserve(REQUEST_OVERHEAD_BYTES)
        try:
            if semaphore is None:
                return await self._run_method(connection, request)
            async with semaphore:
                # While this request waited, earlier replies of its batch may have filled the limit.
                connection.quota.require_room(1)
                return await self._run_method(connection, request)
        finally:
            connection.quota.release(REQUEST_OVERHEAD_BYTES)

    def _run_method(self, connection: Connection, request: Request) -> Awaitable[Any]:
        id = None if request.id is NOID else request.id
        current_request.set(CurrentRequest(connection, id))
        logged_id = id[:_MAX_LOGGED_ID_CHARACTERS] if isinstance(id, str) else id
        bind_log_context(client_pid=connection.pid, request_id=logged_id, method=request.method)
        return call(request, connection, self._methods[request.method])


def _adapt(handler: Handler) -> Callable[..., Any]:
    """Wrap a handler so that it returns and raises the types that jsonrpcserver expects."""

    async def adapted(connection: Connection, params: object) -> Any:
        try:
            return Success(await handler(connection, params))
        except Exception as error:
            if not isinstance(error, Failure):
                log_error("request", error)
            failure = as_reported_failure(error, "the request")
            data = {"code": failure.code, "hint": failure.hint}
            raise JsonRpcError(
                _ERROR_NUMBERS.get(failure.code, SERVER_ERROR), failure.whole_message, data
            ) from None

    return adapted


def _is_id(id: object) -> bool:
    return id is None or type(id) in (str, int) or (type(id) is float and math.isfinite(id))


def _invalid_request_reply(rule: str, id: object = None) -> object:
    return error_reply(_INVALID_REQUEST, "INVALID_REQUEST", "Invalid request", rule, id)
