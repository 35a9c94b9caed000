"""Tells from a hook's event that a subagent's worktree is to be removed, or brought back.

hooks/subagent_worktrees.py does both, and says why.
"""

import os
import re

from worktreed.base.tasks import read_in_thread
from worktreed.hooks.formats import Event

_SUBAGENT_ID = re.compile(r"a[0-9a-f]{7,32}")


def _own_worktree(event: Event) -> str | None:
    """Return the name of the subagent's worktree, if the event comes from inside one."""
    name = f"agent-{event.subagent}"
    return name if event.subagent and name in (event.cwd or "").split("/") else None


def worktree_to_remove(event: Event) -> str | None:
    """Return the name of the worktree in which a subagent has stopped, if it has one of its own."""
    return _own_worktree(event) if event.name == "SubagentStop" else None


async def worktree_to_bring_back(event: Event, payload: object) -> str | None:
    """Return the name of the worktree that a subagent needs, if the event shows it going on."""
    if event.name != "PreToolUse":
        return None
    if (name := _own_worktree(event)) and not await read_in_thread(os.path.isdir, event.cwd or ""):
        return name
    match payload:
        case {"tool_name": "SendMessage", "tool_input": {"to": str(subagent)}}:
            return f"agent-{subagent}" if _SUBAGENT_ID.fullmatch(subagent) else None
    return None
