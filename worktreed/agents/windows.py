"""Finds the window of a session that runs in an agent's shared daemon.

Interactive Codex runs the hooks and commands of all its windows in one daemon, which outlives them.
No event names the window, so it is found by its directory. This does blocking I/O.
"""

import os
from collections.abc import Sequence

from worktreed.agents.live_sessions import all_running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import Window
from worktreed.base.paths import is_within
from worktreed.system.processes import process_start_id


def possible_windows(
    scan: ProcessScan, host_pid: int, cwd: str, roots: Sequence[str]
) -> list[Window]:
    """Return the windows that a new session of this host may be in, or none if it needs none.

    The session began in `cwd`, and `roots` are those of that repository's worktrees.
    """
    host = scan.table.get(host_pid)
    host_program = host and scan.agent_program(host)
    if not (host_program and host_program.is_shared_daemon):
        return []
    running, _ = all_running_sessions()
    # A process that hosts sessions itself, such as a headless run, is no window of the daemon.
    elsewhere = {pid for s in running if s.host_pid != host_pid for pid in (s.pid, s.host_pid)}
    taken = {s.pid for s in running if len(s.stored.windows) == 1}
    directories = {}
    for pid, directory in scan.all_agent_directories().items():
        process = scan.table.get(pid)
        if process and (program := scan.agent_program(process)):
            top = scan.top_process_of(process).pid
            if program.kind == host_program.kind and top not in elsewhere:
                directories[top] = os.path.realpath(os.path.join(directory, program.directory))
    exact = [pid for pid, directory in directories.items() if directory == os.path.realpath(cwd)]
    near = [pid for pid, each in directories.items() if any(is_within(each, r) for r in roots)]
    # A window that shows a session already is the last resort: the person began a new one in it.
    choices = (
        [p for p in exact if p not in taken],
        exact,
        [p for p in near if p not in taken],
        near,
    )
    found = next(filter(None, choices), [])
    return [Window(pid, start_id) for pid in sorted(found) if (start_id := process_start_id(pid))]
