"""One client: reads its messages, answers them concurrently, and writes whole replies.

The task that reads a request answers it too, and only if it has to wait does another task take
over the reading. So a warm answer starts no task.
"""

import asyncio
import collections
import itertools
import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any

import anyio

from worktreed.api.request_context import RequestContext
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import to_json
from worktreed.server import messages
from worktreed.server.channel import Channel
from worktreed.server.framing import Framer, FramingError
from worktreed.server.limits import REQUEST_BYTES, OverLimit, Share

# Past this we stop reading, so a client that never collects its replies costs bounded memory.
_MAX_UNSENT_BYTES = 1 << 20
# A longer message is decoded in a thread, so that other clients are served meanwhile.
_MAX_QUICK_BYTES = 1 << 18
# One at a time: each further thread would take the interpreter from the loop, and none is sooner.
_decoding = asyncio.Lock()
Sequel = Callable[[], Coroutine[Any, Any, None]]
_sequels: ContextVar[list[Sequel]] = ContextVar("sequels")


class Connection:
    def __init__(
        self,
        client: socket.socket,
        pid: int,
        answer: Callable[["Connection", Any], Awaitable[None]],
    ) -> None:
        self.pid = pid
        # Set when the client has no more to say. It may still be waiting for replies.
        self.ended = anyio.Event()
        self.in_flight = 0
        # What ends each request in flight, by its id, and each subscription, by its repository.
        self.cancellable: dict[object, anyio.CancelScope] = {}
        self.subscriptions: dict[str, anyio.CancelScope] = {}
        self.subscribed_by: dict[str, str | None] = {}
        # By method, with the time that each was made.
        self.contexts: dict[str, tuple[RequestContext, float]] = {}
        self._answer = answer
        self.share = Share()
        self._channel = Channel(client, self.share)
        self._framer = Framer()
        self._texts: collections.deque[bytes] = collections.deque()
        # Nothing more will be read, and `_last_reply` follows the texts that are left.
        self._is_read_out = False
        self._last_reply: object = None
        self._readers = 0
        self._question_ids = (f"daemon-{number}" for number in itertools.count(1))
        self._questions: dict[str, anyio.Event] = {}
        self._answers: dict[str, bool | str] = {}

    async def serve(self) -> None:
        try:
            async with anyio.create_task_group() as self._tasks:
                self._start_reader()
            await self.flush()
        finally:
            self._channel.close()
            self.share.close()

    def after_reply(self, work: Sequel) -> None:
        """Start `work` once the request that is being served has been answered."""
        _sequels.get().append(work)

    def is_gone(self) -> bool:
        return self._channel.is_gone()

    def send(self, message: object) -> None:
        body = to_json(message).encode()
        before, after = self._framer.frame_for(len(body))
        self._channel.send(b"".join((before, body, after)))

    def send_batch(self, replies: list[bytes]) -> None:
        """Empties the list as it goes, so that no reply is in memory twice."""
        # A bracket comes first, and a comma or a bracket follows each reply.
        before, after = self._framer.frame_for(1 + sum(map(len, replies)) + len(replies))
        self._channel.send(before + b"[", was_held=True)
        while replies:
            reply = replies.pop(0)
            self._channel.send(reply + (b"," if replies else b"]" + after), was_held=True)

    async def flush(self) -> None:
        await self._channel.catch_up(0)

    def notify(self, method: str, params: object = None) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def ask(self, method: str, params: object = None) -> bool | str:
        """The client's answer. The caller watches `ended` in case it never comes."""
        id = next(self._question_ids)
        answered = self._questions[id] = anyio.Event()
        try:
            self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}})
            await answered.wait()
            return self._answers[id]
        finally:
            del self._questions[id]
            self._answers.pop(id, None)

    def _start_reader(self) -> None:
        self._readers += 1
        self._tasks.start_soon(self._read, self._readers)

    async def _read(self, turn: int) -> None:
        call_soon, sequels = asyncio.get_running_loop().call_soon, list[Sequel]()
        _sequels.set(sequels)
        while turn == self._readers:
            await self._channel.catch_up(_MAX_UNSENT_BYTES)
            if self._texts:
                # One client's backlog must not keep the others waiting.
                await anyio.lowlevel.checkpoint()
            while not (self._texts or self._is_read_out):
                self._cut(await self._channel.receive())
            if not self._texts:
                self.ended.set()
                if self._last_reply:
                    self.send(self._last_reply)
                return
            # The loop gets to this only if the answer waits for something.
            successor = call_soon(self._start_reader)
            try:
                await self._handle(self._texts.popleft())
            finally:
                successor.cancel()
            while sequels:
                self._tasks.start_soon(sequels.pop())

    def _cut(self, data: bytes) -> None:
        self._is_read_out, buffered = not data, len(self._framer)
        try:
            self._texts.extend(self._framer.feed(data) if data else self._framer.finish())
            self._hold(len(self._framer) - buffered, len(self._framer))
        except FramingError as error:
            self._is_read_out, self._last_reply = True, messages.unreadable(error)
        except OverLimit as limit:
            self._is_read_out, self._last_reply = True, messages.over_limit(limit)
        if self._is_read_out:
            self.share.give_back(buffered if self._last_reply else len(self._framer))
            self._framer.discard()

    def _hold(self, size: int, message_bytes: int) -> None:
        """A short message is always read, so that a cancellation works and a refusal has an id."""
        if message_bytes <= REQUEST_BYTES:
            self.share.take_regardless(size)
        else:
            self.share.take(size)

    async def _decode(self, text: bytes) -> Any:
        if len(text) <= _MAX_QUICK_BYTES:
            return messages.decode(text)
        async with _decoding:
            return await finish_in_thread(messages.decode, text)

    async def _handle(self, text: bytes) -> None:
        size = 0
        try:
            try:
                self._hold(wanted := messages.decoded_size(text), len(text))
                size = wanted
                message = await self._decode(text)
            except ValueError as error:
                return self.send(messages.unreadable(error))
            except OverLimit as limit:
                return self.send(messages.over_limit(limit))
            if not self._answers_a_question(message):
                await self._answer(self, message)
        finally:
            self.share.give_back(size)

    def _answers_a_question(self, message: object) -> bool:
        if self._questions and isinstance(message, dict):
            id, answer = message.get("id"), message.get("result")
            if isinstance(id, str) and id in self._questions and isinstance(answer, bool | str):
                self._answers[id] = answer
                self._questions[id].set()
                return True
        return False
