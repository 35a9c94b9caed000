"""Declares the methods that coding agents' hooks call.

An agent runs a hook at events such as the start of a session, or before a shell command. `hook`
then records the session, snapshots uncommitted work, and runs the guard, which objects to a git
command that would harm someone else's work.
"""

from dataclasses import replace
from typing import Annotated, Any

from worktreed.api import changes
from worktreed.api.method import CallerParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import Model, about
from worktreed.git.discovery import top_level
from worktreed.hooks import formats
from worktreed.hooks.guard.decision import Decision
from worktreed.hooks.handler import HookHandler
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
        variables = (
            {**caller.env, "CLAUDE_CODE_SESSION_ID": event.session} if event.session else caller.env
        )
        caller = replace(caller, session=event.session)
        request = VerdictRequest(event.cwd or "/", caller, variables, tasks=context.tasks)
        handler = HookHandler(
            event, request, context.open, context.snapshots, context.schedule_snapshots
        )
        decision = await handler.decide(read_tuning(caller.env).hook_timeout)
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
    if event.name == "WorktreeRemove":
        path = params.event.get("worktree_path")
        removal = await changes.remove.call(context, {"path": path, "id": path})
        return WorktreeHookResult(removal.removed[-1].path, removal.warnings)
    if not isinstance(name := params.event.get("name"), str) or not name:
        raise Failure(Code.INVALID_NAME, "the event names no worktree", "give --worktree a name")
    # Name the folder and the branch as Claude Code does, so that it finds the worktrees that it
    # made before.
    id = name.replace("/", "-")
    repo = await context.open_for_change(event.cwd or "/")
    for worktree in (await repo.worktrees())[1:]:
        if worktree.id == id and await repo.checkout_of(worktree):
            return WorktreeHookResult(worktree.path, [])
    created = await changes.create.call(
        context, {"path": event.cwd, "branch": f"worktree-{id}", "id": id}
    )
    return WorktreeHookResult(created.path, created.warnings)
