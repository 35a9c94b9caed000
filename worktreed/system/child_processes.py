"""Lists the children of one process. This does blocking I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

from worktreed.system.processes import child_pids, directory_of, start_time


@dataclass(frozen=True, slots=True)
class Child:
    """A running child process. `started` is in seconds since the epoch."""

    started: float
    directory: str


def children_of(pid: int) -> Iterator[Child]:
    """Yield the children that we may inspect."""
    for child in child_pids(pid):
        if (started := start_time(child)) and (directory := directory_of(child)):
            yield Child(started, directory)
