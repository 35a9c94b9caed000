"""Changes a session's stored turn, as the steps of that turn are reported.

A turn is all that an agent does for one prompt. Events can be lost, so each step leaves a record
that makes sense whatever came before it.
"""

import os
from collections.abc import Mapping

from worktreed.agents.catalog import HOOKS_BY_AGENT, KIND_BY_HOOK_NAME
from worktreed.agents.claude_status import read_status, status_file
from worktreed.agents.session_state import SessionState
from worktreed.agents.sessions import Host, Session
from worktreed.agents.turns import Request, Turn
from worktreed.base.clock_jumps import clock_setting
from worktreed.hooks.formats import Event
from worktreed.hooks.turn_events import Step, TurnEvent

_STATE_BY_LAST_STEP = {
    Step.FINISH: SessionState.DONE,
    Step.FAILURE: SessionState.FAILED,
    Step.INTERRUPT: SessionState.IDLE,
}
_MAX_REQUESTS = 20
_MAX_PATH = 4096
# Codex starts all the calls of one batch within this time, even if one of them needs a permission.
_BATCH_S = 2


def changes_turn(turn: Turn, event: Event) -> bool:
    """Return whether the event must be recorded. Nearly all events of tool calls need not be."""
    if not event.turn:
        return False
    if event.turn.step is Step.TOOL_ENDS:
        return bool(turn.requests)
    if event.turn.step is Step.TOOL_STARTS:
        is_expected = turn.state in (SessionState.WORKING, SessionState.UNKNOWN) or event.subagent
        return bool(turn.requests) or not (is_expected and turn.is_prompted)
    return True


class TurnRecorder:
    """Records one event in the turn of a session that the process `pid` hosts.

    `env` is the hook's environment, and `sender` the agent's process that ran the hook. Without
    `keeps_prompts`, no text of a prompt is stored.
    """

    def __init__(
        self,
        pid: int,
        event: Event,
        env: Mapping[str, str],
        now: float,
        *,
        sender: int,
        keeps_prompts: bool,
    ) -> None:
        self._pid, self._event, self._env, self._now = pid, event, env, now
        self._sender, self._keeps_prompts = sender, keeps_prompts

    def record(self, host: Host, session: Session) -> None:
        """Change the session, which is one of the host's. This does blocking I/O."""
        if not (reported := self._event.turn):
            return
        # The first release did not store the agent, by which the transcript is read.
        session.agent = session.agent or KIND_BY_HOOK_NAME[self._event.agent].name
        turn = session.turn = session.turn.on_present_clock()
        turn.clock = clock_setting()
        had_requests = bool(turn.requests)
        self._close_requests(turn, reported)
        if had_requests and not turn.requests and turn.state is SessionState.WORKING:
            turn.since = self._now
        if reported.step is Step.REQUEST:
            self._add_request(host, session, reported)
        if self._event.subagent:
            self._record_subagent(turn, reported)
        else:
            self._record_main_thread(session, reported)
            self._find_agent_files(session, reported)
        if not self._keeps_prompts:
            turn.task = None

    def _close_requests(self, turn: Turn, reported: TurnEvent) -> None:
        turn.requests = [each for each in turn.requests if self._stays_open(each, reported)]
        if reported.step is Step.TOOL_STARTS:
            # A process that starts from now on may belong to this call, and not to a request.
            for request in turn.requests:
                request.directory = ""

    def _stays_open(self, request: Request, reported: TurnEvent) -> bool:
        if request.worker != self._event.subagent:
            return reported.step is not Step.INTERRUPT or bool(self._event.subagent)
        if reported.step is Step.TOOL_ENDS:
            return request.subject not in ("", reported.subject)
        if reported.step in (Step.TOOL_STARTS, Step.REQUEST):
            # The other agents go on to a further call only once the request has been answered.
            return self._event.agent == "codex" and self._now - request.time < _BATCH_S
        return False

    def _add_request(self, host: Host, session: Session, reported: TurnEvent) -> None:
        event, turn = self._event, session.turn
        directory = (event.runs_in or "") if reported.is_command else ""
        # We could not tell which of the sessions in one checkout a new process belongs to.
        checkouts = session.working_checkouts(self._now)
        if any(
            s is not session and checkouts & s.working_checkouts(self._now) for s in host.sessions
        ):
            directory = ""
        request = Request(
            event.subagent,
            reported.subject,
            reported.detail or "",
            self._now,
            directory,
            self._sender,
        )
        turn.requests = [*turn.requests, request][-_MAX_REQUESTS:]

    def _record_subagent(self, turn: Turn, reported: TurnEvent) -> None:
        subagent = self._event.subagent
        turn.is_prompted |= reported.step is not Step.SUBAGENT_ENDS
        # Copilot announces a subagent only by its prompt.
        if reported.step in (Step.SUBAGENT_STARTS, Step.PROMPT):
            # Only Codex names a transcript of the subagent's own.
            is_own = self._event.agent == "codex" and reported.transcript != turn.transcript
            turn.subagents[subagent] = _usable_path(reported.transcript) if is_own else ""
            if turn.state is SessionState.IDLE and not turn.is_reported:
                self._enter(turn, SessionState.UNKNOWN)
        elif reported.step is Step.SUBAGENT_ENDS and subagent in turn.subagents:
            del turn.subagents[subagent]
            if turn.state is SessionState.DONE:
                turn.since = self._now
                turn.awaits_own_prompt = self._event.agent in ("claude", "copilot")

    def _record_main_thread(self, session: Session, reported: TurnEvent) -> None:
        turn, step = session.turn, reported.step
        if step is Step.SESSION_STARTS:
            # Some agents announce a session only with its first prompt, which may even come first.
            is_late = HOOKS_BY_AGENT[self._event.agent].is_silent_until_prompt
            if not (is_late or (turn.is_prompted and not self._event.replaces_session)):
                self._enter(
                    turn, SessionState.UNKNOWN if reported.lacks_hooks else SessionState.IDLE
                )
        elif step is Step.PROMPT:
            if not turn.is_reported:
                turn.task = reported.task
            turn.is_reported = turn.is_prompted = True
            self._begin(turn)
        elif step in _STATE_BY_LAST_STEP:
            self._end(session, reported)
        elif step in (Step.TOOL_STARTS, Step.REQUEST):
            # A prompt was missed, or another hook has sent the agent back to work. Only hooks that
            # report turns would ever end that work.
            turn.is_prompted = True
            if not (turn.is_reported or step is Step.REQUEST):
                self._enter(turn, SessionState.UNKNOWN)
            elif turn.state is not SessionState.WORKING:
                self._begin(turn)

    def _begin(self, turn: Turn) -> None:
        self._enter(turn, SessionState.WORKING)
        turn.began = self._now

    def _end(self, session: Session, reported: TurnEvent) -> None:
        turn, state = session.turn, _STATE_BY_LAST_STEP[reported.step]
        # An agent that has the hooks from two sources sends each event twice.
        if turn.state is not state:
            self._enter(turn, state)
        turn.detail, turn.may_have_failed = reported.detail, reported.may_have_failed
        turn.awaits_own_prompt = False
        turn.is_reported = turn.is_prompted = True
        if (listed := reported.running_subagents) is not None:
            turn.subagents = dict.fromkeys(listed, "")
        else:
            running = session.running_workers(self._now)
            turn.subagents = {key: path for key, path in turn.subagents.items() if key in running}
        turn.requests = [each for each in turn.requests if each.worker in turn.subagents]

    def _enter(self, turn: Turn, state: SessionState) -> None:
        turn.state, turn.since, turn.detail = state, self._now, None
        turn.may_have_failed = turn.awaits_own_prompt = False

    def _find_agent_files(self, session: Session, reported: TurnEvent) -> None:
        turn, transcript = session.turn, reported.transcript
        if self._event.agent == "copilot":
            folder = HOOKS_BY_AGENT["copilot"].settings_folder(self._env)
            transcript = f"{folder}/session-state/{session.id}/events.jsonl"
        turn.transcript = _usable_path(transcript) or turn.transcript
        if self._event.agent == "claude":
            turn.claude_status_file = _usable_path(status_file(self._pid, self._env))
            status = read_status(turn.claude_status_file, session.id)
            turn.claude_status_since = status.since if status else None


def _usable_path(path: str) -> str:
    return path if os.path.isabs(path) and len(path) < _MAX_PATH else ""
