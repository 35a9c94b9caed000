"""Reads facts about processes from Linux's /proc, which is many times faster than psutil.

`portable_processes.py` has the same functions, and `processes.py` says what each one promises.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Set
from itertools import filterfalse

from worktreed.system.machine import boot_id, seconds_since_boot

_MAX_READ_BYTES = 16_384
_FORKED_WITHOUT_EXEC = 0x40


class _PidListing:
    """Caches the names in /proc, and reads them again only if a process has been created since.

    The list can therefore include processes that have ended.
    """

    def __init__(self) -> None:
        self._last: tuple[bytes, list[str]] = b"", []
        # An emulated /proc may report a constant fork count, so the count is trusted only once it
        # has been seen to change.
        self._fork_count_works = False

    def names(self, proc: int) -> list[str]:
        # The kernel counts a fork only once the process is listed, so any process that our listing
        # misses will change the count.
        forks = b""
        with contextlib.suppress(OSError), open("/proc/stat", "rb", buffering=0) as file:
            forks = file.read().partition(b"\nprocesses ")[2].partition(b"\n")[0]
        before, names = self._last
        if not (forks and forks == before and self._fork_count_works):
            self._fork_count_works |= bool(before) and forks != before
            self._last = forks, (names := os.listdir(proc))
        return names


_listing = _PidListing()


def working_directories(skip: Set[str]) -> dict[str | None, list[int]]:
    found: dict[str | None, list[int]] = defaultdict(list)
    proc = os.open("/proc", os.O_RDONLY)
    try:
        for pid in filter(str.isdigit, filterfalse(skip.__contains__, _listing.names(proc))):
            try:
                cwd = os.readlink(f"{pid}/cwd", dir_fd=proc)
            except PermissionError:
                cwd = None
            except OSError:
                continue
            found[cwd].append(int(pid))
    finally:
        os.close(proc)
    return found


def _read(pid: int, name: str) -> bytes:
    """Return the first 16 KiB of a file in the process's folder of /proc."""
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, _MAX_READ_BYTES)
    finally:
        os.close(fd)


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, which may hold spaces and parentheses."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def parent_and_start_id(pid: int) -> tuple[int, str] | None:
    try:
        fields = _stat(pid)
    except OSError:
        return None
    if not fields or fields[0] in b"ZX":
        return None
    return int(fields[1]), f"{boot_id()}/{int(fields[19])}"


def start_time(pid: int) -> float | None:
    if not (found := parent_and_start_id(pid)):
        return None
    ticks = int(found[1].rpartition("/")[2])
    return time.time() - seconds_since_boot() + ticks / os.sysconf("SC_CLK_TCK")


def directory_of(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None


def is_deleted(directory: str) -> bool:
    return directory.endswith(" (deleted)")


def executable_of(pid: int | str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def program_stamp(pid: int) -> int | None:
    try:
        return hash((_read(pid, "cmdline"), executable_of(pid)))
    except OSError:
        return None


def is_known_to_have_run_exec(pid: int) -> bool:
    try:
        return not int(_stat(pid)[6]) & _FORKED_WITHOUT_EXEC
    except (OSError, IndexError):
        return False


def child_pids(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += map(int, _read(pid, f"task/{thread}/children").split())
    return found
