"""Decides when a session has become `waiting`, `done` or `failed`, so that each is notified once.

A session's state can change with no event, or just after one. So its state is compared with the
last one seen, both at its events and, while it is working or waiting, between them. What was last
seen is kept in one file, which the daemon and the hooks that run without it share under a lock.
Only sessions in a repository that sets `worktreed.notify` are in that file. Everything here does
blocking I/O.
"""

import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from worktreed.agents.current_state import CurrentState, current_state
from worktreed.agents.live_sessions import LiveSession, running_sessions
from worktreed.agents.session_state import ENDED_STATES, SessionState
from worktreed.agents.sessions import MAIN_THREAD, Session, Worker, read_host
from worktreed.agents.turns import Turn
from worktreed.base.atomic_write import write_own_file
from worktreed.base.file_cache import FileCache
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_bytes, state_dir
from worktreed.base.wire import Model, from_json, to_json

_NOTIFIED = (SessionState.WAITING, SessionState.DONE, SessionState.FAILED)
# Claude Code prompts itself when its last subagent has ended. It is not done unless this long has
# passed without that prompt.
_OWN_PROMPT_DELAY_S = 3


class FollowedSession(Model):
    """A session, and its state when it was last looked at."""

    host_pid: int
    id: str
    # `agent` is the kind whose events the session sends, and `name` is the agent as it is shown.
    agent: str
    name: str
    # These are the root of the session's checkout, and its repository's common git directory.
    root: str
    common_dir: str
    state: SessionState = SessionState.UNKNOWN
    detail: str | None = None
    # This copy of its turn, without the prompt, tells how the turn ended once the session has gone.
    turn: Turn | None = None
    # This is when its last subagent was seen to have ended, after the main thread's own end.
    subagents_ended: float = 0

    @property
    def key(self) -> str:
        return f"{self.host_pid}/{self.id}"

    @property
    def is_in_turn(self) -> bool:
        """Whether the state can still change without an event."""
        return self.state not in ENDED_STATES

    @property
    def is_about_to_change(self) -> bool:
        """Whether an event has announced a state that the agent has not yet confirmed."""
        if self.state is not SessionState.WORKING or self.turn is None:
            return False
        return bool(self.turn.requests) or self.is_about_to_end

    @property
    def is_about_to_end(self) -> bool:
        """Whether an event has announced an end of the turn that is not yet confirmed."""
        turn = self.turn
        return bool(self.is_in_turn and turn and turn.state in ENDED_STATES and not turn.subagents)


_file = FileCache(lambda path, _: from_json(read_bytes(path), list[FollowedSession]))


def _path() -> str:
    return f"{state_dir()}/notified.json"


def followed_sessions() -> list[FollowedSession]:
    return _file.get(_path()) or []


def look_at_sessions(
    which: Callable[[FollowedSession], bool], new: FollowedSession | None = None
) -> list[FollowedSession]:
    """Look at the chosen sessions, and return those that are now due a notification.

    `new` is followed from now on. If it already is, only its checkout is taken from `new`.
    """
    with folder_lock(state_dir()):
        _file.forget(_path())
        before = followed_sessions()
        by_key, due = {each.key: each for each in before}, []
        if new and new.key not in by_key:
            # Without the daemon, nothing else forgets a session that crashed.
            by_key = {k: s for k, s in by_key.items() if s.is_about_to_end or not has_ended(s)}
        if new:
            known = by_key.get(new.key, new)
            by_key[new.key] = replace(known, root=new.root, common_dir=new.common_dir)
        for last in filter(which, list(by_key.values())):
            if live := next(_running(last), None):
                now = by_key[last.key] = advanced(
                    last, live.stored.turn, current_state(live), time.time()
                )
            else:
                now = _as_it_ended(by_key.pop(last.key))
            if is_due(last, now):
                due.append(now)
        if (after := list(by_key.values())) != before:
            write_own_file(_path(), to_json(after).encode(), durable=False)
            _file.forget(_path())
    return due


def has_ended(followed: FollowedSession) -> bool:
    return next(_running(followed), None) is None


def _running(followed: FollowedSession) -> Iterator[LiveSession]:
    sessions = running_sessions(followed.host_pid, read_host(followed.host_pid), time.time())
    return (each for each in sessions if each.stored.id == followed.id)


def advanced(
    last: FollowedSession, turn: Turn, current: CurrentState, now: float
) -> FollowedSession:
    """Return the record that follows `last`, for a session that has this turn and state now."""
    # A state that is unknown for a while must not make the one before it new again.
    if current.state is SessionState.UNKNOWN and last.state in _NOTIFIED:
        return last
    state, subagents_ended = current.state, 0.0
    if last.agent == "claude" and last.turn and last.turn.began == turn.began:
        was_outlasted = last.turn.state is SessionState.DONE and last.turn.subagents
        subagents_ended = now if was_outlasted and not turn.subagents else last.subagents_ended
    if state is SessionState.DONE and 0 <= now - subagents_ended < _OWN_PROMPT_DELAY_S:
        state = SessionState.WORKING
    return replace(
        last,
        state=state,
        detail=current.detail,
        turn=replace(turn, task=None),
        subagents_ended=subagents_ended,
    )


def _as_it_ended(last: FollowedSession) -> FollowedSession:
    """Return the final state of a session that has gone, as a headless one does after its turn."""
    if not (last.is_in_turn and last.turn):
        return last
    # Nobody can answer a request now, and the agent has written all that it will of an error.
    turn = replace(last.turn, requests=[], claude_status_file="", may_have_failed=False)
    workers = {MAIN_THREAD: Worker([], turn.began, turn.since)}
    session = Session(last.id, last.agent, workers, turn=turn)
    final = current_state(LiveSession(session, last.host_pid, last.host_pid))
    return replace(last, state=final.state, detail=final.detail)


def is_due(last: FollowedSession, now: FollowedSession) -> bool:
    if now.state not in _NOTIFIED:
        return False
    if now.state is not last.state or not (last.turn and now.turn):
        return now.state is not last.state
    # The state is the same, but a new turn or a new request may have begun between the two looks.
    asked_before, asked = ({each.subject for each in s.requests} for s in (last.turn, now.turn))
    is_new_request = bool(asked_before and asked) and asked_before.isdisjoint(asked)
    return last.turn.began != now.turn.began or is_new_request
