"""Who is in which worktree, and which of them is the caller. Blocks: use it in a thread."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from worktreed.agents.process_cache import process_cache_for
from worktreed.agents.recognition import Rule, is_launcher
from worktreed.base.wire import Model
from worktreed.watch.processes import Process, ProcessTable, is_fork, working_directories

_IN_A_REMOVED_WORKTREE = re.compile(
    r"/(\.git/worktreed/trash|\.worktreed-trash)/|/(\.claude/worktrees|trees)/.* \(deleted\)$"
)
# These end with the command that they run, and so would a claim of theirs.
_WRAPPERS = frozenset(("timeout", "time", "sudo", "doas", "xargs", "flock", "uv", "uvx", "strace"))
_SHELL = re.compile(r"-?\w*sh")


@dataclass(frozen=True, slots=True)
class Caller:
    # 0 when the caller is in a pid namespace that we cannot see into.
    pid: int
    env: Mapping[str, str]
    # The processes that can be seen from here are not all of the machine's.
    sandboxed: bool = False
    # It is `worktreectl`, acting for what ran it. Otherwise `env` is only the daemon's.
    command_line: bool = True


class Agent(Model):
    name: str
    pid: int
    cwd: str


class Census:
    def __init__(
        self,
        roots: Iterable[str],
        rules: tuple[Rule, ...],
        caller: Caller,
        *,
        thorough: bool = False,
    ) -> None:
        """Unless `thorough`, it may miss a process that is no agent and has only just moved in."""
        self._thorough = thorough
        self.caller = caller
        self.table = ProcessTable()
        self._roots = set(roots)
        self._sieve = process_cache_for(rules)

    def name_of(self, process: Process) -> str | None:
        """The agent that this process is, if it is one."""
        return self._sieve.name_of(process)

    @cached_property
    def ancestors(self) -> list[Process]:
        """The caller and the processes above it."""
        return self.table.lineage(self.caller.pid)

    @cached_property
    def calling_agent(self) -> Process | None:
        nearest = next(filter(self.name_of, self.ancestors), None)
        return nearest and self._launcher_of(nearest)

    @cached_property
    def session_pid(self) -> int:
        """Whose claim the caller makes: its agent's, else that of the shell that ran it."""
        if self.calling_agent:
            return self.calling_agent.pid
        if not self.caller.command_line:
            return self.caller.pid
        # In its sandbox each command has a pid namespace of its own, and this leads outside.
        outside = self.caller.env.get("CLAUDE_PID", "")
        if self.caller.sandboxed and re.fullmatch(r"[0-9]{1,9}", outside):
            return int(outside)
        for process, parent in zip_longest(self.ancestors[1:], self.ancestors[2:]):
            is_subshell = parent and is_fork(process, parent)
            if not is_subshell and process.name not in _WRAPPERS:
                return process.pid
        return self.caller.pid

    @cached_property
    def host_pid(self) -> int:
        """Whose hook this is: its agent's, else that of the program that had a shell run it."""
        if self.calling_agent or not self.caller.command_line or self.caller.sandboxed:
            return self.session_pid
        for process, parent in zip_longest(self.ancestors[1:], self.ancestors[2:]):
            runs_one_command = _SHELL.fullmatch(process.name) and any(
                re.fullmatch(r"-\w*c\w*", word) for word in process.argv[1:3]
            )
            is_subshell = parent and is_fork(process, parent)
            if not (runs_one_command or is_subshell or process.name in _WRAPPERS):
                # What has been orphaned belongs to nobody.
                return process.pid if process.pid > 1 else 0
        return 0

    def is_own_agent(self, pid: int) -> bool:
        """Whether it is above the caller, or in the calling agent's process tree."""
        if any(process.pid == pid for process in self.ancestors):
            return True
        return self.calling_agent is not None and self.calling_agent in self.table.lineage(pid)

    def is_own_claim(self, pid: int) -> bool:
        """An agent that the caller started speaks for itself by making a claim."""
        if any(process.pid == pid for process in self.ancestors):
            return True
        nearest = next(filter(self.name_of, self.table.lineage(pid)), None)
        return nearest is not None and self._launcher_of(nearest) == self.calling_agent

    def processes_in(self, root: str) -> list[tuple[Process, str]]:
        """With their directories. Each belongs only to the deepest worktree that holds it."""
        found = ((self.table.get(pid), cwd) for pid, cwd in self._whereabouts.get(root, ()))
        return [(process, cwd) for process, cwd in found if process]

    def agents_in(self, root: str) -> list[Agent]:
        """One for each process tree."""
        may_be_agent = self._sieve.may_be_agent
        here = {
            pid: (process, cwd)
            for pid, cwd in self._whereabouts.get(root, ())
            if may_be_agent(pid) and (process := self.table.get(pid)) and self.name_of(process)
        }
        agents = {}
        for process, cwd in here.values():
            above = [p for p in self.table.lineage(process.parent) if p.pid in here]
            # An orchestrator above the caller does not hide the caller's siblings.
            if all(p in self.ancestors and p != self.calling_agent for p in above):
                launcher = self._launcher_of(process)
                agents[launcher.pid] = Agent(self.name_of(process) or "", launcher.pid, cwd)
        return list(agents.values())

    def agent_directories(self) -> dict[int, str]:
        """Of every agent on the machine, less any that the last sweep knew as something else."""
        found = working_directories(self._sieve.bystanders(lambda _cwd: False))
        may_be_agent = self._sieve.may_be_agent
        return {
            process.pid: cwd
            for cwd, pids in found.items()
            for process in map(self.table.get, filter(may_be_agent, pids))
            if cwd and process and self.name_of(process)
        }

    def agents_out_of_sight(self) -> list[Process]:
        """Those whose directory we may not read."""
        pids = filter(self._sieve.may_be_agent, self._directories.get(None, ()))
        return [
            process for process in map(self.table.get, pids) if process and self.name_of(process)
        ]

    def _launcher_of(self, process: Process) -> Process:
        """The top of one session. An agent that another has started is a session of its own."""
        while (parent := self.table.get(process.parent)) and is_fork(process, parent):
            process = parent
        name = self.name_of(process)
        if parent and name == self.name_of(parent) and is_launcher(parent, name):
            return parent
        return process

    @cached_property
    def _whereabouts(self) -> dict[str, list[tuple[int, str]]]:
        found: dict[str, list[tuple[int, str]]] = {}
        for cwd, pids in self._directories.items():
            if cwd and (root := self._deepest_root(cwd)):
                found.setdefault(root, []).extend((pid, cwd) for pid in pids)
        return {root: sorted(inside) for root, inside in found.items()}

    @cached_property
    def _directories(self) -> dict[str | None, list[int]]:
        if self._thorough:
            return working_directories()
        return working_directories(self._sieve.bystanders(self._deepest_root))

    def _deepest_root(self, cwd: str) -> str | None:
        root = cwd
        while root not in self._roots:
            if root == (root := os.path.dirname(root)):
                return None
        return None if _IN_A_REMOVED_WORKTREE.search(cwd, len(root)) else root
