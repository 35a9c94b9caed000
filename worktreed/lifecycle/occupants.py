"""This module finds the processes that use a worktree, and stops them for `remove --stop`.

Such a process is called an occupant. --stop may end a dev server or a test run, for example, but
never an agent or a program that a person is working in.
"""

import re
import signal
import time
from dataclasses import dataclass

import anyio

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.catalog import AgentKind
from worktreed.agents.live_sessions import running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_name, program_name
from worktreed.agents.sessions import read_host
from worktreed.system.open_files import pids_using, pipeline_after
from worktreed.system.processes import (
    Process,
    descendants,
    process_start_id,
    send_signal,
)

# These programs are never stopped. Editors hold unsaved buffers, and ending a terminal or a
# multiplexer ends everything that runs in it.
_INTERACTIVE_PROGRAMS = re.compile(
    r"(g?vim?|nvim|view|ex|nano|pico|micro|hx|helix|kak|joe|mg|mcedit|x?emacs(client)?|Emacs"
    r"|code|codium|Code|Electron|cursor|Cursor|windsurf|zed|subl|sublime_text|gedit|kate|geany"
    r"|neovide|idea|pycharm|webstorm|goland|clion|rubymine|rustrover|phpstorm|jupyter"
    r"|tmux|screen|SCREEN|zellij|xterm|kitty|alacritty|wezterm|ghostty|foot|konsole"
    r"|gnome-terminal|sshd|mosh)([-.:].*|\d+)?"
)
_SHELL = re.compile(r"-?(a|ba|da|z|k|mk|c|tc|fi|elvi|xon|pw)?sh|-?nu")
_OUR_PROGRAMS = (AgentKind("worktreed", ("worktreed", "worktreectl", "worktreectl-python")),)
_GRACE_PERIOD_S = 5
_POLL_INTERVAL_S = 0.02


@dataclass(frozen=True, slots=True)
class Occupant:
    """A process that is using the worktree. `stoppable` says whether --stop may end it."""

    process: Process
    name: str
    stoppable: bool

    def __str__(self) -> str:
        return f"{self.name} (pid {self.process.pid})"


def occupants_of(root: str, scan: ProcessScan, identity: CallerIdentity) -> list[Occupant]:
    """Return the processes that use the worktree at `root`. This does blocking I/O.

    The caller's own shell and pipeline are left out, as are agents' helpers, worktreed and the git
    that it runs.
    """
    pids = {*scan.pids_in(root), *pids_using(root)}.difference(identity.ancestors)
    pids -= pipeline_after(identity.caller.pid, pids)
    return [
        Occupant(
            process,
            scan.agent_name(process) or process.name,
            _is_stoppable(process, scan, identity),
        )
        for process in filter(None, map(scan.table.get, sorted(pids)))
        if not any(agent_name(p, _OUR_PROGRAMS) for p in scan.table.lineage(process.pid))
        and not _is_helper_or_own_window(process, scan, identity)
    ]


def _is_helper_or_own_window(process: Process, scan: ProcessScan, identity: CallerIdentity) -> bool:
    """A helper keeps the folder of the agent that started it, long after that agent has gone."""
    if program := scan.agent_program(process):
        return program.is_helper or scan.top_process_of(process).pid == identity.agent_pid
    parent = scan.table.get(process.parent)
    parents_program = parent and scan.agent_program(parent)
    return bool(parents_program and process.name in parents_program.kind.helper_programs)


def _is_stoppable(process: Process, scan: ProcessScan, identity: CallerIdentity) -> bool:
    """Return whether the process can be ended without ending an agent or a person's program."""
    # A process that another agent has started is part of that agent. So is one under a helper, for
    # as long as the helper runs any session.
    for agent in filter(scan.agent_program, scan.table.lineage(process.parent)):
        sessions = running_sessions(agent.pid, read_host(agent.pid), time.time())
        if not (scan.agent_name(agent) or any(sessions)):
            continue
        if not identity.owns([each.pid for each in scan.table.lineage(agent.pid)]):
            return False
    descendant_processes = filter(None, map(scan.table.get, descendants(process.pid)))
    return not any(
        scan.agent_name(p) or _is_interactive(p) for p in (process, *descendant_processes)
    )


def _is_interactive(process: Process) -> bool:
    """Return whether the process is an editor, a terminal or an interactive shell."""
    names = {program_name(process.exe), program_name(process.name)}
    if any(map(_INTERACTIVE_PROGRAMS.fullmatch, names)):
        return True
    if not _SHELL.fullmatch(process.name):
        return False
    # A shell that was given neither a script nor -c is waiting for someone to type.
    words = iter(process.argv[1:])
    for word in words:
        if word in ("--rcfile", "--init-file", "--init-command", "-C", "-o", "-O"):
            next(words, None)
        elif re.fullmatch(r"-[a-z]*i[a-z]*", word):
            return True
        elif not word.startswith("-"):
            return False
    return True


async def stop(occupants: list[Occupant]) -> None:
    """Send SIGTERM to each process, and then SIGKILL to those that outlast the grace period."""
    start_ids = {occupant.process: process_start_id(occupant.process.pid) for occupant in occupants}
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for process in start_ids:
            send_signal(process, signum)
        deadline = anyio.current_time() + _GRACE_PERIOD_S
        while start_ids and anyio.current_time() < deadline:
            await anyio.sleep(_POLL_INTERVAL_S)
            start_ids = {
                p: start_id
                for p, start_id in start_ids.items()
                if start_id and process_start_id(p.pid) == start_id
            }
