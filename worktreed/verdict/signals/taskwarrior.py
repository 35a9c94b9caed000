"""This signal reports the active tasks that agents have claimed for this checkout.

The tasks come from taskwarrior, a to-do list. A task belongs to a checkout by its `project` and
`worktree` attributes, and to an agent by its `agent` attribute.
"""

import os
from typing import Annotated

from worktreed.base.disk_spelling import real_path
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import about
from worktreed.verdict.context import SignalResult, VerdictContext, VerdictRequest
from worktreed.verdict.taskwarrior import Task


class Taskwarrior(SignalResult):
    """The active taskwarrior tasks for the checkout."""

    available: Annotated[
        bool, about("True if taskwarrior is installed and set up, and its tasks could be read.")
    ] = False
    project: Annotated[
        str,
        about(
            "The project that stands for this worktree, which is its folder name. It is empty "
            "unless `available` is true."
        ),
    ] = ""
    own: Annotated[list[Task], about("The tasks whose `agent` is the caller.")] = []
    others: Annotated[
        list[Task], about("The tasks whose `agent` is someone else, or is not set.")
    ] = []


async def read(context: VerdictContext) -> Taskwarrior:
    git, request = context.repo.git, context.request
    tasks = await request.tasks.active(git.env, git.tuning.task_timeout, request.path)
    if tasks is None:
        return Taskwarrior()
    # Projects are compared here, because taskwarrior's own filter for `app` also matches `app-web`.
    projects = {context.worktree.id, context.worktrees[0].id}
    in_project = [task for task in tasks if task.project in projects]
    tasks = (
        await read_in_thread(lambda: [t for t in in_project if _is_here(t, context)])
        if in_project
        else []
    )
    own_name = _callers_agent_name(request)
    # A task's pid is not checked. It is the pid of a shell that exited right after claiming the
    # task, so the end of that process proves nothing.
    return Taskwarrior(
        available=True,
        project=context.worktree.id,
        own=[task for task in tasks if str(task.agent) == own_name],
        others=[task for task in tasks if str(task.agent) != own_name],
    )


def _is_here(task: Task, context: VerdictContext) -> bool:
    """Return whether the task belongs to this checkout.

    If the task's `worktree` names a folder that exists, the task belongs only to the worktree that
    holds that folder. Otherwise its project decides.
    """
    given = str(task.worktree).replace("\0", "")
    named = real_path(os.path.join(context.worktrees[0].path, given))
    if given and os.path.isdir(named):
        roots = (context.root, *(worktree.path for worktree in context.worktrees))
        enclosing_roots = (root for root in roots if is_within(named, root))
        return max(enclosing_roots, key=len, default=None) == context.root
    return task.project == context.worktree.id


def _callers_agent_name(request: VerdictRequest) -> str | None:
    names = ("CLAUDE_CODE_SESSION_ID", "CLAUDE_SESSION_ID")
    session = next(filter(None, map(request.variables.get, names)), None)
    return request.self_agent or (session and f"claude-{session[:8]}")
