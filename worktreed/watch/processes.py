"""The process table. Everything here blocks, and belongs in a thread.

No process's environment is ever read.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

import psutil

from worktreed.base.paths import is_within, read_text

Value = TypeVar("Value")

_MOST_COMMAND_BYTES = 16_384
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


def working_directories() -> Iterator[tuple[int, str | None]]:
    """Where every process is right now, or None where we may not look.

    This costs a twentieth of a full sweep, so each request can afford it, and even an old
    process that has only just changed directory is seen.
    """
    for pid in psutil.pids():
        try:
            if sys.platform == "linux":
                yield pid, os.readlink(f"/proc/{pid}/cwd")
            else:
                yield pid, psutil.Process(pid).cwd()
        except (PermissionError, psutil.AccessDenied):
            yield pid, None
        except (OSError, psutil.NoSuchProcess):
            continue


def program_stamp(pid: int) -> int | None:
    """Equal for equal executables and command lines, and much cheaper than inspecting those."""
    if sys.platform != "linux":
        return None
    try:
        fd = os.open(f"/proc/{pid}/cmdline", os.O_RDONLY)
        try:
            return hash((os.read(fd, _MOST_COMMAND_BYTES), os.readlink(f"/proc/{pid}/exe")))
        finally:
            os.close(fd)
    except OSError:
        return None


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
            self._seen[pid] = _inspect(pid)
        return self._seen[pid]

    def lineage(self, pid: int) -> list[Process]:
        """The process, its parent, and so on up."""
        line: list[Process] = []
        while (process := self.get(pid)) and process not in line:
            line.append(process)
            pid = process.parent
        return line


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
    try:
        stat = read_text(f"/proc/{pid}/stat")
    except OSError:
        return None
    # The name, in parentheses, may itself hold spaces and parentheses.
    fields = (stat or "").rpartition(")")[2].split()
    if not fields or fields[0] in "ZX":
        return None
    return f"{(read_text('/proc/sys/kernel/random/boot_id') or '').strip()}/{fields[19]}"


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
