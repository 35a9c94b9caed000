"""Finds the agent or shell on whose behalf a process made a request.

An agent must not be warned about itself, so every answer about who else is in a worktree first
works out which processes are the caller's own.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from worktreed.agents.caller import Caller
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.live_sessions import LiveSession, all_running_sessions, running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import read_host, stored_pids
from worktreed.system.processes import Process, is_fork

# These programs end with the command that they run, so a claim in their name would end at once.
_WRAPPERS = frozenset(("timeout", "time", "sudo", "doas", "xargs", "flock", "uv", "uvx", "strace"))
_SHELL = re.compile(r"-?\w*sh")


@dataclass(frozen=True, slots=True)
class CallerIdentity:
    """Where the caller stands among the machine's processes."""

    caller: Caller
    # The pids of the caller, its parent, and so on up. A daemon that serves several windows of an
    # agent is followed by the caller's own window, and not by the window that started the daemon.
    ancestors: tuple[int, ...]
    # The nearest agent among those ancestors, if there is one.
    agent_pid: int | None
    agent_name: str | None
    # The process in whose name `claim` is made: the agent, or else the shell that ran the caller.
    claim_pid: int
    # The process whose hook the caller is: the agent, or else the program that had a shell run the
    # caller. This is 0 if there is none.
    hook_pid: int
    # The running sessions that the caller may be acting for. There are several only if one process
    # hosts them, and the caller did not say which is its own.
    sessions: tuple[LiveSession, ...] = ()
    # Whether the caller runs under an agent's shared daemon, in a window that cannot be identified.
    has_unknown_window: bool = False

    def is_own_session(self, session: LiveSession) -> bool:
        return any(
            (own.host_pid, own.stored.id) == (session.host_pid, session.stored.id)
            for own in self.sessions
        )

    def owns(self, lineage: Sequence[int]) -> bool:
        """Whether a process is above the caller, or is in the process tree of the caller's agent.

        `lineage` holds the pids of that process, its parent, and so on up.
        """
        return bool(lineage) and (lineage[0] in self.ancestors or self.agent_pid in lineage)


def identify_caller(scan: ProcessScan, caller: Caller) -> CallerIdentity:
    """Walk up from the caller's process. This does blocking I/O."""
    lineage = scan.table.lineage(caller.pid)
    if agent := scan.nearest_agent(caller.pid):
        return _identify_under_agent(scan, caller, lineage, agent)
    ancestors = tuple(process.pid for process in lineage)
    claim_pid = hook_pid = caller.pid
    if caller.command_line:
        claim_pid = _claim_pid(caller, lineage)
        hook_pid = claim_pid if caller.sandboxed else _hook_pid(lineage)
    # An editor that hosts sessions is an ancestor of their hooks and of their commands.
    hosts = [hook_pid] if caller.session is not None else ancestors
    session_id = caller.session
    if caller.sandboxed and session_id is None:
        hosts, session_id = [claim_pid, *hosts], _session_in_environment(caller)
    _, sessions = _own_sessions(hosts, session_id, caller)
    return CallerIdentity(caller, ancestors, None, None, claim_pid, hook_pid, sessions)


def _identify_under_agent(
    scan: ProcessScan, caller: Caller, lineage: list[Process], agent: Process
) -> CallerIdentity:
    ancestors, program = tuple(process.pid for process in lineage), scan.agent_program(agent)
    assert program
    kind, hosts, session_id = program.kind, [agent.pid], caller.session
    if session_id is None:
        # A sandbox that the agent puts around a command may look like another agent of its kind.
        # Hooks run outside the sandbox, so their host is always the nearest agent.
        hosts += [p.pid for p in lineage if (up := scan.agent_program(p)) and up.kind == kind]
        session_id = caller.env.get(kind.session_variable) if caller.env_is_own else None
    host_pid, sessions = _own_sessions(hosts, session_id, caller)
    host = scan.table.get(host_pid) or agent
    agent_pid, has_unknown_window = host.pid, False
    if (host_program := scan.agent_program(host)) and host_program.is_shared_daemon:
        ancestors = ancestors[: ancestors.index(host.pid) + 1]
        has_unknown_window = not sessions
        if len(sessions) == 1 and sessions[0].pid != host.pid:
            agent_pid = sessions[0].pid
            ancestors += tuple(process.pid for process in scan.table.lineage(agent_pid))
    return CallerIdentity(
        caller, ancestors, agent_pid, kind.name, host.pid, host.pid, sessions, has_unknown_window
    )


def _own_sessions(
    hosts: Sequence[int], session_id: str | None, caller: Caller
) -> tuple[int, tuple[LiveSession, ...]]:
    """Return the first of these pids that hosts sessions, and those that may be the caller's."""
    stored = stored_pids()
    for pid in (each for each in hosts if each in stored):
        if running := tuple(running_sessions(pid, read_host(pid), time.time())):
            named = tuple(each for each in running if each.stored.is_named_by(session_id))
            # A hook's event is certain to name its session, but a variable may be inherited.
            return pid, named if named or caller.session is not None else running
    return 0, ()


def _session_in_environment(caller: Caller) -> str | None:
    return next(
        filter(None, (caller.env.get(kind.session_variable) for kind in KNOWN_AGENTS)), None
    )


def _claim_pid(caller: Caller, lineage: list[Process]) -> int:
    # Claude Code's sandbox gives each command a pid namespace, and names its own pid outside it.
    outside = caller.env.get("CLAUDE_PID", "")
    if caller.sandboxed and re.fullmatch(r"[0-9]{1,9}", outside):
        return int(outside)
    # Codex's sandbox names only the session, but the hooks have recorded that session's process.
    if caller.sandboxed and (session_id := _session_in_environment(caller)):
        for each in all_running_sessions()[0]:
            if each.stored.is_named_by(session_id):
                return each.host_pid
    return next((process.pid for process in _lasting_ancestors(lineage)), caller.pid)


def _hook_pid(lineage: list[Process]) -> int:
    for process in _lasting_ancestors(lineage):
        runs_one_command = _SHELL.fullmatch(process.name) and any(
            re.fullmatch(r"-\w*c\w*", word) for word in process.argv[1:3]
        )
        if not runs_one_command:
            # A hook whose parent is the init process has been orphaned, and belongs to nobody.
            return process.pid if process.pid > 1 else 0
    return 0


def _lasting_ancestors(lineage: list[Process]) -> Iterator[Process]:
    """Yield the processes above the caller, except for subshells and wrappers."""
    for process, parent in zip_longest(lineage[1:], lineage[2:]):
        if process.name not in _WRAPPERS and not (parent and is_fork(process, parent)):
            yield process
