"""Keeps a forge's answers, so that a repository costs one request a minute whoever asks.

An answer is a reply or the reason why there was none. Each is a file in the state directory, which
the daemon and commands that run without it share. Its name depends on the repository and on the
login, so that no caller gets an answer that was made for another login.
"""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import anyio

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import Failure
from worktreed.base.locks import locked
from worktreed.base.paths import names_in, read_text, state_dir
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.forge.programs import ForgeFailure, Login, ask_forge
from worktreed.forge.replies import Question, Reply
from worktreed.worktrees.remote_projects import RemoteAddress

# A reply lasts this long for each `_BRANCHES_PER_LIFETIME` branches. A forge charges by the size of
# a query, and most of the user's hourly allowance must be left for other uses.
_REPLY_LIFETIME_S, _BRANCHES_PER_LIFETIME = 60, 25
_FAILURE_LIFETIME_S = 30
# While the daemon renews an answer, it goes on giving the old one for this much longer.
_GRACE_S = 300
_BRIEF_WAIT_S = 2
_UNUSED_FILE_LIFETIME_S = 86400
_MAX_ANSWERS_IN_MEMORY = 64


class Patience(Enum):
    """How long a caller of the daemon waits for the forge. Without the daemon, everyone waits."""

    NONE = auto()
    BRIEF = auto()
    UNTIL_ANSWERED = auto()


@dataclass(frozen=True, slots=True)
class Lookup:
    """One caller's question about one repository."""

    common_dir: str
    login: Login
    address: RemoteAddress
    question: Question
    timeout_s: float


class Answer(Model):
    """The outcome of one lookup. It has either a reply or a problem."""

    question: Question
    reply: Reply | None = None
    problem: str | None = None
    timed_out: bool = False
    answered_at: float = 0
    login_stamp: list[int] = []  # noqa: RUF012

    def is_current(self, grace_s: float = 0) -> bool:
        lifetime_s = _REPLY_LIFETIME_S * max(
            math.ceil(len(self.question) / _BRANCHES_PER_LIFETIME), 1
        )
        lifetime_s = lifetime_s if self.reply else _FAILURE_LIFETIME_S
        return 0 <= time.time() - self.answered_at < lifetime_s + grace_s

    def covers(self, question: Question) -> bool:
        return self.reply is None or self.question.covers(question)


async def look_up(lookup: Lookup) -> Answer:
    """Ask the forge, without the cache."""
    answer = Answer(lookup.question)
    try:
        answer.reply = await ask_forge(
            lookup.login, lookup.address, lookup.question, lookup.timeout_s
        )
    except ForgeFailure as failure:
        answer.problem, answer.timed_out = failure.message, failure.timed_out
    # The stamp is taken last, because glab rewrites its file when it renews a login.
    answer.answered_at, answer.login_stamp = time.time(), lookup.login.stamp()
    return answer


@dataclass(slots=True)
class _Renewal:
    """A lookup that the daemon runs in the background."""

    began: float = field(default_factory=anyio.current_time)
    ended: anyio.Event = field(default_factory=anyio.Event)
    listeners: set[Callable[[], None]] = field(default_factory=set)


class AnswerCache:
    """Gives current answers. With a supervisor, it can renew them while nobody waits."""

    def __init__(self, supervisor: Supervisor | None = None) -> None:
        self._supervisor = supervisor
        self._in_memory: dict[str, Answer] = {}
        self._renewals: dict[str, _Renewal] = {}

    async def answer(
        self,
        lookup: Lookup,
        patience: Patience,
        *,
        fresh: bool = False,
        on_renewal: Callable[[], None] | None = None,
    ) -> Answer:
        """Return the best answer that is to be had in time. It may not cover the whole question.

        If that leaves a lookup running, `on_renewal` is called at its end.
        """
        key = to_json([lookup.common_dir, str(lookup.address.project), lookup.login.digest()])
        path = f"{state_dir()}/pull-requests/{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        if fresh:
            return await self._renew(path, lookup, not_before=time.time())
        known = await self._known(path, lookup)
        if known and _serves(known, lookup):
            return known
        if patience is Patience.UNTIL_ANSWERED or self._supervisor is None:
            return await self._renew(path, lookup)
        renewal = self._renewals.get(path) or self._start_renewal(self._supervisor, path, lookup)
        if on_renewal:
            renewal.listeners.add(on_renewal)
        is_usable = known and known.is_current(_GRACE_S) and known.covers(lookup.question)
        if patience is Patience.BRIEF and not is_usable and not (known and known.timed_out):
            # The time counts from the lookup's start, so a silent forge delays only the first call.
            with anyio.CancelScope(deadline=renewal.began + _BRIEF_WAIT_S):
                await renewal.ended.wait()
                known = await self._known(path, lookup)
        return known if known and known.is_current(_GRACE_S) else Answer(Question())

    async def _known(self, path: str, lookup: Lookup) -> Answer | None:
        """Return the latest answer for this login, however old it is."""
        stamp, remembered = lookup.login.stamp(), self._in_memory.get(path)
        if remembered and remembered.login_stamp == stamp and _serves(remembered, lookup):
            return remembered
        stored = await read_in_thread(_read, path)
        answers = [each for each in (remembered, stored) if each and each.login_stamp == stamp]
        # An answer from the future was made before the clock was set back.
        answers = [each for each in answers if each.answered_at <= time.time()]
        if latest := max(answers, key=lambda each: each.answered_at, default=None):
            self._remember(path, latest)
        return latest

    def _remember(self, path: str, answer: Answer) -> None:
        self._in_memory.pop(path, None)
        self._in_memory[path] = answer
        if len(self._in_memory) > _MAX_ANSWERS_IN_MEMORY:
            del self._in_memory[next(iter(self._in_memory))]

    def _start_renewal(self, supervisor: Supervisor, path: str, lookup: Lookup) -> _Renewal:
        renewal = self._renewals[path] = _Renewal()

        async def run() -> None:
            try:
                await self._renew(path, lookup)
            finally:
                del self._renewals[path]
                renewal.ended.set()
            for listener in renewal.listeners:
                listener()

        supervisor.run_once("pull_requests", run, path=lookup.common_dir)
        return renewal

    async def _renew(self, path: str, lookup: Lookup, not_before: float = 0) -> Answer:
        """Ask the forge, unless whoever held the lock before us has just done so."""
        async with contextlib.AsyncExitStack() as stack:
            has_lock = False
            # A sandbox may forbid writing here. The forge is then asked without storing its answer.
            with contextlib.suppress(OSError, Failure):
                await finish_in_thread(_make_folder, os.path.dirname(path))
                await stack.enter_async_context(locked(f"{path}.lock", 2 * lookup.timeout_s))
                has_lock = True
            known = await self._known(path, lookup)
            if known and known.answered_at >= not_before and _serves(known, lookup):
                return known
            self._remember(path, answer := await look_up(lookup))
            if has_lock:
                with contextlib.suppress(OSError):
                    await finish_in_thread(_write, path, answer)
            return answer


def _serves(answer: Answer, lookup: Lookup) -> bool:
    return answer.is_current() and answer.covers(lookup.question)


def _make_folder(folder: str) -> None:
    for each in (state_dir(), folder):
        os.makedirs(each, 0o700, exist_ok=True)


def _read(path: str) -> Answer | None:
    with contextlib.suppress(OSError, ValueError):
        return from_json(read_text(f"{path}.json") or "", Answer)
    return None


def _write(path: str, answer: Answer) -> None:
    """Store the answer, and delete those that nobody has renewed for a day."""
    write_own_file(f"{path}.json", to_json(answer).encode(), mode=0o600, durable=False)
    os.utime(f"{path}.lock")
    for name in names_in(folder := os.path.dirname(path)):
        if time.time() - os.stat(file := f"{folder}/{name}").st_mtime > _UNUSED_FILE_LIFETIME_S:
            delete_own_file(file)
