"""Finds the tmux pane in which an agent runs, and shows that pane.

tmux is addressed only by its ids, such as `%3`. It matches a name by prefix and reads a dot in one
as a separator, and `pane-base-index` shifts its indexes.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from worktreed.agents.presence import Agent
from worktreed.base.errors import operational_failure
from worktreed.base.programs import find_program
from worktreed.system.processes import ProcessTable

_TIMEOUT_S = 5
_PANE_FORMAT = "#{pane_pid} #{session_id} #{window_id} #{pane_id}"


class Pane(NamedTuple):
    """The ids of a pane, and of a session and a window that hold it."""

    session_id: str
    window_id: str
    pane_id: str

    @property
    def target(self) -> str:
        return f"{self.session_id}:{self.window_id}.{self.pane_id}"


def is_inside_tmux(env: Mapping[str, str]) -> bool:
    return bool(env.get("TMUX"))


def find_pane(agents: Sequence[Agent], env: Mapping[str, str]) -> Pane:
    """Return the pane of the first of these agents that has one, or raise Failure."""
    if not find_program("tmux", env.get("PATH", os.defpath)):
        raise operational_failure(
            "tmux is not installed", "this key is for agents that run in tmux"
        )
    listed = _tmux(env, "list-panes", "-a", "-F", _PANE_FORMAT)
    panes = [(int(pid), Pane(*ids)) for pid, *ids in map(str.split, listed.splitlines())]
    # A window can be in several sessions. Prefer the caller's own, so that the user stays in it.
    own = {pane.session_id for _, pane in panes if pane.pane_id == env.get("TMUX_PANE")}
    pane_by_pid = dict(sorted(panes, key=lambda each: each[1].session_id in own))
    for agent in agents:
        for process in ProcessTable().lineage(agent.pid):
            if process.pid in pane_by_pid:
                return pane_by_pid[process.pid]
    raise operational_failure(
        f"{agents[0].name} (pid {agents[0].pid}) is not in a pane of this tmux server",
        "start the agent in tmux, on the same server as the dashboard",
    )


def switch_to(pane: Pane) -> None:
    """Show the pane in the tmux client that shows the dashboard."""
    _tmux(os.environ, "switch-client", "-t", pane.target)


def attach_to(pane: Pane) -> None:
    """Show the pane on this terminal, and return when the user detaches from tmux."""
    _tmux(os.environ, "attach-session", "-t", pane.target, uses_terminal=True)


def _tmux(env: Mapping[str, str], *args: str, uses_terminal: bool = False) -> str:
    hint = f"`tmux {args[0]}` has to work in this terminal"
    try:
        done = subprocess.run(
            ["tmux", *args],
            env=env,
            stdin=None if uses_terminal else subprocess.DEVNULL,
            stdout=None if uses_terminal else subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=None if uses_terminal else _TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise operational_failure(f"tmux failed: {error}", hint) from None
    if done.returncode:
        raise operational_failure(f"tmux failed: {os.fsdecode(done.stderr).strip()}", hint)
    return os.fsdecode(done.stdout or b"")
