"""The process table. Everything here blocks, and belongs in a thread.

No process's environment is ever read.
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
from typing import TypeVar

import psutil

from worktreed.base.caches import cached_while_busy
from worktreed.base.clock_jumps import boot_id
from worktreed.base.paths import is_within

Value = TypeVar("Value")

_MAX_BYTES = 16_384
_FORKED_WITHOUT_EXEC = 0x40
# The kernel gives the machine's own namespace this fixed number.
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_SANDBOX_INITS = ("bwrap", "firejail", "nsjail")


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    parent: int
    started: float
    exe: str
    argv: tuple[str, ...]

    @property
    def name(self) -> str:
        """The program's name: all that is ever shown of a command line."""
        words = self.argv[0].split() if self.argv else []
        return os.path.basename(words[0] if words else self.exe) or "?"


class _Listing:
    """The names in /proc, read again only if the kernel has forked since. Some may have ended."""

    def __init__(self) -> None:
        self._last: tuple[bytes, list[str]] = b"", []
        # An emulated /proc may give a count that never moves.
        self._count_moves = False

    def names(self, proc: int) -> list[str]:
        # The kernel counts a process only once it is listed, so one that we miss changes this.
        forks = b""
        with contextlib.suppress(OSError), open("/proc/stat", "rb", buffering=0) as file:
            forks = file.read().partition(b"\nprocesses ")[2].partition(b"\n")[0]
        before, names = self._last
        if not (forks and forks == before and self._count_moves):
            self._count_moves |= bool(before) and forks != before
            self._last = forks, (names := os.listdir(proc))
        return names


_listing = _Listing()


def working_directories(but: Set[str] = frozenset()) -> dict[str | None, list[int]]:
    """The processes in each directory right now. Under None are those we may not look at.

    `but` holds pids as /proc spells them, since converting hundreds would cost what it saves.
    """
    found: dict[str | None, list[int]] = defaultdict(list)
    if sys.platform != "linux":
        for process in psutil.process_iter(["cwd"]):
            found[process.info["cwd"]].append(process.pid)
        return found
    proc = os.open("/proc", os.O_RDONLY)
    try:
        for pid in filter(str.isdigit, filterfalse(but.__contains__, _listing.names(proc))):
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
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, _MAX_BYTES)
    finally:
        os.close(fd)


def _stat(pid: int) -> list[bytes]:
    """The fields after the name, which may itself hold spaces and parentheses."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _parent_and_start(pid: int) -> tuple[int, int] | None:
    """The start is in ticks since boot. None for a process that has ended."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    return (int(fields[1]), int(fields[19])) if fields and fields[0] not in b"ZX" else None


def descends(pid: int, ancestor: int) -> bool:
    """False off Linux, where it is no cheaper than a whole lineage."""
    while pid > 1 and pid != ancestor:
        pid = origin[0] if (origin := _parent_and_start(pid)) else 0
    return pid == ancestor


def executable_of(pid: int | str) -> str:
    """Empty for a kernel thread, a process that hides it or has ended, and off Linux."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def program_stamp(pid: int) -> int | None:
    """Equal for equal executables and command lines, and much cheaper than inspecting those."""
    try:
        return hash((_read(pid, "cmdline"), executable_of(pid)))
    except OSError:
        return None


def is_fork(process: Process, parent: Process) -> bool:
    """Whether it is a copy of its parent, as a subshell is, and has run no program of its own."""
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
def is_confined() -> bool:
    """Whether a pid namespace hides from us the processes of the session that we were started in.

    A container is not confined in this sense: its sessions begin inside it, as do its agents.
    """
    if sys.platform != "linux" or pid_space().endswith(_FIRST_PID_NAMESPACE):
        return False
    init = _inspect(1)
    return os.getsid(1) == 0 or (init is not None and init.name in _SANDBOX_INITS)


class ProcessTable:
    """One request's view: each process is inspected at most once, and only when asked for."""

    def __init__(self) -> None:
        self._seen: dict[int, Process | None] = {}

    def get(self, pid: int) -> Process | None:
        """None for a process that has ended, even if it lingers as a zombie."""
        if pid not in self._seen:
            self._seen[pid] = _recall(pid)
        return self._seen[pid]

    def lineage(self, pid: int) -> list[Process]:
        """The process, its parent, and so on up."""
        line: dict[int, Process] = {}
        while pid not in line and (process := self.get(pid)):
            line[pid] = process
            pid = process.parent
        return list(line.values())


def _recall(pid: int) -> Process | None:
    """Inspecting costs ten times as much as checking that nothing about a process has changed."""
    if (stamp := program_stamp(pid)) is None or (origin := _parent_and_start(pid)) is None:
        return _inspect(pid)
    # A start by the wall clock moves when that is set.
    clock_offset = round(time.time() - time.monotonic())
    return _inspect_once(pid, (stamp, origin, clock_offset))


@cached_while_busy
def _inspect_once(pid: int, _unchanged: object) -> Process | None:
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


def _unless_denied(read: Callable[[], Value], otherwise: Value) -> Value:
    try:
        return read()
    except psutil.AccessDenied:
        return otherwise


@functools.cache
def pid_space() -> str:
    """Names the host and pid namespace in which our pids mean what they mean to us."""
    namespace = os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""
    return f"{os.uname().nodename}/{namespace}"


def birth(pid: int) -> str | None:
    """Tells a live process from every other that had or will have its pid. None if it has ended.

    On Linux this counts from boot, because a start by the wall clock moves when that is set.
    """
    if sys.platform != "linux":
        process = _inspect(pid)
        return process and repr(process.started)
    origin = _parent_and_start(pid)
    return origin and f"{boot_id()}/{origin[1]}"


def users_of(root: str) -> set[int]:
    """A full sweep for those that run a program from beneath `root`, or write to a file there."""
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            written = [f.path for f in process.open_files() if getattr(f, "mode", "w") != "r"]
            if any(is_within(path, root) for path in (process.exe(), *written)):
                found.add(pid)
    return found


def pipeline_after(pid: int, among: Collection[int]) -> set[int]:
    """Those that read what `pid` prints, directly or through each other."""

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
    """To that very process, and not to another that has since got its pid."""
    with contextlib.suppress(psutil.Error):
        target = psutil.Process(process.pid)
        if target.create_time() == process.started:
            target.send_signal(signum)
