"""Decides, for `wait`, whether the agents of one worktree have reached the wanted states.

The hard case is an agent that has just been launched. It is first absent, then a process that has
sent no event, then an idle session with no prompt, and only then working. None of those steps may
end the wait.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec.structs import replace

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.current_state import current_state, state_of_claude_process
from worktreed.agents.live_sessions import LiveSessions
from worktreed.agents.presence import Agent, WorktreePresence
from worktreed.agents.session_state import SessionState
from worktreed.agents.sessions import checkout_stamp
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree

WantedState = Literal["working", "waiting", "done", "idle", "failed", "unknown", "gone"]
WorktreeState = Literal[WantedState, "absent"]

DEFAULT_STATES: tuple[WantedState, ...] = ("waiting", "done", "idle", "failed")
# A launched agent has this long to appear, and a new session has this long to get its prompt,
# before an earlier session in the same worktree can end the wait.
LAUNCH_GRACE_S = 3
# Of several agents' states, the first in this list stands for their worktree.
_MOST_URGENT_FIRST: tuple[WantedState, ...] = (
    "waiting", "failed", "working", "unknown", "done", "idle",
)  # fmt: skip


class AwaitedState(Model):
    """The state of the agents in one worktree when `wait` returned."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    state: Annotated[
        WorktreeState,
        about(
            "The state of its agent, or the most urgent state of several. It is `gone` if the "
            "agents have left or the worktree was removed, and `absent` if none has come yet."
        ),
    ]
    reached: Annotated[
        bool, about("Whether the wait for this worktree was over. Only `any` can leave it false.")
    ]
    agents: Annotated[list[Agent], about("The agents in the worktree, except the caller's own.")]


@dataclass(slots=True)
class AwaitedWorktree:
    """A worktree that is being waited for, with what earlier looks have found there."""

    worktree: Worktree
    # A worktree that the caller named is waited for until a session there has had a prompt.
    is_named: bool
    until: Collection[WantedState]
    # This is when the wait began, in seconds since the epoch.
    began: float
    has_had_agent: bool = False
    has_had_prompt: bool = False
    # These are the agents that the last look found.
    agents: list[Agent] = field(default_factory=list)

    def removed(self) -> AwaitedState:
        return self._state("gone", reached=True)

    def look(
        self, here: WorktreePresence, sessions: LiveSessions, caller: CallerIdentity, now: float
    ) -> AwaitedState:
        """Judge the agents that are here. This does blocking I/O.

        With `now` at infinity, no grace is left for a launch.
        """
        everyone = here.agents(caller)
        others = [each for each in everyone if not _is_callers_own(each, caller)]
        agents = self.agents = [*others, *self._working_elsewhere(everyone, sessions)]
        if not agents:
            return self._without_agents(here.last_agent_event(), now, is_caller_here=bool(everyone))
        prompted = [each for each in agents if _has_had_prompt(each, sessions)]
        states = {each.state.value for each in agents}
        self.has_had_agent = True
        # A caller that asks for `unknown` is waiting for an agent that reports no prompts.
        self.has_had_prompt |= bool(prompted) or ("unknown" in states and "unknown" in self.until)
        # `state_since` is rounded down to a whole second.
        is_starting = any(
            each not in prompted and 0 <= now - (each.state_since or 0) < LAUNCH_GRACE_S + 1
            for each in agents
        )
        reached = (
            states.issubset(self.until)
            and not is_starting
            and (self.has_had_prompt or not self.is_named)
        )
        most_urgent = next(each for each in _MOST_URGENT_FIRST if each in states)
        return self._state(most_urgent, agents, reached=reached)

    def _working_elsewhere(self, here: list[Agent], sessions: LiveSessions) -> Iterator[Agent]:
        """Yield the sessions that have left this checkout, which is their own, and still run.

        One command in another checkout takes a session there, and that must not count as its end.
        """
        left = {(each.pid, each.session): each for each in self.agents}
        for each in here:
            left.pop((each.pid, each.session), None)
        for session in sessions.all:
            agent = left.get((session.pid, session.stored.id))
            if agent and (visit := session.stored.visit_to(self.worktree.git_dir)) and visit.is_own:
                now = current_state(session)
                yield replace(agent, state=now.state, state_since=now.since, detail=now.detail)

    def _without_agents(
        self, last_event: float | None, now: float, *, is_caller_here: bool
    ) -> AwaitedState:
        is_past_grace = now - self.began >= LAUNCH_GRACE_S
        # A caller that is alone in the worktree is most likely waiting for itself.
        has_gone = self.has_had_agent or (is_caller_here and is_past_grace)
        # An event from before the worktree was added belongs to an earlier one with its name.
        if last_event and last_event * 1e9 > (checkout_stamp(self.worktree.git_dir) or 0):
            # A headless agent can start and end between two looks. An event from before the wait,
            # or the caller's own, may instead be followed by the agent that was just launched.
            came_and_went = last_event >= self.began and not is_caller_here
            has_gone |= came_and_went or is_past_grace
        return self._state("gone" if has_gone else "absent", reached=has_gone)

    def _state(
        self, state: WorktreeState, agents: Sequence[Agent] = (), *, reached: bool
    ) -> AwaitedState:
        return AwaitedState(self.worktree.id, self.worktree.path, state, reached, list(agents))


def _has_had_prompt(agent: Agent, sessions: LiveSessions) -> bool:
    if agent.state not in (SessionState.IDLE, SessionState.UNKNOWN):
        return True
    if agent.session is None:
        return agent.name == "claude" and state_of_claude_process(agent.pid).is_prompted
    same = (
        each for each in sessions.all if (each.pid, each.stored.id) == (agent.pid, agent.session)
    )
    return any(current_state(each).is_prompted for each in same)


def _is_callers_own(agent: Agent, caller: CallerIdentity) -> bool:
    """Return whether this agent runs the caller, and so cannot finish before the wait does.

    An agent that the caller's agent has started is not its own.
    """
    own = [each for each in caller.sessions if agent.pid in (each.pid, each.host_pid)]
    if own and agent.session:
        # The caller's process may host other sessions too.
        return any(each.stored.id == agent.session for each in own)
    return agent.pid in caller.ancestors
