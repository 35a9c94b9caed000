"""Serves one client: reads its messages, answers them concurrently, and writes whole replies.

The task that reads a request also answers it. Another task takes over the reading only if the
answer has to wait for something, so an answer from the cache starts no task.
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
from worktreed.server.limits import REQUEST_OVERHEAD_BYTES, LimitExceeded, MemoryQuota

# Reading pauses while more than this is unsent, so that a client that never reads its replies uses
# a bounded amount of memory.
_MAX_UNSENT_BYTES = 1 << 20
# The fixed overhead that each request reserves also covers a decoded message of this size.
_MAX_UNCOUNTED_BYTES = 256
# A longer message is decoded in a thread, so that other clients are served meanwhile.
_MAX_INLINE_DECODE_BYTES = 1 << 18
# Only one such thread runs at a time. Each further thread would compete with the event loop for the
# interpreter lock, and no message would be decoded sooner.
_decode_lock = asyncio.Lock()
# A follow-up is work that starts after a request's reply has been sent.
FollowUp = Callable[[], Coroutine[Any, Any, None]]
_follow_ups: ContextVar[list[FollowUp]] = ContextVar("follow-ups")


class Connection:
    """One client's connection, with its requests in flight and its subscriptions."""

    def __init__(
        self,
        client: socket.socket,
        pid: int,
        answer: Callable[["Connection", Any], Awaitable[None]],
    ) -> None:
        self.pid = pid
        # This event is set when no more messages will arrive. The client may still be waiting for
        # replies.
        self.input_ended = anyio.Event()
        self.cancelled_when_input_ends: set[anyio.CancelScope] = set()
        self.in_flight = 0
        # These scopes cancel the requests in flight, and are keyed by request id.
        self.cancellable: dict[object, anyio.CancelScope] = {}
        # These scopes cancel the subscriptions, and are keyed by the repository's git directory.
        self.subscriptions: dict[str, anyio.CancelScope] = {}
        # This holds the `path` param that began each subscription, under the same key.
        self.subscription_paths: dict[str, str | None] = {}
        # This caches a request context for each method name, with the time when it was made.
        self.contexts: dict[str, tuple[RequestContext, float]] = {}
        self._answer = answer
        self.quota = MemoryQuota()
        self._channel = Channel(client, self.quota)
        self._framer = Framer()
        self._unhandled: collections.deque[bytes] = collections.deque()
        # Once this is true, nothing more is read. If an error ended the reading, `_final_error` is
        # the reply that reports it, which is sent after the remaining messages are handled.
        self._reading_is_over = False
        self._final_error: object = None
        self._current_reader = 0
        # A question is a request that the daemon sends to the client. See `ask`.
        self._question_ids = (f"daemon-{number}" for number in itertools.count(1))
        self._questions: dict[str, anyio.Event] = {}
        self._answers: dict[str, bool | str] = {}

    async def serve(self) -> None:
        """Serve the client until its input has ended and all work and replies are finished."""
        try:
            async with anyio.create_task_group() as self._tasks:
                await self._read(self._current_reader)
            await self.flush()
        finally:
            self._channel.close()
            self.quota.close()

    def after_reply(self, work: FollowUp) -> None:
        """Start `work` once the request that is being served has been answered."""
        _follow_ups.get().append(work)

    def is_disconnected(self) -> bool:
        return self._channel.is_disconnected()

    def send(self, message: object) -> None:
        self.send_json(to_json(message))

    def send_json(self, text: str) -> None:
        body = text.encode()
        before, after = self._framer.frame_for(len(body))
        self._channel.send(b"".join((before, body, after)))

    def send_batch(self, replies: list[bytes]) -> None:
        """Send encoded replies as one JSON array, emptying the list so that none is held twice."""
        # A bracket comes first, and a comma or a bracket follows each reply.
        before, after = self._framer.frame_for(1 + sum(map(len, replies)) + len(replies))
        self._channel.send(before + b"[", already_counted=True)
        while replies:
            reply = replies.pop(0)
            self._channel.send(reply + (b"," if replies else b"]" + after), already_counted=True)

    async def flush(self) -> None:
        await self._channel.drain(0)

    def notify(self, method: str, params: object = None) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def ask(self, method: str, params: object = None) -> bool | str:
        """Send the client a request, and return its answer.

        The answer may never come, so the caller must also watch `input_ended`.
        """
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
        self._current_reader += 1
        self._tasks.start_soon(self._read, self._current_reader)

    async def _read(self, reader_number: int) -> None:
        """Read and answer messages, until the input ends or a newer reader takes over."""
        call_soon, follow_ups = asyncio.get_running_loop().call_soon, list[FollowUp]()
        _follow_ups.set(follow_ups)
        while reader_number == self._current_reader:
            await self._channel.drain(_MAX_UNSENT_BYTES)
            if self._unhandled:
                # One client's backlog must not keep the others waiting.
                await anyio.lowlevel.checkpoint()
            while not (self._unhandled or self._reading_is_over):
                self._split_messages(await self._channel.receive())
            if not self._unhandled:
                self.input_ended.set()
                for scope in self.cancelled_when_input_ends:
                    scope.cancel()
                if self._final_error:
                    self.send(self._final_error)
                return
            # The event loop runs this callback only if the answer waits for something. Otherwise
            # the callback is cancelled, and this task goes on reading.
            successor = call_soon(self._start_reader)
            try:
                await self._handle(self._unhandled.popleft())
            finally:
                successor.cancel()
            while follow_ups:
                self._tasks.start_soon(follow_ups.pop())

    def _split_messages(self, data: bytes) -> None:
        """Queue the messages that this data completes. Empty data means the end of the stream."""
        self._reading_is_over, buffered = not data, len(self._framer)
        try:
            self._unhandled.extend(self._framer.feed(data) if data else self._framer.finish())
            self._reserve(len(self._framer) - buffered, len(self._framer))
        except FramingError as error:
            self._reading_is_over, self._final_error = True, messages.parse_error_reply(error)
        except LimitExceeded as limit:
            self._reading_is_over, self._final_error = True, messages.limit_exceeded_reply(limit)
        if self._reading_is_over:
            self.quota.release(buffered if self._final_error else len(self._framer))
            self._framer.discard()

    def _reserve(self, size: int, message_bytes: int) -> None:
        """Reserve `size` bytes of the memory quota for a message that is `message_bytes` long.

        A short message is always read, so that a cancellation works and a refusal can carry the
        request's id.
        """
        if message_bytes <= REQUEST_OVERHEAD_BYTES:
            self.quota.force_reserve(size)
        else:
            self.quota.reserve(size)

    async def _decode(self, text: bytes) -> Any:
        if len(text) <= _MAX_INLINE_DECODE_BYTES:
            return messages.decode(text)
        async with _decode_lock:
            return await finish_in_thread(messages.decode, text)

    async def _handle(self, text: bytes) -> None:
        size = 0
        try:
            try:
                if len(text) <= _MAX_UNCOUNTED_BYTES:
                    message = messages.decode(text)
                else:
                    self._reserve(estimate := messages.decoded_size(text), len(text))
                    size = estimate
                    message = await self._decode(text)
            except ValueError as error:
                return self.send(messages.parse_error_reply(error))
            except LimitExceeded as limit:
                return self.send(messages.limit_exceeded_reply(limit))
            if not self._accept_if_answer(message):
                await self._answer(self, message)
        finally:
            if size:
                self.quota.release(size)

    def _accept_if_answer(self, message: object) -> bool:
        """If the message answers a pending `ask`, deliver the answer and return True."""
        if self._questions and isinstance(message, dict):
            id, answer = message.get("id"), message.get("result")
            if isinstance(id, str) and id in self._questions and isinstance(answer, bool | str):
                self._answers[id] = answer
                self._questions[id].set()
                return True
        return False
