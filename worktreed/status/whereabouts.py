"""Notices when an agent or a server comes to a repository or leaves it, of which no event tells.

This is much cheaper than listing the worktrees, so a subscription can ask every second. What
happens in other repositories makes no difference to the answer. Everything here does blocking I/O.
"""

from collections.abc import Hashable, Sequence
from functools import partial

from worktreed.agents.live_sessions import session_whereabouts
from worktreed.agents.process_scan import ProcessScan
from worktreed.git.worktrees import Worktree
from worktreed.status.ports import Port, ports_by_root, read_named_ports
from worktreed.system.listeners import listening_sockets
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.port_config import declaring_checkout


class Whereabouts:
    """Where one repository's agents, sessions and ports were when this was made."""

    def __init__(
        self, scan: ProcessScan, worktrees: Sequence[Worktree], bases: Bases | None = None
    ) -> None:
        self._scan = scan
        self._git_dirs = frozenset(each.git_dir for each in worktrees)
        # Leases are kept outside the repository, so they change without an event too.
        self._read_named = partial(
            read_named_ports, worktrees, declaring_checkout(worktrees, bases)
        )
        self._named = self._read_named()
        self._sockets: Hashable = listening_sockets()
        self._agents, self._ports = self._read_agents(scan), self._read_ports(scan)

    def differs_from(self, other: "Whereabouts") -> bool:
        return (self._agents, self._ports, self._named) != (
            other._agents,
            other._ports,
            other._named,
        )

    def is_outdated(self) -> bool:
        scan = self._scan.again()
        if self._read_agents(scan) != self._agents or self._read_named() != self._named:
            return True
        # Finding a socket's process is the costly part, so it is done only after a socket changed.
        if (sockets := listening_sockets()) != self._sockets:
            if self._read_ports(scan) != self._ports:
                return True
            self._sockets = sockets
        return False

    def _read_agents(self, scan: ProcessScan) -> object:
        directories = {
            agent.pid: directory
            for root in scan.occupied_roots()
            for agent, directory in scan.agents_in(root)
        }
        sessions = session_whereabouts(
            lambda pid, visited: pid in directories or not self._git_dirs.isdisjoint(visited)
        )
        return directories, sessions

    def _read_ports(self, scan: ProcessScan) -> dict[str, list[Port]]:
        found = ports_by_root(scan, scan.occupied_roots())
        return {root: ports for root, ports in found.items() if ports}
