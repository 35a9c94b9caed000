"""Reads facts about processes through psutil, for systems that have no /proc.

`linux_processes.py` has the same functions, and `processes.py` says what each one promises.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Set
from typing import TYPE_CHECKING, Any, TypeVar

from worktreed.base.late_imports import LateModule
from worktreed.system.machine import boot_id, seconds_since_boot
from worktreed.system.platform import IS_LINUX

if TYPE_CHECKING:
    import psutil as psutil
else:
    psutil = LateModule("psutil")

Value = TypeVar("Value")

# A start that is later than this is a date. No machine has been up for so many seconds.
_EARLIEST_DATE = 1e9
# Some calls of macOS fail without giving a reason. Depending on its release, psutil then raises one
# of these, or an OSError with the number 0.
_UNEXPLAINED_ERRORS = (RuntimeError, SystemError)


def psutil_errors() -> tuple[type[Exception], ...]:
    """Return every error by which psutil says that it cannot inspect a process."""
    return psutil.Error, OSError, *_UNEXPLAINED_ERRORS


def unless_denied(read: Callable[[], Value], default: Value) -> Value:
    try:
        return read()
    except (psutil.AccessDenied, *_UNEXPLAINED_ERRORS):
        return default
    except OSError as error:
        if error.errno:
            raise
        return default


def _ask(pid: int, read: Callable[["psutil.Process"], Value]) -> Value | None:
    """Return a fact about a process, or None if it has ended or we may not inspect it."""
    if 0 < pid < 1 << 31:
        with contextlib.suppress(*psutil_errors()):
            process = psutil.Process(pid)
            with process.oneshot():
                return None if process.status() == psutil.STATUS_ZOMBIE else read(process)
    return None


def _recorded_start(process: "psutil.Process") -> float:
    """Return the start as the kernel recorded it: a date on macOS, or the seconds since the boot.

    That record never changes. psutil's `create_time` adds to it however far the clock has been set,
    and only a private method of psutil's leaves that out.
    """
    private: Any = process
    try:
        return float(private._proc.create_time(monotonic=True))
    except (AttributeError, TypeError):
        # The releases of psutil without that option give the record of macOS as it is.
        return process.create_time() - (psutil.boot_time() if IS_LINUX else 0)


def started_at(process: "psutil.Process") -> float:
    """Return the start in Unix seconds, by the clock as it was set then if the kernel tells."""
    if (recorded := _recorded_start(process)) > _EARLIEST_DATE:
        return recorded
    return process.create_time()


def _start_id(process: "psutil.Process") -> str:
    if (recorded := _recorded_start(process)) > _EARLIEST_DATE:
        return repr(recorded)
    return f"{boot_id()}/{round(recorded * os.sysconf('SC_CLK_TCK'))}"


def parent_and_start_id(pid: int) -> tuple[int, str] | None:
    return _ask(pid, lambda process: (process.ppid(), _start_id(process)))


def start_time(pid: int) -> float | None:
    if (recorded := _ask(pid, _recorded_start)) is None or recorded > _EARLIEST_DATE:
        return recorded
    return time.time() - seconds_since_boot() + recorded


def working_directories(skip: Set[str]) -> dict[str | None, list[int]]:
    found: dict[str | None, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        if str(pid) not in skip:
            try:
                if directory := psutil.Process(pid).cwd():
                    found[directory].append(pid)
            except psutil.NoSuchProcess:
                continue
            except psutil_errors():
                found[None].append(pid)
    return found


def directory_of(pid: int) -> str | None:
    return _ask(pid, psutil.Process.cwd) or None


def is_deleted(directory: str) -> bool:
    return not os.path.lexists(directory)


def executable_of(pid: int | str) -> str:
    return _ask(int(pid), psutil.Process.exe) or ""


def program_stamp(pid: int) -> int | None:
    def stamp(process: "psutil.Process") -> int:
        argv: list[str] = unless_denied(process.cmdline, [])
        return hash((unless_denied(process.exe, ""), *argv))

    return _ask(pid, stamp)


def is_known_to_have_run_exec(_pid: int) -> bool:
    """psutil does not give the kernel's flag for this."""
    return False


def child_pids(pid: int) -> list[int]:
    return [child.pid for child in _ask(pid, psutil.Process.children) or ()]
