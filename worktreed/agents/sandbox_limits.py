"""Refuses a change that an agent's sandbox would forbid, before any of it is made.

A sandbox makes folders read-only. Claude Code's does so to `.git/worktrees`, and Codex's to all of
`.git`. Without this check, a change would fail halfway, with an error that names no remedy.
"""

import os

from worktreed.agents.caller import Caller
from worktreed.base.errors import operational_failure
from worktreed.base.tasks import read_in_thread

# Each agent sets its variable for the commands that it runs. The text says how that agent asks the
# user to let one command out of its sandbox.
_HOW_TO_ASK_BY_VARIABLE = {
    "CLAUDECODE": "dangerouslyDisableSandbox",
    "CODEX_THREAD_ID": "escalated permissions",
}


async def require_writable(caller: Caller, *paths: str) -> None:
    """Raise a Failure if we run in a sandbox that forbids writing to any of `paths`."""
    if not caller.sandboxed or not (path := await read_in_thread(_first_read_only, paths)):
        return
    ways = [way for variable, way in _HOW_TO_ASK_BY_VARIABLE.items() if variable in caller.env]
    approval = f", or to approve it with {' or '.join(ways)}" if ways else ""
    raise operational_failure(
        f"this sandbox does not allow writing to {path}, so the change was not made",
        f"run this command outside the sandbox: ask the user to run it in a terminal{approval}",
    )


def _first_read_only(paths: tuple[str, ...]) -> str | None:
    """A path that does not exist yet is judged by the folder in which it would be made."""
    for path in paths:
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        if not os.access(path, os.W_OK):
            return path
    return None
