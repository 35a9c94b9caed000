"""Inspects running processes, without ever reading a process's environment.

Every function here does blocking I/O, so callers should run it in a thread.
"""

import contextlib
import functools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass
from itertools import filterfalse
from typing import TYPE_CHECKING, TypeVar

from worktreed.base.caches import cached_while_busy
from worktreed.base.clock_jumps import boot_id
from worktreed.base.late_imports import LateModule
from worktreed.base.paths import is_within

if TYPE_CHECKING:
    import psutil
else:
    psutil = LateModule("psutil")

Value = TypeVar("Value")

_MAX_READ_BYTES = 16_384
_FORKED_WITHOUT_EXEC = 0x40
# The kernel gives the machine's own namespace this fixed number.
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_SANDBOX_INITS = ("bwrap", "codex-linux-sandbox", "firejail", "nsjail")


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


def working_directories(skip: Set[str] = frozenset()) -> dict[str | None, list[int]]:
    """Map each working directory to the pids that are in it right now.

    Processes that we may not inspect are listed under None. On Linux, the pids in `skip` are left
    out. They are strings, as in /proc, since converting hundreds of them would cost as much as
    skipping saves.
    """
    found: dict[str | None, list[int]] = defaultdict(list)
    if sys.platform != "linux":
        for process in psutil.process_iter(["cwd"]):
            found[process.info["cwd"]].append(process.pid)
        return found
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


def read_proc_file(pid: int, name: str) -> bytes:
    """Return the first 16 KiB of a file in the process's folder of /proc."""
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, _MAX_READ_BYTES)
    finally:
        os.close(fd)


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, which may hold spaces and parentheses."""
    return read_proc_file(pid, "stat").rpartition(b")")[2].split()


def _parent_and_start(pid: int) -> tuple[int, int] | None:
    """Return the parent's pid and the start in ticks since boot, or None for an ended process."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    return (int(fields[1]), int(fields[19])) if fields and fields[0] not in b"ZX" else None


def is_descendant(pid: int, ancestor: int) -> bool:
    """Return whether `pid` is `ancestor` or one of its descendants.

    Only Linux is searched. Elsewhere no descendant is found, because the search would be no cheaper
    than `ProcessTable.lineage`.
    """
    while pid > 1 and pid != ancestor:
        pid = parent_and_start[0] if (parent_and_start := _parent_and_start(pid)) else 0
    return pid == ancestor


def executable_of(pid: int | str) -> str:
    """Return the path of a process's executable.

    The result is empty for a kernel thread, for a process that hides its executable or has ended,
    and on systems other than Linux.
    """
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def program_stamp(pid: int) -> int | None:
    """Return a hash of the executable and command line, far more cheaply than a full inspection."""
    try:
        return hash((read_proc_file(pid, "cmdline"), executable_of(pid)))
    except OSError:
        return None


def is_fork(process: Process, parent: Process) -> bool:
    """Return whether the process is a copy of its parent that never ran exec, as a subshell is."""
    if (process.exe, process.argv) != (parent.exe, parent.argv):
        return False
    try:
        return bool(int(_stat(process.pid)[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError):
        return True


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
    if sys.platform != "linux" or pid_space().endswith(_FIRST_PID_NAMESPACE):
        return False
    init = _inspect(1)
    return os.getsid(1) == 0 or (init is not None and init.name in _SANDBOX_INITS)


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

    Inspecting costs ten times as much as checking for a change.
    """
    if (parent_and_start := _parent_and_start(pid)) is None and sys.platform == "linux":
        return None
    if parent_and_start is None or (stamp := program_stamp(pid)) is None:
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
                started=process.create_time(),
                exe=_unless_denied(process.exe, ""),
                argv=tuple(_unless_denied(process.cmdline, [])),
            )
    except (psutil.Error, OSError):
        return None


def _unless_denied(read: Callable[[], Value], default: Value) -> Value:
    try:
        return read()
    except psutil.AccessDenied:
        return default


@functools.cache
def pid_space() -> str:
    """Return a name for our host and pid namespace, outside which our pids mean nothing."""
    namespace = os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""
    return f"{os.uname().nodename}/{namespace}"


def process_start_id(pid: int) -> str | None:
    """Return an id that tells this process from every other that had or will have its pid.

    Return None if the process has ended. On Linux the id uses the time since boot, because a start
    time by the wall clock shifts when that clock is set.
    """
    if sys.platform != "linux":
        process = _inspect(pid)
        return process and repr(process.started)
    parent_and_start = _parent_and_start(pid)
    return parent_and_start and f"{boot_id()}/{parent_and_start[1]}"


def pids_using(root: str) -> set[int]:
    """Scan all processes for those that run a program beneath `root`, or write to a file there."""
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            written = [f.path for f in process.open_files() if getattr(f, "mode", "w") != "r"]
            if any(is_within(path, root) for path in (process.exe(), *written)):
                found.add(pid)
    return found


def pipeline_after(pid: int, among: Collection[int]) -> set[int]:
    """Return the pids in `among` that read the output of `pid`, directly or through each other."""

    def pipe(pid: int, fd: int) -> str | None:
        with contextlib.suppress(OSError):
            if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("pipe:"):
                return target
        return None

    chain = [pid]
    for writer in chain:
        if output := pipe(writer, 1):
            chain += [other for other in among if other not in chain and pipe(other, 0) == output]
    return set(chain[1:])


def descendants(pid: int) -> list[int]:
    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def send_signal(process: Process, signum: int) -> None:
    """Signal this very process, and never another one that has since been given its pid."""
    with contextlib.suppress(psutil.Error):
        target = psutil.Process(process.pid)
        if target.create_time() == process.started:
            target.send_signal(signum)
