"""One pass over the machine's processes, to find which of them are in which worktree.

Everything here does blocking I/O. To learn who is in a worktree, use the `Presence` that
`presence.py` makes from a scan. Only a removal also needs the processes that are not agents.
"""

import re
from collections.abc import Container, Iterable
from functools import cached_property

from worktreed.agents.catalog import AgentKind
from worktreed.agents.process_cache import process_cache_for
from worktreed.agents.recognition import AgentProgram, is_launcher
from worktreed.system.processes import (
    Process,
    ProcessTable,
    is_deleted,
    is_fork,
    working_directories,
)

_IN_THE_TRASH = re.compile(r"/(\.git/worktreed/trash|\.worktreed-trash)/")
_IN_A_FOLDER_OF_WORKTREES = re.compile(r"/(\.claude/worktrees|trees)/")


class ProcessScan:
    """Reads each fact about a process at most once, and only when that fact is first needed."""

    def __init__(
        self, kinds: tuple[AgentKind, ...], roots: Iterable[str] = (), *, full: bool = False
    ) -> None:
        """`roots` are those of all the repository's worktrees, since one may lie inside another.

        Unless the scan is `full`, it may miss a process that is not an agent and that has only just
        moved into a worktree.
        """
        self.table = ProcessTable()
        self._kinds, self._is_full = kinds, full
        self._roots = set(roots)
        self._cache = process_cache_for(kinds)
        self._agents: dict[int, Process | None] = {}

    def again(self) -> "ProcessScan":
        """Return a new scan of the same worktrees, which knows nothing that this one has read."""
        return ProcessScan(self._kinds, self._roots, full=self._is_full)

    def agent_name(self, process: Process) -> str | None:
        """Return the name of the agent that this process is, or None if it is not an agent."""
        return self._cache.agent_name(process)

    def agent_program(self, process: Process) -> AgentProgram | None:
        """Return the agent's program that this process runs. Unlike `agent_name`, helpers count."""
        return self._cache.agent_program(process)

    def nearest_agent(self, pid: int) -> Process | None:
        """Return the top process of the agent or helper that this process is, or runs under."""
        nearest = next(filter(self.agent_program, self.table.lineage(pid)), None)
        return nearest and self.top_process_of(nearest)

    def top_process_of(self, agent: Process) -> Process:
        """Follow an agent's process up through its forks and its launcher script.

        An agent that another agent has started is separate, so this does not lead up to that one.
        """
        while (parent := self.table.get(agent.parent)) and is_fork(agent, parent):
            agent = parent
        own, parents = self.agent_program(agent), parent and self.agent_program(parent)
        if parent and own and parents and own.kind == parents.kind:
            is_same_role = own.is_helper == parents.is_helper
            return parent if is_same_role and is_launcher(parent, own.kind.name) else agent
        return agent

    def occupied_roots(self) -> list[str]:
        """Return the roots of the worktrees that have any process in them."""
        return list(self._by_worktree)

    def pids_in(self, root: str) -> list[int]:
        """Return every process whose directory is in this worktree, and in none nested in it."""
        return [pid for pid, _directory in self._by_worktree.get(root, ())]

    def agents_in(self, root: str) -> list[tuple[Process, str]]:
        """Return the agent processes in this worktree, each with its directory."""
        found = self._by_worktree.get(root, ())
        return [(agent, directory) for pid, directory in found if (agent := self._as_agent(pid))]

    @cached_property
    def agents_in_unreadable_directories(self) -> list[Process]:
        """The agents whose working directory we are not permitted to read."""
        return list(filter(None, map(self._as_agent, self._by_directory.get(None, ()))))

    def all_agent_directories(self, skip: Container[str] = ()) -> dict[int, str]:
        """Return the directory of every agent on the machine by pid, unless it is in `skip`.

        This misses a process that was not an agent at the cache's last sweep and is one now.
        """
        found = working_directories(self._cache.bystanders(lambda _directory: False))
        return {
            pid: directory
            for directory, pids in found.items()
            if directory and directory not in skip
            for pid in pids
            if self._as_agent(pid)
        }

    def _as_agent(self, pid: int) -> Process | None:
        if pid not in self._agents:
            process = self.table.get(pid) if self._cache.may_be_agent(pid) else None
            self._agents[pid] = process if process and self.agent_name(process) else None
        return self._agents[pid]

    @cached_property
    def _by_worktree(self) -> dict[str, list[tuple[int, str]]]:
        found: dict[str, list[tuple[int, str]]] = {}
        for directory, pids in self._by_directory.items():
            if directory and (root := self._deepest_root(directory)):
                found.setdefault(root, []).extend((pid, directory) for pid in pids)
        return {root: sorted(inside) for root, inside in found.items()}

    @cached_property
    def _by_directory(self) -> dict[str | None, list[int]]:
        if self._is_full:
            return working_directories()
        return working_directories(self._cache.bystanders(self._deepest_root))

    def _deepest_root(self, directory: str) -> str | None:
        root = directory
        while root not in self._roots:
            if root == (root := root.rpartition("/")[0] or "/"):
                return None
        # The trash lies inside the main checkout, but a process that went there has left it.
        has_left = _IN_THE_TRASH.search(directory, len(root)) or (
            _IN_A_FOLDER_OF_WORKTREES.search(directory, len(root)) and is_deleted(directory)
        )
        return None if has_left else root
