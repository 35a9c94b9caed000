"""Tells the guard who else is in a checkout, and which of the work there is the asker's own.

The guard checks an agent's shell commands. The asker is the session whose command is being checked,
or that session's subagent. A coworker is any other session, agent or claim in the checkout.
"""

import contextlib
import time
from dataclasses import dataclass

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.live_sessions import uncommitted_edits
from worktreed.agents.own_work import OwnWork
from worktreed.agents.presence import WorktreePresence
from worktreed.agents.sessions import Edit
from worktreed.base.errors import Failure
from worktreed.base.paths import is_within
from worktreed.base.text import abbreviated_list
from worktreed.hooks.formats import Event
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context
from worktreed.verdict.decision import read_signal, unused_worktree_name
from worktreed.verdict.signals import taskwarrior


@dataclass(frozen=True, slots=True)
class Coworkers:
    """The others in a checkout, each as a phrase for a message, and the asker's standing there."""

    # These are other sessions, agents and claims. They make the guard deny a command.
    certain: list[str]
    # These are part of the asker's own session, or may be long gone, so the guard only warns.
    possible: list[str]
    # This name is not taken, so the asker can give it to a worktree of its own.
    unused_worktree_name: str
    own_work: OwnWork
    # This is true if the asker's session started in the checkout, created it or has edited there.
    # Uncommitted work in any other checkout is a person's, even if nobody is there.
    is_own_checkout: bool
    # This is true if the asker is a subagent, and the rest of its session is in the checkout too.
    is_shared_with_parent: bool
    # Another session has uncommitted edits in each of these files, and the asker's has none.
    edited_only_by_others: set[str]

    def __bool__(self) -> bool:
        return bool(self.certain or self.possible)

    def names_with_verb(self) -> str:
        """Return the start of a sentence about the coworkers, such as "claude (pid 12) is"."""
        names = self.certain or self.possible
        return f"{abbreviated_list(names)} {'is' if len(names) == 1 else 'are'}"


async def coworkers_in(repo: Repo, request: VerdictRequest, event: Event) -> Coworkers:
    """Find the coworkers, in the checkout `repo.here`, of the session that sent the event."""
    context = await load_verdict_context(repo, request)
    git_dir, root = context.worktree.git_dir, context.root
    certain, possible, session, is_home = [], [], None, False
    others_edits: dict[str, Edit] = {}
    # An invalid `worktreed.agent` fails here. The hook has reported that, and tasks still count.
    with contextlib.suppress(Failure):
        present, caller = await context.presence()
        certain, is_home = _certain_coworkers(present, caller), present.holds_process_of(caller)
        session = next((each.stored for each in caller.sessions), None)
        others_edits = present.edits_of_other_sessions(caller)
    own_work = OwnWork(session, event.subagent, git_dir, root)
    if session is None:
        # With no record of the session, it is taken to have started where the event comes from.
        is_home = is_home or is_within(event.cwd or "/", root)
    is_with_relative = is_shared_with_parent = False
    if session:
        workers = session.running_workers(time.time())
        is_with_relative = any(
            git_dir in worker.checkouts for key, worker in workers.items() if key != event.subagent
        )
        edits = session.visits[git_dir].edits.values() if git_dir in session.visits else ()
        is_shared_with_parent = bool(event.subagent) and (
            is_with_relative or any(edit.editors != [event.subagent] for edit in edits)
        )
    if others_edits and context.checkout:
        others_edits = await uncommitted_edits(repo, context.checkout, others_edits)
    if not certain:
        if is_with_relative:
            possible.append("your parent" if event.subagent else "a subagent of yours")
        tasks = await read_signal(taskwarrior.read, taskwarrior.Taskwarrior, context)
        possible += [f"{task.agent or 'someone'} (on task {task.id})" for task in tasks.others]
    return Coworkers(
        certain,
        possible,
        unused_worktree_name(await repo.refs(), context),
        own_work,
        is_own_checkout=is_home or await context.run_blocking(own_work.is_own_checkout),
        is_shared_with_parent=is_shared_with_parent,
        edited_only_by_others={path for path in others_edits if not own_work.has_edited(path)},
    )


def _certain_coworkers(present: WorktreePresence, caller: CallerIdentity) -> list[str]:
    """Name the other sessions, agents and claims.

    If either the processes or the claims could not be read, the other sources still count.
    """
    agents = present.other_sessions(caller)
    with contextlib.suppress(Failure):
        agents = [*present.other_agents(caller), *present.related_agents(caller)]
    names = [
        f"another session of {each.name} (pid {each.pid})"
        if each.pid == caller.agent_pid
        else f"{each.name} (pid {each.pid})"
        for each in agents
    ]
    with contextlib.suppress(Failure):
        for claim in present.claims_without_session(caller):
            if all(claim.pid != each.pid for each in agents):
                names.append(f"{claim.agent_name or 'a session'} (pid {claim.pid})")
    return list(dict.fromkeys(names))
