"""Other agents whose working directory is in this checkout."""

import os
import stat

from worktreed.agents.process_scan import Agent, Census
from worktreed.base.text import some_of
from worktreed.verdict.context import Finding, VerdictContext
from worktreed.watch.processes import user_of


class Processes(Finding):
    others: list[Agent] = []
    ancestors: list[int] = []


async def look(scene: VerdictContext) -> Processes:
    return await scene.read(_look, scene.census, scene.root)


def _look(census: Census, root: str) -> Processes:
    return Processes(
        others=[agent for agent in census.agents_in(root) if not census.is_own_agent(agent.pid)],
        ancestors=[process.pid for process in census.ancestors],
        blind=_blindness(census, root),
    )


def _blindness(census: Census, root: str) -> str | None:
    if census.caller.sandboxed:
        return "this runs in a sandbox, which hides the machine's other processes"
    if not census.caller.pid:
        return "the daemon runs in another pid namespace, and cannot see the caller's processes"
    hidden = [
        f"{census.name_of(process)} (pid {process.pid})"
        for process in census.agents_out_of_sight()
        if not census.is_own_agent(process.pid) and _may_write(user_of(process.pid), root)
    ]
    return f"the directory of {some_of(hidden)} may not be read" if hidden else None


def _may_write(uid: int | None, root: str) -> bool:
    """On a shared machine, another user's agent matters only if it could be working here."""
    seen = os.stat(root)
    return uid in (0, seen.st_uid) or bool(uid and seen.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
