"""Lists the children of one process without scanning all processes. This does blocking I/O."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from worktreed.system.processes import process_start_id, read_proc_file


@dataclass(frozen=True, slots=True)
class Child:
    """A running child process. `started` is in seconds since the epoch."""

    started: float
    directory: str


def children_of(pid: int) -> Iterator[Child]:
    """Yield the children that we may inspect. There are none on systems other than Linux."""
    if sys.platform != "linux":
        return
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    for child in _child_pids(pid):
        with contextlib.suppress(OSError):
            if start_id := process_start_id(child):
                ticks = int(start_id.rpartition("/")[2])
                started = booted + ticks / os.sysconf("SC_CLK_TCK")
                yield Child(started, os.readlink(f"/proc/{child}/cwd"))


def _child_pids(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += map(int, read_proc_file(pid, f"task/{thread}/children").split())
    return found
