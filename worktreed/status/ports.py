"""Finds each worktree's named ports, and the TCP ports on which its processes listen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from worktreed.agents.process_scan import ProcessScan
from worktreed.base.errors import Failure, as_failure
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.store.port_table import read_port_table
from worktreed.system.listeners import ports_by_pid
from worktreed.worktrees.port_config import declared_ports


class Port(Model):
    """A TCP port that belongs to a worktree."""

    name: Annotated[str | None, about("The port's name under `ports`, or null if it has none.")]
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


@dataclass(frozen=True, slots=True)
class NamedPorts:
    """The named ports of one repository's checkouts. Reading them leases nothing."""

    # The keys are git directories, and each value has the ports by name.
    by_git_dir: Mapping[str, Mapping[str, int]]
    problems: Sequence[str] = ()

    def of(self, worktree: Worktree, listeners: list[Port]) -> list[Port]:
        """Return the worktree's named ports and its other listeners, in ascending order."""
        if not (named := self.by_git_dir.get(worktree.git_dir)):
            return listeners
        unnamed = {each.port: each for each in listeners}
        ports = [Port(name, port, bool(unnamed.pop(port, None))) for name, port in named.items()]
        return sorted([*ports, *unnamed.values()], key=lambda each: each.port)


def read_named_ports(worktrees: Sequence[Worktree], main: Worktree | None) -> NamedPorts:
    """Read the ports that `main` declares, and the others' leases. This does blocking I/O."""
    declared = declared_ports(main.path if main else None)
    if main is None or not (declared.numbers or declared.problem):
        return NamedPorts({})
    found, failures = {}, [declared.problem] if declared.problem else []
    try:
        table = read_port_table()
        for each in worktrees:
            # A create replaces the lease of any earlier worktree with the same git directory, so
            # only a worktree that git made costs a system call.
            lease = table.leases.get(each.git_dir)
            leased = lease.ports if lease and each.token else table.ports_of(each.git_dir)
            # A name that was deleted from the config is leased until the worktree's next command.
            if not (declared.problem or leased.keys() <= declared.numbers.keys()):
                leased = {name: port for name, port in leased.items() if name in declared.numbers}
            found[each.git_dir] = leased
    except (Failure, OSError) as error:
        failures.append(as_failure(error))
    problems = [f"{each.message}; {each.hint}" for each in failures]
    return NamedPorts({**found, main.git_dir: declared.numbers}, problems)
