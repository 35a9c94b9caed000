"""Works out what a session is doing now, without git and without a scan of processes.

The hooks' record of the turn comes first. No agent has an event for every change, so the record is
checked against Claude Code's status file, or against another agent's transcript and commands.
Everything here does blocking I/O.
"""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from worktreed.agents.approvals import approval_time
from worktreed.agents.catalog import KIND_BY_HOOK_NAME
from worktreed.agents.claude_status import ClaudeStatus, read_status, status_of_process
from worktreed.agents.session_state import ENDED_STATES, SessionState
from worktreed.agents.sessions import MAX_SILENCE_S, Session
from worktreed.agents.transcripts import Transcript, read_transcript
from worktreed.agents.turns import PERMISSION, QUESTION, Request, Turn

if TYPE_CHECKING:
    from worktreed.agents.live_sessions import LiveSession

# An agent may write to its transcript this long after the event or status that goes with it.
TRANSCRIPT_DELAY_S = 2
# An event that is due may take this long to arrive, which is how long an agent waits for a hook.
MAX_EVENT_DELAY_S = 10
_DETAIL_BY_CLAUDE_REASON = {"permission prompt": PERMISSION, "input needed": QUESTION}


@dataclass(frozen=True, slots=True)
class CurrentState:
    """What a session is doing. The first four fields are those of an element of `agents`."""

    state: SessionState = SessionState.UNKNOWN
    since: int | None = None
    detail: str | None = None
    task: str | None = None
    # This is true once the session is known to have had a prompt.
    is_prompted: bool = False


class _Reading(NamedTuple):
    state: SessionState = SessionState.UNKNOWN
    since: float = 0
    detail: str | None = None

    def as_current(self, task: str | None, *, is_prompted: bool) -> CurrentState:
        since = None if self.state is SessionState.UNKNOWN else int(self.since) or None
        is_prompted |= self.state not in (SessionState.IDLE, SessionState.UNKNOWN)
        return CurrentState(self.state, since, self.detail, task, is_prompted)


def current_state(session: "LiveSession") -> CurrentState:
    stored = session.stored
    turn = stored.turn.on_present_clock()
    if status := read_status(turn.claude_status_file, stored.id):
        reading = _from_claude_status(status, turn)
    else:
        reading = _from_events(stored, turn)
    is_prompted = turn.is_prompted or bool(status and status.prompted_at)
    return reading.as_current(turn.task, is_prompted=is_prompted)


def state_of_claude_process(pid: int) -> CurrentState:
    """Return the state of a Claude Code that has sent no hook event."""
    if not (status := status_of_process(pid)):
        return CurrentState()
    reading = _from_claude_status(status, Turn())
    return reading.as_current(None, is_prompted=bool(status.prompted_at))


def _from_claude_status(status: ClaudeStatus, turn: Turn) -> _Reading:
    """Let the status say whether the turn goes on, and the events say why it waits or has ended.

    The status stays `busy` while subagents run, and while another hook keeps a turn from ending.
    """
    if status.activity == "busy":
        return _Reading(SessionState.WORKING, status.since)
    # A dialog that the person opened, such as /model, also counts as waiting in the file.
    if status.activity == "waiting" and "dialog" not in status.waiting_for:
        detail = _DETAIL_BY_CLAUDE_REASON.get(status.waiting_for)
        # A request that was granted stays in the record until its tool has ended.
        detail = turn.requests[-1].detail if turn.requests else detail
        return _Reading(SessionState.WAITING, status.since, detail)
    recorded = _Reading(turn.state, turn.since, turn.detail)
    # The file has the time of a prompt a moment before its status becomes `busy`.
    has_missed_prompt = turn.since < (status.prompted_at or 0) <= status.since
    if _awaits_own_prompt(turn):
        return _Reading(SessionState.WORKING, turn.began)
    if status.since == turn.claude_status_since and turn.state is not SessionState.UNKNOWN:
        return recorded
    if turn.state in ENDED_STATES and not has_missed_prompt:
        return recorded
    if turn.state is SessionState.WORKING and status.activity == "waiting":
        return recorded
    transcript = read_transcript("claude", turn.transcript or status.transcript)
    if transcript.state in ENDED_STATES and transcript.since >= (status.prompted_at or turn.began):
        return _Reading(transcript.state, status.since)
    # After an error, the status changes before the event is sent and the line is written.
    if turn.state is SessionState.WORKING and 0 <= time.time() - status.since < TRANSCRIPT_DELAY_S:
        return recorded
    # An early Esc leaves no line in the transcript. Had the turn ended, a hook would have said so.
    is_new = not (status.prompted_at or turn.is_prompted or transcript.since)
    if turn.state is SessionState.WORKING or is_new:
        return _Reading(SessionState.IDLE, status.since)
    return _Reading()


def _awaits_own_prompt(turn: Turn) -> bool:
    return turn.awaits_own_prompt and 0 <= time.time() - turn.since < MAX_EVENT_DELAY_S


def _from_events(session: Session, turn: Turn) -> _Reading:
    if turn.state is SessionState.UNKNOWN and not turn.requests:
        return _Reading()
    transcript, now = read_transcript(session.agent, turn.transcript), time.time()
    reading = _main_thread(turn, transcript, now)
    if session.agent == "copilot" and reading.state is SessionState.WORKING:
        reading = _after_withdrawn_prompt(turn, transcript) or reading
    for request in turn.requests:
        answered = _answer_time(session.agent, request, transcript)
        if answered is None:
            return _Reading(SessionState.WAITING, request.time, request.detail)
        if reading.state is SessionState.WORKING:
            reading = reading._replace(since=max(reading.since, answered))
    if reading.state is SessionState.DONE and turn.subagents:
        reading = _with_subagents(reading, session.agent, turn)
    if reading.state is SessionState.WORKING:
        # A time that lies in the future was taken before the clock was set back.
        times = (reading.since, turn.since, session.seen, transcript.modified)
        if all(abs(now - each) > MAX_SILENCE_S for each in times):
            return _Reading()
        # Cursor has no event for a permission or a question.
        if session.agent == KIND_BY_HOOK_NAME["cursor"].name:
            return _Reading(detail="working or waiting")
    return reading


def _main_thread(turn: Turn, transcript: Transcript, now: float) -> _Reading:
    logged = _Reading(transcript.state, transcript.since)
    if turn.state is SessionState.WORKING:
        knows_more = logged.state in ENDED_STATES and logged.since >= turn.began
    elif logged.state is SessionState.FAILED:
        knows_more = turn.state is SessionState.DONE and logged.since >= turn.began
    else:
        # A turn has begun whose prompt was not reported.
        knows_more = logged.state is SessionState.WORKING and logged.since > turn.since
    reading = logged if knows_more else _Reading(turn.state, turn.since, turn.detail)
    if _has_missed_event(reading, transcript, now):
        return _Reading()
    may_have_failed = turn.may_have_failed and 0 <= now - turn.since < TRANSCRIPT_DELAY_S
    if not knows_more and (may_have_failed or _awaits_own_prompt(turn)):
        return _Reading(SessionState.WORKING, turn.began)
    return reading


def _after_withdrawn_prompt(turn: Turn, transcript: Transcript) -> _Reading | None:
    """Return the state if an early Esc has made Copilot CLI cut this turn out of its transcript."""
    if turn.state is not SessionState.WORKING or transcript.modified <= turn.began:
        return None
    has_answered = transcript.suggested is SessionState.DONE
    ended = max(transcript.since, transcript.suggested_since if has_answered else 0)
    if not max(transcript.prompted, transcript.suggested_since) <= ended < turn.began:
        return None
    # A transcript in which nothing is recognised may have a new format.
    return _Reading(SessionState.IDLE, transcript.modified) if ended else _Reading()


def _has_missed_event(reading: _Reading, transcript: Transcript, now: float) -> bool:
    """Return whether a later line of the transcript suggests another state than the one read."""
    if transcript.suggested_since <= reading.since or transcript.suggested is reading.state:
        return False
    # The model's last answer is logged before the event that ends the turn is sent.
    is_due = transcript.suggested is SessionState.DONE
    return not (is_due and now - transcript.suggested_since < MAX_EVENT_DELAY_S)


def _answer_time(agent: str, request: Request, transcript: Transcript) -> float | None:
    """Return when the request was answered or withdrawn, or None if it seems to be open."""
    if transcript.state in ENDED_STATES and transcript.since >= request.time and not request.worker:
        return transcript.since
    # Codex logs the results of other calls while a permission is open, but not while a question is.
    if transcript.answered >= request.time and (agent != "codex" or request.detail == QUESTION):
        return transcript.answered
    return approval_time(request)


def _with_subagents(done: _Reading, agent: str, turn: Turn) -> _Reading:
    """Return the state of a session whose main thread is done, but which has started subagents."""
    for path in turn.subagents.values():
        transcript = read_transcript(agent, path)
        if transcript.state not in ENDED_STATES:
            return _Reading(SessionState.WORKING, turn.began)
        done = done._replace(since=max(done.since, transcript.since))
    return done
