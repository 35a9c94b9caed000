"""Finds the TCP ports on which the processes in each worktree listen."""

from collections.abc import Iterable
from typing import Annotated

from worktreed.agents.process_scan import ProcessScan
from worktreed.base.wire import Model, about
from worktreed.watch.listeners import listening_sockets, ports_by_pid

__all__ = ["Port", "listening_sockets", "ports_by_root"]


class Port(Model):
    """A TCP port that belongs to a worktree."""

    name: Annotated[str | None, about("The port's name, or null if it has none.")]
    port: Annotated[int, about("The port's number.")]
    listening: Annotated[bool, about("True if a process in the worktree listens on the port.")]


def ports_by_root(scan: ProcessScan, roots: Iterable[str]) -> dict[str, list[Port]]:
    """Return the ports of each root, in ascending order. This does blocking I/O.

    An agent's own listeners, such as the proxy of its sandbox, are left out. The servers that an
    agent has started are included.
    """
    numbers: dict[str, set[int]] = {root: set() for root in roots}
    root_by_pid = {pid: root for root in numbers for pid in scan.pids_in(root)}
    for pid, ports in ports_by_pid(root_by_pid).items():
        if (process := scan.table.get(pid)) and not scan.agent_program(process):
            numbers[root_by_pid[pid]] |= ports
    return {
        root: [Port(None, port, listening=True) for port in sorted(ports)]
        for root, ports in numbers.items()
    }
