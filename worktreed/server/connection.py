"""One client: reads its messages, answers them concurrently, and writes whole replies."""

import contextlib
import itertools
import json
import select
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.abc import SocketAttribute, SocketStream

from worktreed.base.wire import to_json
from worktreed.server.framing import Framer, FramingError

PARSE_ERROR = -32700
# Past this we stop reading, so a client that never collects its replies costs bounded memory.
_MOST_IN_FLIGHT = 256
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)
Sequel = Callable[[], Coroutine[Any, Any, None]]
_sequels: ContextVar[list[Sequel]] = ContextVar("sequels")


def error_reply(number: int, code: str, message: str, hint: str, id: object = None) -> object:
    error = {"code": number, "message": message, "data": {"code": code, "hint": hint}}
    return {"jsonrpc": "2.0", "error": error, "id": id}


class Connection:
    def __init__(self, stream: SocketStream, pid: int) -> None:
        self.pid = pid
        # Set when the client has no more to say. It may still be waiting for replies.
        self.ended = anyio.Event()
        # What ends each request in flight, by its id, and each subscription, by its repository.
        self.cancellable: dict[object, anyio.CancelScope] = {}
        self.subscriptions: dict[str, anyio.CancelScope] = {}
        self.subscribed_by: dict[str, str | None] = {}
        self._stream = stream
        self._framer = Framer()
        self._sending = anyio.Lock(fast_acquire=True)
        self._in_flight = anyio.Semaphore(_MOST_IN_FLIGHT, fast_acquire=True)
        self._question_ids = (f"daemon-{number}" for number in itertools.count(1))
        self._questions: dict[str, anyio.Event] = {}
        self._answers: dict[str, bool | str] = {}

    async def serve(self, answer: Callable[["Connection", Any], Awaitable[None]]) -> None:
        async def handle(message: object) -> None:
            _sequels.set([])
            try:
                await answer(self, message)
            finally:
                self._in_flight.release()
            for sequel in _sequels.get():
                requests.start_soon(sequel)

        async with anyio.create_task_group() as requests:
            try:
                async for text in self._messages():
                    try:
                        message = json.loads(text.decode(), parse_constant=_refuse_constant)
                    except (ValueError, RecursionError) as error:
                        await self._refuse(str(error))
                        continue
                    if not self._answers_a_question(message):
                        await self._in_flight.acquire()
                        requests.start_soon(handle, message)
            except FramingError as error:
                await self._refuse(str(error))
            finally:
                self.ended.set()

    def after_reply(self, work: Sequel) -> None:
        """Start `work` once the request that is being served has been answered."""
        _sequels.get().append(work)

    def is_gone(self) -> bool:
        """Whether the client has closed its receiving half too."""
        hangup = select.poll()
        hangup.register(self._stream.extra(SocketAttribute.raw_socket), 0)
        return bool(hangup.poll(0))

    async def send(self, message: object) -> None:
        """A client that has gone is no error: its request was served all the same."""
        data = self._framer.frame(to_json(message).encode())
        with contextlib.suppress(*_GONE):
            async with self._sending:
                await self._stream.send(data)

    async def notify(self, method: str, params: object = None) -> None:
        await self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def ask(self, method: str, params: object = None) -> bool | str:
        """The client's answer. The caller watches `ended` in case it never comes."""
        id = next(self._question_ids)
        answered = self._questions[id] = anyio.Event()
        try:
            await self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}})
            await answered.wait()
            return self._answers[id]
        finally:
            del self._questions[id]
            self._answers.pop(id, None)

    def _answers_a_question(self, message: object) -> bool:
        if isinstance(message, dict) and isinstance(message.get("result"), bool | str):
            id = message.get("id")
            if isinstance(id, str) and id in self._questions:
                self._answers[id] = message["result"]
                self._questions[id].set()
                return True
        return False

    async def _messages(self) -> AsyncIterator[bytes]:
        with contextlib.suppress(*_GONE):
            async for data in self._stream:
                for message in self._framer.feed(data):
                    yield message
        for message in self._framer.finish():
            yield message

    async def _refuse(self, cause: str) -> None:
        hint = "send UTF-8 JSON, one text a line or each after a Content-Length header"
        await self.send(error_reply(PARSE_ERROR, "PARSE_ERROR", f"Parse error: {cause}", hint))


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
