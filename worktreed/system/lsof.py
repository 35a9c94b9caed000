"""Asks `lsof`, which macOS ships, what psutil cannot tell there about open descriptors.

That is whether a file is open for writing, and which descriptors are the ends of one pipe. This
does blocking I/O.
"""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.base.logs import log
from worktreed.base.programs import find_program

# macOS has lsof in /usr/sbin, which a shell's PATH may lack.
_SYSTEM_FOLDERS = "/usr/sbin:/usr/bin"
_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class Descriptor:
    """An open descriptor. `pipe` is equal for the two ends of a pipe, and None for other files."""

    is_read_only: bool
    pipe: frozenset[str] | None


def descriptors_of(pids: Collection[int]) -> dict[int, dict[int, Descriptor]]:
    """Map each pid to its descriptors by number. A process that lsof does not list is left out."""
    if not pids:
        return {}
    program = find_program("lsof", f"{os.environ.get('PATH', '')}:{_SYSTEM_FOLDERS}") or "lsof"
    # The options turn off warnings, and the look-ups of names for hosts, ports and users.
    argv = [program, "-w", "-n", "-P", "-l", "-F", "pfatdin", "-p", ",".join(map(str, pids))]
    try:
        # The status says nothing, because it is 1 if any of the processes has ended.
        listed = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("lsof.failed", cause=str(error))
        return {}
    return parse_listing(os.fsdecode(listed.stdout))


def parse_listing(listing: str) -> dict[int, dict[int, Descriptor]]:
    """Parse the output of `lsof -F`, where the first letter of each line names a field."""
    files: dict[int, dict[int, dict[str, str]]] = {}
    of_process: dict[int, dict[str, str]] = {}
    fields: dict[str, str] = {}
    for line in listing.split("\n"):
        name, value = line[:1], line[1:]
        if name == "p" and value.isdecimal():
            of_process, fields = files.setdefault(int(value), {}), {}
        elif name == "f":
            fields = {}
            if value.isdecimal():
                of_process[int(value)] = fields
        else:
            fields[name] = value
    return {
        pid: {fd: Descriptor(each.get("a") == "r", _pipe(each)) for fd, each in by_fd.items()}
        for pid, by_fd in files.items()
    }


def _pipe(fields: dict[str, str]) -> frozenset[str] | None:
    # On macOS each end has a handle of its own, and is named after the handle of the other end.
    if fields.get("t") == "PIPE" and (other := re.match(r"->(\w+)", fields.get("n", ""))):
        return frozenset((fields.get("d", ""), other[1]))
    # On Linux both ends have one inode.
    if (fields.get("t"), fields.get("n")) == ("FIFO", "pipe") and "i" in fields:
        return frozenset((fields["i"],))
    return None
