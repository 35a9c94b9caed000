"""Builds the tmux command with which `switch --tmux` goes to an agent's pane, or opens a window.

The caller's own process runs that command. A tmux server that the daemon started would end with
the daemon's service, and only the caller has a terminal to attach.
"""

import os
import re
import sys
from collections.abc import Sequence

from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.live_sessions import read_live_sessions
from worktreed.agents.presence import Agent, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import printable
from worktreed.cli import tmux_panes
from worktreed.cli.command import CHECKOUT_VARIABLES, Output, Program, Request, format_warnings
from worktreed.cli.status_table import agents_by_urgency

# A window closes with its command, and would take an error message with it.
_STAY_OPEN_ON_FAILURE = (
    '"$@" || { printf "\\nExit status %s. Press Enter to close this window." "$?"; read -r _; }'
)
# `worktreectl` may not be on the window's PATH.
_WORKTREECTL = (sys.executable, "-P", "-c", "from worktreectl.main import main; main()")


async def show_in_tmux(path: str, request: Request, context: RequestContext) -> Output:
    """Return the tmux command that shows the worktree at `path`, with any warning."""
    env, command, warnings = request.invocation.env, request.args.program, []
    agents = agents_by_urgency(await _agents_in(path, context))
    try:
        pane = await read_in_thread(tmux_panes.find_pane, agents, env) if agents else None
    except Failure as failure:
        pane = None
        warnings.append(f"{failure.message}, so a new window is opened")
    if pane:
        words = _go_to_pane(pane, request)
        if command:
            warnings.append(f"an agent is already in this worktree, so `{command[0]}` was not run")
    else:
        words = _open_window(path, command, request)
    # tmux starts a new server in this folder, and a server in a worktree would block its removal.
    failure_text = f"{Code.OPERATIONAL_ERROR}: cannot run tmux"
    program = Program(["tmux", *words], "/", {"PWD": "/"}, list(CHECKOUT_VARIABLES), failure_text)
    return Output(stderr=format_warnings(warnings), program=program)


async def _agents_in(path: str, context: RequestContext) -> list[Agent]:
    repo = await context.open(path)
    worktrees = await repo.worktrees()
    here = [each for each in worktrees if each.path == path]
    sessions = await read_live_sessions(repo, here)
    scan = ProcessScan(agent_kinds(await repo.config()), (each.path for each in worktrees))

    def read() -> list[Agent]:
        presence, caller = (
            read_presence(scan, here, sessions),
            identify_caller(scan, context.caller),
        )
        return [agent for each in here for agent in presence.of(each).other_agents(caller)]

    return await read_in_thread(read)


def _go_to_pane(pane: tmux_panes.Pane, request: Request) -> list[str]:
    if tmux_panes.is_inside_tmux(request.invocation.env):
        return ["switch-client", "-t", pane.target]
    if request.invocation.input_terminal:
        return ["attach-session", "-t", pane.target]
    return ["select-window", "-t", pane.target, ";", "select-pane", "-t", pane.target]


def _open_window(path: str, command: Sequence[str], request: Request) -> list[str]:
    if tmux_panes.is_inside_tmux(request.invocation.env):
        verb = ["new-window"]
    else:
        verb = ["new-session"] if request.invocation.input_terminal else ["new-session", "-d"]
    # In the status line, tmux would read `#[...]` in a window's name as a style.
    name = printable(os.path.basename(path)).replace("#", "_")
    arguments = ["-n", name, "-c", _without_formats(path)]
    if command:
        # A window gets the server's environment, so the worktree's variables are added inside it.
        in_worktree = [*_WORKTREECTL, "-C", path, "run", path, "--", *command]
        arguments += ["--", "sh", "-c", _STAY_OPEN_ON_FAILURE, "sh", *in_worktree]
    return [*verb, *map(_as_one_argument, arguments)]


def _without_formats(text: str) -> str:
    """Escape the text for an option in which tmux expands `#{...}` and runs `#(...)`.

    tmux leaves any run of `#` before a `[` as it is, so those must not be doubled.
    """
    return re.sub(r"#(?!#*\[)", "##", text)


def _as_one_argument(word: str) -> str:
    """Escape a final semicolon, which would end the tmux command."""
    return word[:-1] + r"\;" if word.endswith(";") else word
