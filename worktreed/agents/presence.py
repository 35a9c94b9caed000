"""Works out who is in each worktree of a repository: its sessions, its agents and its claims.

A session is one conversation with an agent, as its hooks report it, and is the unit of presence. An
agent that sends no hook events is known only by its process, which then stands for its session. A
claim is a file by which a process says that it is working in a worktree.

This is the only module that combines the three. `read_presence` builds one frozen `Presence` from
one process scan, the claims and the running sessions. `list`, the verdict, the guard, snapshots and
removal then call its methods, and read nothing themselves.

A `Presence` does not depend on who is asking, so one can serve all the clients that have subscribed
to a repository's changes. The methods that take a `CallerIdentity` tell the caller's own processes
from other people's.
"""

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.claim_liveness import ClaimState, claiming_pids, read_claims
from worktreed.agents.current_state import CurrentState, current_state, state_of_claude_process
from worktreed.agents.live_sessions import LiveSession, LiveSessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.session_state import SessionState
from worktreed.agents.sessions import Edit
from worktreed.base.errors import Failure, as_failure
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.system.processes import Process, user_of


class Agent(Model):
    """An agent's session that is working in a worktree."""

    name: Annotated[str, about("The agent's name, or `claim` for a claim by another program.")]
    pid: Annotated[
        int, about("The pid of the agent's topmost process. Several sessions may share one.")
    ]
    cwd: Annotated[
        str,
        about("That process's directory if it is in the worktree, or else the worktree's root."),
    ]
    session: Annotated[
        str | None,
        about(
            "The id of the session, or null for a claim or an agent that has sent no hook event."
        ),
    ] = None
    state: Annotated[SessionState, about("What the session is doing.")] = SessionState.UNKNOWN
    state_since: Annotated[
        int | None,
        about("When the state began, in seconds since the Unix epoch, or null if that is unknown."),
    ] = None
    detail: Annotated[
        str | None,
        about("More about the state, such as `permission: Bash`, or null if there is no more."),
    ] = None
    task: Annotated[
        str | None,
        about(
            "The first line of the session's first prompt, cut to 80 characters. It is null before "
            "that prompt, and if `worktreed.prompts` is false."
        ),
    ] = None


def _agent(name: str, pid: int, cwd: str, session: str | None, now: CurrentState) -> Agent:
    return Agent(name, pid, cwd, session, now.state, now.since, now.detail, now.task)


_NO_STATE = CurrentState()


@dataclass(frozen=True, slots=True)
class AgentProcess:
    """One process of an agent."""

    name: str
    # The pid of the agent's topmost process, which all of its processes share.
    pid: int
    # This is empty if we are not permitted to read it.
    directory: str
    # These are `pid`, its parent's pid, its grandparent's pid, and so on.
    lineage: tuple[int, ...]
    # The agent processes in the same worktree that this one descends from.
    agents_above: tuple[int, ...] = ()
    # Only Claude Code tells its state without hooks.
    state: CurrentState = _NO_STATE

    def as_agent(self) -> Agent:
        return _agent(self.name, self.pid, self.directory, None, self.state)


class WorktreePresence(msgspec.Struct, frozen=True):
    """Who is in one worktree. A method raises Failure if what it needs could not be read."""

    root: str
    _git_dir: str
    # The sessions that are here, each with its element of `agents`.
    _sessions: tuple[tuple[LiveSession, Agent], ...]
    # The agents here that no session stands for.
    _processes: tuple[AgentProcess, ...] | Failure
    _claims: tuple[ClaimState, ...] | Failure
    # The agents that could write here, but whose directory we are not permitted to read.
    _unlocated: tuple[AgentProcess, ...]
    # The topmost pids of all agents whose directory is here, wherever their sessions are working.
    _pids: frozenset[int]
    _last_event: float | None = None

    def agents(self, caller: CallerIdentity) -> list[Agent]:
        """Return each session here, and then each process tree here that has sent no event."""
        processes = map(AgentProcess.as_agent, self._top_level_agents(caller))
        return [*(agent for _, agent in self._sessions), *processes]

    def last_agent_event(self) -> float | None:
        """Return when a session here, running or not, last sent an event, in Unix seconds."""
        return self._last_event

    def other_sessions(self, caller: CallerIdentity) -> list[Agent]:
        return [agent for session, agent in self._sessions if not caller.is_own_session(session)]

    def edits_of_other_sessions(self, caller: CallerIdentity) -> dict[str, Edit]:
        """Return, by path, the edits here that an event of another session has reported."""
        others = (each.stored for each, _ in self._sessions if not caller.is_own_session(each))
        visits = filter(None, (each.visits.get(self._git_dir) for each in others))
        return {path: edit for each in visits for path, edit in each.edits.items() if edit.editors}

    def other_agents(self, caller: CallerIdentity) -> list[Agent]:
        """Return the sessions here but the caller's, and the process trees that are not its own."""
        others = [each for each in self._top_level_agents(caller) if not caller.owns(each.lineage)]
        if caller.has_unknown_window:
            # One window of the caller's agent is presumably the caller's own.
            windows = [each for each in others if each.name == caller.agent_name]
            others = [each for each in others if each not in windows[:1]]
        return [*self.other_sessions(caller), *map(AgentProcess.as_agent, others)]

    def related_agents(self, caller: CallerIdentity) -> list[Agent]:
        """Return the agents without events that started the caller's agent, or that it started.

        A verdict counts them as the caller's own, but the guard protects their work. A child of the
        same kind as the caller's agent is left out, because agents run their own program as a tool.
        """
        related = {
            each.pid: each.as_agent()
            for each in self._all_processes()
            if caller.agent_pid not in (None, each.pid)
            and caller.owns(each.lineage)
            and (each.pid in caller.ancestors or each.name != caller.agent_name)
        }
        return list(related.values())

    def holds_process_of(self, caller: CallerIdentity) -> bool:
        """Return whether the directory of the caller's agent itself is here."""
        return caller.agent_pid in self._pids

    def unlocated_agents(self, caller: CallerIdentity) -> list[AgentProcess]:
        """Return the other agents that could be here, because their directory cannot be read."""
        return [each for each in self._unlocated if not caller.owns(each.lineage)]

    def own_claims(self, caller: CallerIdentity) -> list[ClaimState]:
        return [claim for claim in self._all_claims() if _is_own(claim, caller)]

    def other_claims(self, caller: CallerIdentity) -> list[ClaimState]:
        """Return the live claims of everyone but the caller."""
        return [each for each in self._all_claims() if each.is_live and not _is_own(each, caller)]

    def stale_claims(self, caller: CallerIdentity) -> list[ClaimState]:
        return [each for each in self._all_claims() if not (each.is_live or _is_own(each, caller))]

    def everyone(self, caller: CallerIdentity) -> list[Agent]:
        """Return the agents, then the other processes with a claim. The caller's own count too.

        Claims that cannot be read are left out, so that one worktree does not spoil a whole list.
        """
        if not (self._sessions or self._processes or self._claims):
            return []
        found = self.agents(caller)
        listed = {agent.pid for agent in found} | {each.host_pid for each, _ in self._sessions}
        for claim in () if isinstance(self._claims, Failure) else self._claims:
            if claim.pid not in listed and (claim.is_live or _is_own(claim, caller)):
                found.append(Agent(claim.agent_name or "claim", claim.pid, self.root))
        return found

    def claims_without_session(self, caller: CallerIdentity) -> list[ClaimState]:
        """Return the others' live claims that no session here stands for."""
        hosts = {session.host_pid for session, _ in self._sessions}
        return [claim for claim in self.other_claims(caller) if claim.pid not in hosts]

    def is_occupied(self, caller: CallerIdentity) -> bool:
        """Whether anyone at all, the caller included, has a claim or an agent here."""
        return bool(self.other_claims(caller) or self.own_claims(caller) or self.agents(caller))

    def involves(self, caller: CallerIdentity) -> bool:
        """Return whether the caller is related to any of the agents or claims here.

        If it is not, every method gives it the same answer as it gives any other outsider, so
        results can be shared between such callers.
        """
        if not (self._sessions or self._processes or self._claims or self._unlocated):
            return caller.has_unknown_window
        processes = () if isinstance(self._processes, Failure) else self._processes
        claims = () if isinstance(self._claims, Failure) else self._claims
        if caller.has_unknown_window or any(caller.is_own_session(s) for s, _ in self._sessions):
            return True
        return any(_is_own(claim, caller) for claim in claims) or any(
            caller.owns(each.lineage) or not set(each.agents_above).isdisjoint(caller.ancestors)
            for each in (*processes, *self._unlocated)
        )

    def _all_claims(self) -> tuple[ClaimState, ...]:
        if isinstance(self._claims, Failure):
            raise self._claims
        return self._claims

    def _all_processes(self) -> tuple[AgentProcess, ...]:
        if isinstance(self._processes, Failure):
            raise self._processes
        return self._processes

    def _top_level_agents(self, caller: CallerIdentity) -> Iterable[AgentProcess]:
        """Return one process for each agent here that the caller should count separately."""
        by_top_pid = {}
        for process in self._all_processes():
            # An agent that another agent here started counts as part of that parent, and is left
            # out. The exception is a parent that also started the caller's own agent: its other
            # children are the caller's coworkers, so they are listed.
            if all(p in caller.ancestors and p != caller.agent_pid for p in process.agents_above):
                by_top_pid[process.pid] = process
        return by_top_pid.values()


def _is_own(claim: ClaimState, identity: CallerIdentity) -> bool:
    if not claim.is_verified:
        return (
            claim.is_on_this_host and identity.caller.sandboxed and claim.pid == identity.claim_pid
        )
    # An agent that the caller's agent started is someone else once it makes a claim of its own.
    is_of_same_agent = claim.agent_pid is not None and claim.agent_pid == identity.agent_pid
    return claim.is_live and (claim.pid in identity.ancestors or is_of_same_agent)


@dataclass(frozen=True, slots=True)
class Presence:
    """Who is in the worktrees of one repository, at one moment."""

    _by_git_dir: Mapping[str, WorktreePresence]

    def of(self, worktree: Worktree) -> WorktreePresence:
        return self._by_git_dir[worktree.git_dir]

    def involves(self, caller: CallerIdentity) -> bool:
        return any(worktree.involves(caller) for worktree in self._by_git_dir.values())

    def has_entry_for(self, worktree: Worktree) -> bool:
        found = self._by_git_dir.get(worktree.git_dir)
        return found is not None and found.root == worktree.path


def read_presence(
    scan: ProcessScan, worktrees: Iterable[Worktree], sessions: LiveSessions
) -> Presence:
    """Read who is in these worktrees. This does blocking I/O.

    A question about one worktree passes only that one, so that its cost does not grow with the
    number of the others. `sessions` must have been read for the same worktrees.
    """
    with_sessions = {pid for each in sessions.all for pid in (each.pid, each.host_pid)}
    return Presence(
        {each.git_dir: _read_worktree(scan, each, sessions, with_sessions) for each in worktrees}
    )


def _read_worktree(
    scan: ProcessScan, worktree: Worktree, sessions: LiveSessions, with_sessions: set[int]
) -> WorktreePresence:
    root, git_dir = worktree.path, worktree.git_dir
    if git_dir not in sessions.by_git_dir and _has_no_process_or_claim(scan, worktree):
        last_event = sessions.last_events.get(git_dir)
        return WorktreePresence(root, git_dir, (), (), (), (), frozenset(), last_event)
    sessions_here = list(sessions.by_git_dir.get(git_dir, ()))
    processes: tuple[AgentProcess, ...] | Failure
    claims: tuple[ClaimState, ...] | Failure
    unlocated: tuple[AgentProcess, ...] = ()
    directories: dict[int, str] = {}
    try:
        found = _agent_processes(scan, root)
        directories = {each.pid: each.directory for each in found}
        # A session whose worktree has been removed is back where its process is.
        sessions_here += [
            each
            for each in sessions.all
            if each.pid in directories and each not in sessions_here and each.has_no_checkout()
        ]
        processes = tuple(map(_with_state, _without_sessions(found, with_sessions)))
        unlocated = _without_sessions(_unlocated_agents(scan, root), with_sessions)
    except OSError as error:
        processes = as_failure(error)
    try:
        # A claim that the hooks made means no more than its sessions. It outlasts them when a
        # window closes, or when edits are committed from elsewhere.
        hosts_here = {session.host_pid for session in sessions_here}
        claims = tuple(
            claim
            for claim in read_claims(git_dir, scan)
            if claim.pid in hosts_here or (claim.pid, git_dir) not in sessions.hook_claims
        )
    except OSError as error:
        claims = as_failure(error)
    listed = []
    for each in sorted(sessions_here, key=lambda each: each.stored.began):
        state = current_state(each)
        state = state if sessions.shows_tasks else replace(state, task=None)
        cwd = directories.get(each.pid, root)
        name = agent_name_of(scan, each) or "claim"
        listed.append((each, _agent(name, each.pid, cwd, each.stored.id, state)))
    return WorktreePresence(
        root,
        git_dir,
        tuple(listed),
        processes,
        claims,
        unlocated,
        frozenset(directories),
        sessions.last_events.get(git_dir),
    )


def _has_no_process_or_claim(scan: ProcessScan, worktree: Worktree) -> bool:
    """This is the quick test for the many worktrees that nobody is in."""
    try:
        has_process = scan.pids_in(worktree.path) or scan.agents_in_unreadable_directories
        return not (has_process or claiming_pids(worktree.git_dir))
    except OSError:
        return False


def _with_state(process: AgentProcess) -> AgentProcess:
    is_claude = process.name == "claude"
    return replace(process, state=state_of_claude_process(process.pid)) if is_claude else process


def agent_name_of(scan: ProcessScan, session: LiveSession) -> str:
    """Prefer the name of the process, since one agent may send its events in another's format."""
    process = scan.table.get(session.pid)
    program = process and scan.agent_program(process)
    return program.kind.name if program else session.stored.agent


def _without_sessions(
    processes: Sequence[AgentProcess], with_sessions: set[int]
) -> tuple[AgentProcess, ...]:
    return tuple(each for each in processes if each.pid not in with_sessions)


def _agent_processes(scan: ProcessScan, root: str) -> tuple[AgentProcess, ...]:
    if not (here := scan.agents_in(root)):
        return ()
    pids = {process.pid for process, _directory in here}
    found = []
    for process, directory in here:
        top = scan.top_process_of(process)
        above = tuple(pid for pid in _lineage(scan, process)[1:] if pid in pids)
        name = scan.agent_name(process) or ""
        found.append(AgentProcess(name, top.pid, directory, _lineage(scan, top), above))
    return tuple(found)


def _unlocated_agents(scan: ProcessScan, root: str) -> tuple[AgentProcess, ...]:
    return tuple(
        AgentProcess(scan.agent_name(process) or "", process.pid, "", _lineage(scan, process))
        for process in scan.agents_in_unreadable_directories
        if _may_write(user_of(process.pid), root)
    )


def _lineage(scan: ProcessScan, process: Process) -> tuple[int, ...]:
    return tuple(each.pid for each in scan.table.lineage(process.pid))


def _may_write(uid: int | None, root: str) -> bool:
    """Return whether the user could write to the worktree.

    On a shared machine, another user's agent matters only if it could be working here.
    """
    try:
        info = os.stat(root)
    except OSError:
        # A missing worktree has nobody in it, and that must not make the scan fail.
        return False
    return uid in (0, info.st_uid) or bool(uid and info.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
