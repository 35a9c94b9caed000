"""Finds the processes that write in a folder, or that read another's output.

Everything here does blocking I/O.
"""

import contextlib
import os
from collections.abc import Collection, Hashable

import psutil

from worktreed.base.paths import is_within
from worktreed.system import lsof
from worktreed.system.platform import IS_PORTABLE
from worktreed.system.portable_processes import psutil_errors

_STDIN, _STDOUT = 0, 1


def pids_using(root: str) -> set[int]:
    """Scan all processes for those that run a program beneath `root`, or write to a file there."""
    found: set[int] = set()
    of_unknown_mode: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(*psutil_errors()):
            process = psutil.Process(pid)
            files = [file for file in process.open_files() if is_within(file.path, root)]
            if not IS_PORTABLE and any(file.mode != "r" for file in files):
                found.add(pid)
            elif IS_PORTABLE and files:
                of_unknown_mode[pid] = [file.fd for file in files]
            if is_within(process.exe(), root):
                found.add(pid)
    return found | _writers_among(of_unknown_mode)


def _writers_among(fds_by_pid: dict[int, list[int]]) -> set[int]:
    """A process that lsof says nothing about counts as a writer, so that its work is kept."""
    listed = lsof.descriptors_of(fds_by_pid)
    return {
        pid
        for pid, fds in fds_by_pid.items()
        if not (descriptors := listed.get(pid))
        or not all(descriptors[fd].is_read_only for fd in fds if fd in descriptors)
    }


def pipeline_after(pid: int, among: Collection[int]) -> set[int]:
    """Return the pids in `among` that read the output of `pid`, directly or through each other."""
    listed = lsof.descriptors_of({pid, *among}) if IS_PORTABLE and pid and among else {}

    def pipe(pid: int, fd: int) -> Hashable:
        if IS_PORTABLE:
            return (descriptor := listed.get(pid, {}).get(fd)) and descriptor.pipe
        with contextlib.suppress(OSError):
            if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("pipe:"):
                return target
        return None

    chain = [pid]
    for writer in chain:
        if output := pipe(writer, _STDOUT):
            chain += [each for each in among if each not in chain and pipe(each, _STDIN) == output]
    return set(chain[1:])
