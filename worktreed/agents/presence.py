"""Works out who is in each worktree of a repository: its agents, its claims and their sessions.

A claim is a file by which a process says that it is working in a worktree. A session is one
conversation with an agent, or one subagent of it.

This is the only module that combines agents, claims and sessions. `read_presence` builds one frozen
`Presence` from one process scan, the claims and the stored sessions. `list`, the verdict, the
guard, snapshots and removal then call its methods, and read nothing themselves.

A `Presence` does not depend on who is asking, so one can serve all the clients that have subscribed
to a repository's changes. The methods that take a `CallerIdentity` tell the caller's own processes
from other people's.
"""

import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from worktreed.agents.caller import CallerIdentity
from worktreed.agents.claim_liveness import ClaimState, read_claims
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import Session, SessionKey, read_sessions
from worktreed.base.errors import Failure, as_failure
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.watch.processes import Process, user_of


class Agent(Model):
    """An agent that is working in a worktree."""

    name: Annotated[str, about("The agent's name, or `claim` for a claim by another program.")]
    pid: Annotated[int, about("The pid of the agent's topmost process.")]
    cwd: Annotated[
        str, about("The agent's working directory or, for a claim, the worktree's root.")
    ]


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


class WorktreePresence(msgspec.Struct, frozen=True):
    """Who is in one worktree. A method raises Failure if what it needs could not be read."""

    root: str
    read_at: float
    _processes: tuple[AgentProcess, ...] | Failure
    _claims: tuple[ClaimState, ...] | Failure
    # The agents that could write here, but whose directory we are not permitted to read.
    _unlocated: tuple[AgentProcess, ...]
    # The sessions that are in this worktree, by the pid of their process.
    _sessions: Mapping[int, list[Session]]

    def agents(self, caller: CallerIdentity) -> list[Agent]:
        """Return one agent for each process tree whose directory is here."""
        return [
            Agent(each.name, each.pid, each.directory) for each in self._top_level_agents(caller)
        ]

    def other_agents(self, caller: CallerIdentity) -> list[Agent]:
        others = (each for each in self._top_level_agents(caller) if not caller.owns(each.lineage))
        return [Agent(each.name, each.pid, each.directory) for each in others]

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
        if not (self._processes or self._claims):
            return []
        found = {agent.pid: agent for agent in self.agents(caller)}
        for claim in () if isinstance(self._claims, Failure) else self._claims:
            if claim.pid not in found and (claim.is_live or _is_own(claim, caller)):
                found[claim.pid] = Agent(claim.agent_name or "claim", claim.pid, self.root)
        return list(found.values())

    def is_occupied(self, caller: CallerIdentity) -> bool:
        """Whether anyone at all, the caller included, has a claim or an agent here."""
        return bool(self.other_claims(caller) or self.own_claims(caller) or self.agents(caller))

    def sibling_sessions(self, pid: int, asker: SessionKey) -> list[Session]:
        """Return the other sessions of the process `pid` that are active in this worktree.

        One agent process can run several sessions. `asker` is the one that is left out.
        """
        sessions = self._sessions.get(pid, ())
        return [s for s in sessions if s.key != asker and s.is_active(asker, self.read_at)]

    def involves(self, caller: CallerIdentity) -> bool:
        """Return whether the caller is related to any of the agents or claims here.

        If it is not, every method gives it the same answer as it gives any other outsider, so
        results can be shared between such callers.
        """
        processes = () if isinstance(self._processes, Failure) else self._processes
        claims = () if isinstance(self._claims, Failure) else self._claims
        return any(_is_own(claim, caller) for claim in claims) or any(
            caller.owns(each.lineage) or not set(each.agents_above).isdisjoint(caller.ancestors)
            for each in (*processes, *self._unlocated)
        )

    def _all_claims(self) -> tuple[ClaimState, ...]:
        if isinstance(self._claims, Failure):
            raise self._claims
        return self._claims

    def _top_level_agents(self, caller: CallerIdentity) -> Iterable[AgentProcess]:
        """Return one process for each agent here that the caller should count separately."""
        if isinstance(self._processes, Failure):
            raise self._processes
        by_top_pid = {}
        for process in self._processes:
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
    scan: ProcessScan, worktrees: Iterable[Worktree], session_hosts: Sequence[int] = ()
) -> Presence:
    """Read who is in these worktrees. This does blocking I/O.

    A question about one worktree passes only that one, so that its cost does not grow with the
    number of the others. Sessions are read only for the pids in `session_hosts`, since each costs
    a file read. Such a pid needs no claim here: one session may have released the claim of all.
    """
    return Presence(
        {worktree.git_dir: _read_worktree(scan, worktree, session_hosts) for worktree in worktrees}
    )


def _read_worktree(
    scan: ProcessScan, worktree: Worktree, session_hosts: Sequence[int]
) -> WorktreePresence:
    root, git_dir = worktree.path, worktree.git_dir
    processes: tuple[AgentProcess, ...] | Failure
    claims: tuple[ClaimState, ...] | Failure
    unlocated: tuple[AgentProcess, ...] = ()
    try:
        processes, unlocated = _agent_processes(scan, root), _unlocated_agents(scan, root)
    except OSError as error:
        processes = as_failure(error)
    try:
        claims = tuple(read_claims(git_dir, scan))
    except OSError as error:
        claims = as_failure(error)
    sessions = {
        pid: [s for s in read_sessions(pid) if s.git_dir == git_dir] for pid in session_hosts
    }
    return WorktreePresence(root, time.time(), processes, claims, unlocated, sessions)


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
