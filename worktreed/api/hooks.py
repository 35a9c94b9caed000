"""Declares the methods that coding agents' hooks call.

An agent runs a hook at events such as the start of a session, or before a shell command. `hook`
then records the session, snapshots uncommitted work, and runs the guard, which objects to a git
command that would harm someone else's work.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

import anyio

from worktreed.api.changes import changing
from worktreed.api.method import CallerParams, method
from worktreed.api.notify_hook import notify_after_event
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import Model, about
from worktreed.git.discovery import top_level
from worktreed.hooks import claude_worktrees, formats
from worktreed.hooks.guard.decision import Decision
from worktreed.hooks.handler import HookHandler
from worktreed.hooks.subagent_worktrees import (
    bring_back,
    remove_if_untouched,
    worktree_to_bring_back,
    worktree_to_remove,
)
from worktreed.hooks.turn_events import Step
from worktreed.hooks.turn_marks import TurnMarker
from worktreed.install.hook_health import lacks_prompt_hook
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.rescue.notices import post_notice
from worktreed.verdict.context import VerdictRequest


class HookParams(CallerParams):
    """The params of `hook` and `hook.worktree`."""

    agent: Annotated[
        formats.Agent,
        about("The agent that sent the event. This selects the format of the answer."),
    ]
    event: Annotated[
        Any,
        about(
            "The event's JSON object, exactly as the agent sent it. `hook` answers any other "
            "value, including null, with a warning that nothing was checked."
        ),
    ] = None
    path: Annotated[
        str | None,
        about(
            "The absolute path of the directory to use if the event names none, or names a "
            "relative one. If null, only an absolute directory in the event is used."
        ),
    ] = None

    def __post_init__(self) -> None:
        """Skip the usual limits on strings, because a hook must answer any event."""
        self.check_caller_env()


class HookResult(Model):
    """The decision on one event."""

    action: Annotated[
        formats.Action,
        about(
            "The decision: `none` has nothing to say, `inform` gives the agent context, `warn` "
            "lets it go on with a warning, and `deny` stops its command."
        ),
    ]
    message: Annotated[
        str, about("The explanation of the decision. It is empty if `action` is `none`.")
    ]
    output: Annotated[
        str,
        about(
            "The exact text that the hook should print on stdout, in the agent's own format. It "
            "may be empty."
        ),
    ]


@method("hook")
async def hook(context: RequestContext, params: HookParams) -> HookResult:
    """Decide on one event from an agent's hook, and answer in that agent's format."""
    event, caller = formats.read_event(params.agent, params.event, params.path), context.caller
    decision = Decision()
    if event.is_unreadable:
        gap = "a hook's input was empty, malformed or over 2 MiB, so nothing was judged or saved"
        log.warning("hook.unreadable_input", path=event.cwd, agent=event.agent)
        root = event.cwd and await read_in_thread(top_level, event.cwd)
        await finish_in_thread(post_notice, root or event.cwd, gap)
        decision = decision.with_protection_gaps([gap])
    elif event.name or event.command:
        if event.turn and event.turn.step is Step.SESSION_STARTS:
            # A session whose prompts would go unreported must not be shown as idle.
            lacks = await read_in_thread(
                lacks_prompt_hook, event.agent, event.cwd or "/", caller.env
            )
            event = replace(event, turn=replace(event.turn, lacks_hooks=lacks))
        variables = (
            {**caller.env, "CLAUDE_CODE_SESSION_ID": event.session} if event.session else caller.env
        )
        caller = replace(caller, session=event.session)
        request = VerdictRequest(event.cwd or "/", caller, variables, tasks=context.tasks)
        handler = HookHandler(
            event, request, context.open, context.snapshots, context.schedule_snapshots
        )
        seconds = read_tuning(caller.env).hook_timeout
        # An agent waits 10 s for a hook. By default this deadline leaves 2 s of those to spare.
        deadline = anyio.current_time() + 2 * seconds
        if name := await worktree_to_bring_back(event, params.event):
            await _change_subagent_worktree(context, event, bring_back, name, deadline - seconds)
        decision = await handler.decide(seconds)
        marker = TurnMarker(event, request, context.open, context.snapshots)
        decision = decision.with_protection_gaps(await marker.mark(deadline - seconds))
        await notify_after_event(context, event, deadline)
        if name := worktree_to_remove(event):
            await _change_subagent_worktree(context, event, remove_if_untouched, name, deadline)
    if decision.action in ("deny", "warn"):
        # The command is left out of the log, because it may contain a secret.
        log.info("guard.objected", path=event.cwd, agent=event.agent, action=decision.action)
    output = formats.answer(
        event,
        decision.action,
        decision.message,
        reports_protection_gap=decision.reports_protection_gap,
    )
    return HookResult(decision.action, decision.message, output)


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
