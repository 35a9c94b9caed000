"""Decides whether a lock that Claude Code put on a worktree has lapsed.

Claude Code locks the worktrees that it makes, with a reason that names its process, and often
leaves the lock behind when it exits. Such a lock has lapsed once that process is gone. Every other
lock holds, and so does one whose process we cannot check. Everything here does blocking I/O.
"""

import os
import re
import time
from collections.abc import Sequence

from worktreed.agents.caller import Caller
from worktreed.agents.live_sessions import running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import read_host
from worktreed.base.paths import is_within
from worktreed.git.worktrees import Worktree
from worktreed.system.processes import (
    Process,
    directory_of,
    had_started_by,
    is_in_pid_sandbox,
    pids_in_containers,
    started_at_tick,
)

# The start is in clock ticks since boot on Linux, and is a date on macOS. Old releases omit it.
_REASON = re.compile(r"claude (?:session|agent) .+ \(pid ([1-9][0-9]{0,8})(?: start ([^()]+))?\)")


def has_lapsed_lock(
    worktree: Worktree, worktrees: Sequence[Worktree], scan: ProcessScan, caller: Caller
) -> bool:
    """Return whether the worktree's lock has lapsed. `worktrees` are all of its repository's."""
    reason = _REASON.fullmatch((worktree.lock_reason or "").strip())
    if not reason or caller.sandboxed or is_in_pid_sandbox():
        return False
    pid, start = int(reason[1]), reason[2] or ""
    try:
        locked_at = os.stat(f"{worktree.git_dir}/locked").st_mtime
    except OSError:
        return False

    def may_hold_lock(process: Process) -> bool:
        """A process with another start has only inherited the pid."""
        is_same = started_at_tick(process.pid, start) if start.isdigit() else None
        if is_same is None:
            is_same = had_started_by(process.started, locked_at)
        return is_same and not _is_pooled(process, worktrees, scan)

    if process := scan.table.get(pid):
        if may_hold_lock(process):
            return False
    elif _is_hidden(pid):
        return False
    return not any(map(may_hold_lock, filter(None, map(scan.table.get, pids_in_containers(pid)))))


def _is_hidden(pid: int) -> bool:
    """Return whether another user's process has the pid, although we may not be shown it."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_pooled(process: Process, worktrees: Sequence[Worktree], scan: ProcessScan) -> bool:
    """Return whether the process is a spare of Claude Code's background service, with no session.

    A spare keeps its command line when it is given a session, but it moves to the session's folder.
    """
    program = scan.agent_program(process)
    if not (program and program.is_helper and "bg-spare" in " ".join(process.argv)):
        return False
    if (folder := directory_of(process.pid)) is None:
        return False
    if any(is_within(folder, os.path.realpath(worktree.path)) for worktree in worktrees):
        return False
    return not any(running_sessions(process.pid, read_host(process.pid), time.time()))
