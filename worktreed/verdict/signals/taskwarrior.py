"""Active taskwarrior tasks that another agent has claimed for this checkout."""

import os

from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.verdict.context import Finding, VerdictContext, VerdictRequest
from worktreed.verdict.taskwarrior import Task


class Taskwarrior(Finding):
    available: bool = False
    project: str = ""
    own: list[Task] = []
    others: list[Task] = []


async def read(context: VerdictContext) -> Taskwarrior:
    git, request = context.repo.git, context.request
    tasks = await request.tasks.active(git.env, git.tuning.task_timeout, request.path)
    if tasks is None:
        return Taskwarrior()
    # Compared here, since taskwarrior's own filter would take `app-web` for `app`.
    projects = {context.worktree.id, context.worktrees[0].id}
    ours = [task for task in tasks if task.project in projects]
    tasks = await read_in_thread(lambda: [t for t in ours if _is_here(t, context)]) if ours else []
    me = _self_agent(request)
    # A claim's pid is that of a shell which exited at once, so its death proves nothing.
    return Taskwarrior(
        available=True,
        project=context.worktree.id,
        own=[task for task in tasks if str(task.agent) == me],
        others=[task for task in tasks if str(task.agent) != me],
    )


def _is_here(task: Task, context: VerdictContext) -> bool:
    """A task that names a worktree belongs to that one alone, if there is such a place."""
    given = str(task.worktree).replace("\0", "")
    named = os.path.realpath(os.path.join(context.worktrees[0].path, given))
    if given and os.path.isdir(named):
        roots = (context.root, *(worktree.path for worktree in context.worktrees))
        holders = (root for root in roots if is_within(named, root))
        return max(holders, key=len, default=None) == context.root
    return task.project == context.worktree.id


def _self_agent(request: VerdictRequest) -> str | None:
    names = ("CLAUDE_CODE_SESSION_ID", "CLAUDE_SESSION_ID")
    session = next(filter(None, map(request.variables.get, names)), None)
    return request.self_agent or (session and f"claude-{session[:8]}")
