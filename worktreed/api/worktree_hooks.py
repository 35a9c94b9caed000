"""Handles the hook events that create, remove or restore a worktree.

These load all of the code that changes a repository. They are kept apart from api/hooks.py, which
runs before each of an agent's commands and must start quickly.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated

import anyio

from worktreed.api.changing import changing
from worktreed.api.hook_params import HookParams
from worktreed.api.method import method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.discovery import top_level
from worktreed.hooks import claude_worktrees, formats
from worktreed.hooks.subagent_worktrees import (
    bring_back,
    remove_if_untouched,
)
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.rescue.notices import post_notice


class WorktreeHookResult(Model):
    """What `hook.worktree` did."""

    path: Annotated[
        str, about("The absolute path of the worktree that is ready for use, or that was removed.")
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]


@method("hook.worktree", changes=True)
async def worktree_hook(context: RequestContext, params: HookParams) -> WorktreeHookResult:
    """Handle Claude Code's WorktreeCreate or WorktreeRemove event with `create` or `remove`."""
    event = formats.read_event(params.agent, params.event, params.path)
    if event.name not in formats.WORKTREE_EVENTS:
        raise operational_failure(
            "the event is neither WorktreeCreate nor WorktreeRemove", "send other events to `hook`"
        )
    context = replace(context, caller=replace(context.caller, session=event.session))
    if event.name == "WorktreeRemove":
        path = params.event.get("worktree_path")
        if not (isinstance(path, str) and path.startswith("/") and "\0" not in path):
            raise Failure(
                Code.INVALID_PARAMS,
                "the event names no worktree",
                "give `worktree_path` as an absolute path",
            )
        # Claude Code would report a failure as a kept worktree, and nothing is kept here.
        if not await read_in_thread(os.path.lexists, path):
            return WorktreeHookResult(path, [f"{path} is already gone"])
        async with changing(context, path, moves_worktrees=True) as change:
            return WorktreeHookResult(await claude_worktrees.remove(change, path), change.warnings)
    if not isinstance(name := params.event.get("name"), str) or not name:
        raise Failure(Code.INVALID_NAME, "the event names no worktree", "give --worktree a name")
    async with changing(
        context, await _session_folder(context, event), moves_worktrees=True
    ) as change:
        path = await claude_worktrees.find_or_create(change, name)
        return WorktreeHookResult(path, change.warnings)


async def _session_folder(context: RequestContext, event: formats.Event) -> str:
    """Return the checkout of the event's folder, or else the folder where the session began."""
    project = context.caller.env.get(claude_worktrees.PROJECT_VARIABLE, "")
    root = event.cwd and await read_in_thread(top_level, event.cwd)
    return root or (project if project.startswith("/") else event.cwd or "/")


async def restore_subagent_worktree(
    context: RequestContext, event: formats.Event, name: str, deadline: float
) -> None:
    await _change_subagent_worktree(context, event, bring_back, name, deadline)


async def remove_subagent_worktree(
    context: RequestContext, event: formats.Event, name: str, deadline: float
) -> None:
    await _change_subagent_worktree(context, event, remove_if_untouched, name, deadline)


async def _change_subagent_worktree(
    context: RequestContext,
    event: formats.Event,
    action: Callable[[ChangeContext, str], Awaitable[None]],
    name: str,
    deadline: float,
) -> None:
    """Remove or restore a subagent's worktree. A failure becomes a notice, and stops no agent."""
    context = replace(context, caller=replace(context.caller, session=event.session))
    cause = "the hook ran out of time"
    with anyio.CancelScope(deadline=deadline):
        try:
            async with changing(
                context, await _session_folder(context, event), recovering=False
            ) as change:
                await action(change, name)
            return
        except (Failure, OSError) as error:
            if isinstance(error, Failure) and error.code is Code.NOT_A_REPO:
                return
            cause = describe(error)
    log.warning("subagent_worktree.failed", path=event.cwd, cause=cause)
    await finish_in_thread(
        post_notice, None, f"a hook could not finish moving {name} to or from the trash: {cause}"
    )
