"""A typed, blocking client for the daemon's socket: call, cancel and subscribe.

    with Client() as client:
        state = client.call(precheck.precheck, QueryParams(path="/src/shop")).state

The client starts no daemon; cli/daemon_control.py does that. It sends nothing to a socket on which
another user listens. A client must be used by one thread at a time, except that another thread may
call `interrupt`, or `cancel` while the first one only waits.

The daemon may be older or newer than this code. So the client leaves out each param that has its
default value, ignores the fields and notifications that it does not know, and reports an unknown
error code as OPERATIONAL_ERROR. A caller that must accept a result of any shape asks for less of
it, with `returning`.
"""

import collections
import contextlib
import itertools
import json
import select
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import msgspec

from worktreectl import connection
from worktreectl.address import socket_path
from worktreed.api.daemon import (
    Changed,
    DaemonStatus,
    Progress,
    StopResult,
    SubscribeParams,
    SubscribeResult,
    UnsubscribeResult,
)
from worktreed.api.method import Method, Params
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.wire import Model, to_json

Given = TypeVar("Given", bound=Model)
Result = TypeVar("Result")
JsonObject = dict[str, Any]


@dataclass(frozen=True)
class Signature(Generic[Given, Result]):
    """A method's name and types, which is all that a caller needs of a `Method`."""

    name: str
    params: type[Given]
    result: type[Result]


# server/handlers.py implements these methods, and this layer may not import it.
SUBSCRIBE = Signature("subscribe", SubscribeParams, SubscribeResult)
UNSUBSCRIBE = Signature("unsubscribe", SubscribeParams, UnsubscribeResult)
DAEMON_STATUS = Signature("daemon.status", Params, DaemonStatus)
DAEMON_SETTLE = Signature("daemon.settle", Params, DaemonStatus)
DAEMON_STOP = Signature("daemon.stop", Params, StopResult)


def returning(
    method: Method[Given, Any] | Signature[Given, Any], result: type[Result]
) -> Signature[Given, Result]:
    """Return the same method with another result type, such as only the fields that are needed."""
    return Signature(method.name, method.params, result)


class Unreachable(Failure):
    """Raised when there is no usable connection to a daemon. `reason` says why, as in the shim."""

    def __init__(self, reason: str) -> None:
        path = socket_path()
        if reason == connection.ABSENT:
            message, hint = f"no daemon is listening on {path}", "run `worktreectl daemon start`"
        elif reason == connection.OTHER_USER:
            message = f"another user is listening on {path}"
            hint = "set WORKTREED_SOCKET to a private path"
        elif reason == connection.FORBIDDEN:
            message = f"this process may not use {path}"
            hint = "other commands work without the daemon"
        else:
            message = f"the daemon on {path} does not answer"
            hint = f"its pid is in {path}.lock; other commands work without it"
        super().__init__(Code.OPERATIONAL_ERROR, message, hint)
        self.reason = reason


class Cancelled(Failure):
    """Raised when the daemon ended the request because of `Client.cancel`."""


@dataclass
class PendingCall(Generic[Result]):
    """A request that has been sent. `Client.wait` returns its result."""

    id: int
    method: str
    result_type: type[Result]
    on_progress: Callable[[Progress], object] | None
    reply: JsonObject | None = None


class RawEvent(NamedTuple):
    """A subscription's first state, or a later change, with every field that the daemon sent."""

    kind: Literal["state", "changed"]
    fields: JsonObject

    def typed(self) -> SubscribeResult | Changed:
        if self.kind == "state":
            return _convert(self.fields, SubscribeResult, SUBSCRIBE.name)
        return _convert(self.fields, Changed, SUBSCRIBE.name)


class Client:
    """One connection to the daemon. Every method raises `Unreachable` once the connection is lost.

    `timeout_s` is how long the daemon may stay silent while a reply is due. None means no limit.
    """

    def __init__(self, *, timeout_s: float | None = None) -> None:
        try:
            self._connection = connection.Connection()
        except connection.Unreachable as unreachable:
            raise Unreachable(unreachable.reason) from None
        self._timeout_s = timeout_s
        self._ids = itertools.count(1)
        self._pending: dict[int, PendingCall[Any]] = {}
        self._changes: collections.deque[JsonObject] = collections.deque()
        self._lines: collections.deque[bytes] = collections.deque()
        self._partial_line = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the connection and its subscriptions. A change that is running goes on."""
        self._connection.socket.close()

    def interrupt(self) -> None:
        """End the connection from another thread. A method that is waiting raises `Unreachable`."""
        with contextlib.suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)

    def call(
        self,
        method: Method[Given, Result] | Signature[Given, Result],
        params: Given,
        *,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Result:
        """Return the method's result, or raise its error as a `Failure`."""
        return self.wait(self.start(method, params, on_progress=on_progress))

    def start(
        self,
        method: Method[Given, Result] | Signature[Given, Result],
        params: Given,
        *,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> PendingCall[Result]:
        """Send a request without waiting for its reply.

        `on_progress` gets the request's `progress` notifications whenever this client is reading.
        """
        return self._start(method.name, _without_defaults(params), method.result, on_progress)

    def wait(self, call: PendingCall[Result]) -> Result:
        """Return the result of a started request, or raise its error as a `Failure`."""
        while call.reply is None:
            if not self._read_message(self._timeout_s):
                raise Unreachable(connection.NO_ANSWER)
        if "error" in call.reply:
            raise _failure_from(call.reply["error"])
        return _convert(call.reply["result"], call.result_type, call.method)

    def cancel(self, call: PendingCall[Any]) -> None:
        """Ask the daemon to end a request, as Ctrl-C would.

        `wait` then raises `Cancelled`, unless the request had already finished.
        """
        self._send(method="$/cancelRequest", params={"id": call.id})

    def subscribe(
        self, path: str | None, *, idle_s: float | None = None
    ) -> Iterator[SubscribeResult | Changed | None]:
        """Yield the state of the repository at `path`, or of all, and then each change.

        With `idle_s`, None is yielded whenever nothing has come for that long. The changes of all
        of a connection's subscriptions come in one stream, so use one client for each iterator.
        """
        for event in self.subscribe_raw(path, idle_s=idle_s):
            yield event.typed() if event else None

    def subscribe_raw(
        self,
        path: str | None,
        *,
        idle_s: float | None = None,
        more_params: JsonObject | None = None,
    ) -> Iterator[RawEvent | None]:
        """Do as `subscribe` does, for a caller that passes on what a daemon of any version says."""
        call = self._start(SUBSCRIBE.name, {"path": path, **(more_params or {})}, JsonObject, None)
        while call.reply is None and idle_s is not None:
            if not self._read_message(idle_s):
                yield None
        yield RawEvent("state", self.wait(call))
        while True:
            if self._changes:
                yield RawEvent("changed", self._changes.popleft())
            elif not self._read_message(idle_s):
                yield None

    def _start(
        self,
        method: str,
        params: JsonObject,
        result_type: type[Result],
        on_progress: Callable[[Progress], object] | None,
    ) -> PendingCall[Result]:
        call = PendingCall(next(self._ids), method, result_type, on_progress)
        self._send(id=call.id, method=method, params=params)
        self._pending[call.id] = call
        return call

    def _send(self, **message: object) -> None:
        try:
            self._connection.send(**message)
        except connection.Unreachable as unreachable:
            raise Unreachable(unreachable.reason) from None

    def _read_message(self, timeout_s: float | None) -> bool:
        """Read and deliver one message. Return False if the daemon was silent for `timeout_s`."""
        # `Connection.receive` is not used, because it cannot tell silence from a lost connection.
        while not self._lines:
            if not select.select([self._connection.socket], [], [], timeout_s)[0]:
                return False
            try:
                chunk = self._connection.socket.recv(1 << 16)
            except OSError:
                chunk = b""
            if not chunk:
                raise Unreachable(connection.NO_ANSWER)
            *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
            self._lines += lines
        self._deliver(json.loads(self._lines.popleft()))
        return True

    def _deliver(self, message: JsonObject) -> None:
        if message.get("method") == "changed":
            self._changes.append(message["params"])
        elif message.get("method") == "progress":
            self._deliver_progress(message["params"])
        elif "method" not in message:
            if call := self._pending.pop(message.get("id", 0), None):
                call.reply = message
            elif "error" in message:
                # An error with a null id is about the connection, as when there are too many.
                raise _failure_from(message["error"])

    def _deliver_progress(self, params: JsonObject) -> None:
        for call in self._pending.values():
            # An older daemon sends no id. Its progress goes to the oldest request of that method.
            if params.get("id", call.id) == call.id and params.get("method") == call.method:
                if call.on_progress:
                    call.on_progress(_convert({**params, "id": call.id}, Progress, call.method))
                return


def _without_defaults(params: Model) -> JsonObject:
    """Return the params as JSON, less the defaults. A daemon refuses a param that it lacks."""
    given = {}
    for field in msgspec.structs.fields(params):
        has_factory = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if has_factory else field.default
        if (value := getattr(params, field.name)) != default:
            given[field.encode_name] = json.loads(to_json(value))
    return given


def _convert(value: object, kind: type[Result], method: str) -> Result:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise operational_failure(
            f"cannot read the daemon's answer to {method}: {error}",
            "the daemon may be of another version; `worktreectl daemon start` replaces it",
        ) from None


def _failure_from(error: JsonObject) -> Failure:
    name, hint = error["data"]["code"], error["data"]["hint"]
    kind = Cancelled if name == "CANCELLED" else Failure
    return kind(Code.__members__.get(name, Code.OPERATIONAL_ERROR), error["message"], hint)
