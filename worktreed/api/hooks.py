"""Declares the method that coding agents' hooks call.

An agent runs a hook at events such as the start of a session, or before a shell command. `hook`
then records the session, snapshots uncommitted work, and runs the guard, which objects to a git
command that would harm someone else's work.

In a sandbox, every hook pays for this module's imports. So what only a rare event needs is imported
when that event comes.
"""

from dataclasses import replace
from typing import Annotated

import anyio

from worktreed.api.hook_params import HookParams
from worktreed.api.method import method
from worktreed.api.notify_hook import notify_after_event
from worktreed.api.request_context import RequestContext
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import Model, about
from worktreed.git.discovery import top_level
from worktreed.hooks import formats
from worktreed.hooks.guard.decision import Decision
from worktreed.hooks.handler import HookHandler
from worktreed.hooks.subagent_events import worktree_to_bring_back, worktree_to_remove
from worktreed.hooks.turn_events import Step
from worktreed.hooks.turn_marks import TurnMarker
from worktreed.rescue.notices import post_notice
from worktreed.verdict.context import VerdictRequest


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
            from worktreed.install.hook_health import lacks_prompt_hook

            # A session whose prompts would go unreported must not be shown as idle.
            lacks = await read_in_thread(
                lacks_prompt_hook, event.agent, event.cwd or "/", caller.env
            )
            event = replace(event, turn=replace(event.turn, lacks_hooks=lacks))
        variables = (
            {**caller.env, "CLAUDE_CODE_SESSION_ID": event.session} if event.session else caller.env
        )
        caller = replace(caller, session=event.session)
        request = VerdictRequest(event.cwd or "/", caller, variables, tasks=context.shared.tasks)
        handler = HookHandler(
            event, request, context.open, context.shared.snapshots, context.schedule_snapshots
        )
        seconds = read_tuning(caller.env).hook_timeout
        # An agent waits 10 s for a hook. By default this deadline leaves 2 s of those to spare.
        deadline = anyio.current_time() + 2 * seconds
        if name := await worktree_to_bring_back(event, params.event):
            from worktreed.api.worktree_hooks import restore_subagent_worktree

            await restore_subagent_worktree(context, event, name, deadline - seconds)
        decision = await handler.decide(seconds)
        marker = TurnMarker(event, request, context.open, context.shared.snapshots)
        decision = decision.with_protection_gaps(await marker.mark(deadline - seconds))
        await notify_after_event(context, event, deadline)
        if name := worktree_to_remove(event):
            from worktreed.api.worktree_hooks import remove_subagent_worktree

            await remove_subagent_worktree(context, event, name, deadline)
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
