"""What is running in a worktree that is about to be removed, and which of it may be stopped."""

import re
import signal
from dataclasses import dataclass

import anyio

from worktreed.agents.process_scan import Census
from worktreed.agents.recognition import Rule, agent_name, program_name
from worktreed.watch.processes import (
    Process,
    birth,
    descendants,
    pipeline_after,
    send_signal,
    users_of,
)

# Editors hold unsaved buffers, and ending a terminal or multiplexer ends all that is in it.
_KEEPS_A_PERSONS_WORK = re.compile(
    r"(g?vim?|nvim|view|ex|nano|pico|micro|hx|helix|kak|joe|mg|mcedit|x?emacs(client)?|Emacs"
    r"|code|codium|Code|Electron|cursor|Cursor|windsurf|zed|subl|sublime_text|gedit|kate|geany"
    r"|neovide|idea|pycharm|webstorm|goland|clion|rubymine|rustrover|phpstorm|jupyter"
    r"|tmux|screen|SCREEN|zellij|xterm|kitty|alacritty|wezterm|ghostty|foot|konsole"
    r"|gnome-terminal|sshd|mosh)([-.:].*|\d+)?"
)
_SHELL = re.compile(r"-?(a|ba|da|z|k|mk|c|tc|fi|elvi|xon|pw)?sh|-?nu")
_OURSELVES = (Rule("worktreed", ("worktreed", "worktreectl")),)
_GRACE_S = 5
_POLL_S = 0.02


@dataclass(frozen=True, slots=True)
class Occupant:
    process: Process
    name: str
    stoppable: bool

    def __str__(self) -> str:
        return f"{self.name} (pid {self.process.pid})"


def occupants_of(root: str, census: Census) -> list[Occupant]:
    """Everything but the caller's own shell and pipeline, and our own git. Blocks."""
    pids = {process.pid for process, _cwd in census.processes_in(root)} | users_of(root)
    pids -= {process.pid for process in census.ancestors}
    pids -= pipeline_after(census.caller.pid, pids)
    return [
        Occupant(process, census.name_of(process) or process.name, _is_stoppable(process, census))
        for process in filter(None, map(census.table.get, sorted(pids)))
        if not any(agent_name(p, _OURSELVES) for p in census.table.lineage(process.pid))
    ]


def _is_stoppable(process: Process, census: Census) -> bool:
    # What another agent has started is part of that agent.
    above = census.table.lineage(process.parent)
    if any(census.name_of(p) and not census.is_own_agent(p.pid) for p in above):
        return False
    below = filter(None, map(census.table.get, descendants(process.pid)))
    return not any(census.name_of(p) or _is_a_persons(p) for p in (process, *below))


def _is_a_persons(process: Process) -> bool:
    names = {program_name(process.exe), program_name(process.name)}
    if any(map(_KEEPS_A_PERSONS_WORK.fullmatch, names)):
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
    """SIGTERM, then SIGKILL for those that outlast the grace period."""
    births = {occupant.process: birth(occupant.process.pid) for occupant in occupants}
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for process in births:
            send_signal(process, signum)
        deadline = anyio.current_time() + _GRACE_S
        while births and anyio.current_time() < deadline:
            await anyio.sleep(_POLL_S)
            births = {p: born for p, born in births.items() if born and birth(p.pid) == born}
