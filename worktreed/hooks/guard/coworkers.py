"""Finds the coworkers in a checkout, which are the others who are working in it.

The guard, which checks an agent's shell commands, objects to a destructive one if there are any.
"""

import contextlib
from dataclasses import dataclass, replace

from worktreed.agents.caller import CallerIdentity
from worktreed.agents.presence import WorktreePresence
from worktreed.agents.sessions import SessionKey
from worktreed.base.errors import Failure
from worktreed.base.text import abbreviated_list
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context
from worktreed.verdict.decision import read_signal, unused_worktree_name
from worktreed.verdict.signals import taskwarrior


@dataclass(frozen=True, slots=True)
class Coworkers:
    """The others in a checkout, each as a phrase for a message."""

    # These are the live agents and claims of other processes. They make the guard deny a command.
    certain: list[str]
    # These may be the caller itself, or may be long gone, so the guard only warns of them.
    possible: list[str]
    # This name is not taken, so the caller can give it to a worktree of its own.
    unused_worktree_name: str

    def __bool__(self) -> bool:
        return bool(self.certain or self.possible)

    def names_with_verb(self) -> str:
        """Return the start of a sentence about the coworkers, such as "claude (pid 12) is"."""
        names = self.certain or self.possible
        return f"{abbreviated_list(names)} {'is' if len(names) == 1 else 'are'}"


async def coworkers_in(repo: Repo, request: VerdictRequest, session: SessionKey) -> Coworkers:
    """Find the coworkers of `session`, which is the one whose hook is running."""
    context = await load_verdict_context(repo, replace(request, needs_sessions=True))
    certain, possible = [], []
    # An invalid `worktreed.agent` fails here. The hook has reported that, and tasks still count.
    with contextlib.suppress(Failure):
        present, caller = await context.presence()
        certain = _certain_coworkers(present, caller)
        if not certain and (count := len(present.sibling_sessions(caller.hook_pid, session))):
            total = f" ({count} in all)" if count > 1 else ""
            possible.append(f"another session or subagent of yours{total}")
    if not certain:
        tasks = await read_signal(taskwarrior.read, taskwarrior.Taskwarrior, context)
        possible += [f"{task.agent or 'someone'} (on task {task.id})" for task in tasks.others]
    return Coworkers(certain, possible, unused_worktree_name(await repo.refs(), context))


def _certain_coworkers(present: WorktreePresence, caller: CallerIdentity) -> list[str]:
    """Name the other agents and claims.

    If either the processes or the claims could not be read, the other source still counts.
    """
    names: dict[int, str] = {}
    with contextlib.suppress(Failure):
        names |= {agent.pid: agent.name for agent in present.other_agents(caller)}
    with contextlib.suppress(Failure):
        for claim in present.other_claims(caller):
            names.setdefault(claim.pid, claim.agent_name or "a session")
    return [f"{name} (pid {pid})" for pid, name in names.items()]
