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


async def look(scene: VerdictContext) -> Taskwarrior:
    git, question = scene.repo.git, scene.question
    tasks = await question.tasks.active(git.env, git.tuning.task_timeout, question.path)
    if tasks is None:
        return Taskwarrior()
    # Compared here, since taskwarrior's own filter would take `app-web` for `app`.
    projects = {scene.worktree.id, scene.worktrees[0].id}
    ours = [task for task in tasks if task.project in projects]
    tasks = await read_in_thread(lambda: [t for t in ours if _is_here(t, scene)]) if ours else []
    me = _self_agent(question)
    # A claim's pid is that of a shell which exited at once, so its death proves nothing.
    return Taskwarrior(
        available=True,
        project=scene.worktree.id,
        own=[task for task in tasks if str(task.agent) == me],
        others=[task for task in tasks if str(task.agent) != me],
    )


def _is_here(task: Task, scene: VerdictContext) -> bool:
    """A task that names a worktree belongs to that one alone, if there is such a place."""
    given = str(task.worktree).replace("\0", "")
    named = os.path.realpath(os.path.join(scene.worktrees[0].path, given))
    if given and os.path.isdir(named):
        roots = (scene.root, *(worktree.path for worktree in scene.worktrees))
        holders = (root for root in roots if is_within(named, root))
        return max(holders, key=len, default=None) == scene.root
    return task.project == scene.worktree.id


def _self_agent(question: VerdictRequest) -> str | None:
    names = ("CLAUDE_CODE_SESSION_ID", "CLAUDE_SESSION_ID")
    session = next(filter(None, map(question.variables.get, names)), None)
    return question.self_agent or (session and f"claude-{session[:8]}")
