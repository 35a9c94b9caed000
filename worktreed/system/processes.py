"""Inspects running processes, without ever reading a process's environment.

Every function here does blocking I/O, so callers should run it in a thread.
"""

import contextlib
import functools
import os
import re
import time
from collections.abc import Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from worktreed.base.caches import cached_while_busy
from worktreed.base.paths import read_text
from worktreed.system import linux_processes, portable_processes
from worktreed.system.machine import pid_namespace
from worktreed.system.platform import IS_LINUX, IS_PORTABLE
from worktreed.system.portable_processes import psutil, psutil_errors, started_at, unless_denied

if TYPE_CHECKING or not IS_PORTABLE:  # noqa: SIM108
    _source = linux_processes
else:
    _source = portable_processes

# The verdict reports this, in the words of the shell script whose output it keeps.
SCAN_METHOD = "lsof" if IS_PORTABLE else "proc"

# The kernel gives the machine's own namespace this fixed number.
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_SANDBOX_INITS = ("bwrap", "codex-linux-sandbox", "firejail", "nsjail")
_PIDS_BY_NAMESPACE = r"(?m)^NSpid:(.*)$"
# A file's time and a process's start are each only exact to about a second.
_START_TOLERANCE_S = 2


@dataclass(frozen=True, slots=True)
class Process:
    """A running process. `parent` is a pid, and `started` is in Unix seconds."""

    pid: int
    parent: int
    started: float
    exe: str
    argv: tuple[str, ...]

    @property
    def name(self) -> str:
        """Return the program's name, the only part of a command line that is ever shown."""
        words = self.argv[0].split() if self.argv else []
        return os.path.basename(words[0] if words else self.exe) or "?"


def working_directories(skip: Set[str] = frozenset()) -> dict[str | None, list[int]]:
    """Map each working directory to the pids that are in it right now.

    Processes that we may not inspect are listed under None. The pids in `skip` are left out. They
    are strings, as in /proc, since converting hundreds of them would cost as much as skipping
    saves.
    """
    return _source.working_directories(skip)


def directory_of(pid: int) -> str | None:
    """Return a process's working directory, or None if it has ended or we may not inspect it."""
    return _source.directory_of(pid)


def is_deleted(directory: str) -> bool:
    """Return whether a directory that `working_directories` gave has been deleted."""
    return _source.is_deleted(directory)


def start_time(pid: int) -> float | None:
    """Return when a process started, in Unix seconds, more exactly than `Process.started` does."""
    return _source.start_time(pid)


def child_pids(pid: int) -> list[int]:
    return _source.child_pids(pid)


def is_descendant(pid: int, ancestor: int) -> bool:
    """Return whether `pid` is `ancestor` or one of its descendants."""
    while pid > 1 and pid != ancestor:
        pid = found[0] if (found := _source.parent_and_start_id(pid)) else 0
    return pid == ancestor


def executable_of(pid: int | str) -> str:
    """Return the path of a process's executable.

    The result is empty for a kernel thread, and for a process that hides its executable or has
    ended.
    """
    return _source.executable_of(pid)


def program_stamp(pid: int) -> int | None:
    """Return a hash of the executable and command line, more cheaply than a full inspection."""
    return _source.program_stamp(pid)


def is_fork(process: Process, parent: Process) -> bool:
    """Return whether the process is a copy of its parent that never ran exec, as a subshell is."""
    is_alike = (process.exe, process.argv) == (parent.exe, parent.argv)
    return is_alike and not _source.is_known_to_have_run_exec(process.pid)


def user_of(pid: int) -> int | None:
    try:
        return psutil.Process(pid).uids().effective
    except psutil.Error:
        return None


@functools.cache
def is_in_pid_sandbox() -> bool:
    """Return whether a pid namespace hides the processes of the session that started us.

    A container does not count as such a sandbox, because its sessions begin inside it, as do its
    agents.
    """
    if pid_namespace() in ("", _FIRST_PID_NAMESPACE):
        return False
    init = _inspect(1)
    return os.getsid(1) == 0 or (init is not None and init.name in _SANDBOX_INITS)


def pids_in_containers(pid: int) -> list[int]:
    """Return our pids for the processes that have `pid` in a pid namespace below ours."""
    found = []
    for ours in psutil.pids() if IS_LINUX else ():
        with contextlib.suppress(OSError):
            line = re.search(_PIDS_BY_NAMESPACE, read_text(f"/proc/{ours}/status") or "")
            if line and str(pid) in line[1].split()[1:]:
                found.append(ours)
    return found


class ProcessTable:
    """One request's view of the processes. Each is inspected on demand, and at most once."""

    def __init__(self) -> None:
        self._seen: dict[int, Process | None] = {}

    def get(self, pid: int) -> Process | None:
        """Return the process, or None if it has ended, even if it lingers as a zombie."""
        if pid not in self._seen:
            self._seen[pid] = _inspect_if_changed(pid)
        return self._seen[pid]

    def lineage(self, pid: int) -> list[Process]:
        """Return the process and then its ancestors, nearest first."""
        chain: dict[int, Process] = {}
        while pid not in chain and (process := self.get(pid)):
            chain[pid] = process
            pid = process.parent
        return list(chain.values())


def _inspect_if_changed(pid: int) -> Process | None:
    """Inspect a process, or reuse the earlier result if nothing about the process has changed.

    With /proc, inspecting costs ten times as much as checking for a change. Without it, the two
    cost the same.
    """
    if IS_PORTABLE:
        return _inspect(pid)
    if (parent_and_start := _source.parent_and_start_id(pid)) is None:
        return None
    if (stamp := program_stamp(pid)) is None:
        return _inspect(pid)
    # The offset is part of the cache key, because `Process.started` shifts when the wall clock is
    # set.
    clock_offset = round(time.time() - time.monotonic())
    return _inspect_cached(pid, (stamp, parent_and_start, clock_offset))


@cached_while_busy
def _inspect_cached(pid: int, _cache_key: object) -> Process | None:
    return _inspect(pid)


def _inspect(pid: int) -> Process | None:
    if not 0 < pid < 1 << 31:
        return None
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            return Process(
                pid=pid,
                parent=process.ppid(),
                started=started_at(process),
                exe=unless_denied(process.exe, ""),
                argv=tuple(unless_denied(process.cmdline, [])),
            )
    except psutil_errors():
        return None


def process_start_id(pid: int) -> str | None:
    """Return an id that tells this process from every other that had or will have its pid.

    Return None if the process has ended. Setting the clock does not change the id.
    """
    found = _source.parent_and_start_id(pid)
    return found and found[1]


def started_at_tick(pid: int, ticks: str | None) -> bool | None:
    """Return whether a running process started this many clock ticks after the boot.

    Claude Code records a start in that form on Linux. Return None on a system that does not count
    in ticks.
    """
    if (start_id := process_start_id(pid)) is None:
        return False
    return start_id.endswith(f"/{ticks}") if "/" in start_id else None


def had_started_by(started: float, recorded_at: float) -> bool:
    """Return whether a process that `started` then can be the one whose pid was recorded.

    A process that began later has only inherited the pid. Both times are in Unix seconds.
    """
    return started <= recorded_at + _START_TOLERANCE_S


def descendants(pid: int) -> list[int]:
    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def send_signal(process: Process, signum: int) -> None:
    """Signal this very process, and never another one that has since been given its pid."""
    with contextlib.suppress(psutil.Error):
        target = psutil.Process(process.pid)
        if started_at(target) == process.started:
            target.send_signal(signum)
