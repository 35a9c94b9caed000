"""The method that agents' hooks call."""

from typing import Any

from worktreed.api import changes
from worktreed.api.method import CallerParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, operational
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import Model
from worktreed.git.discovery import top_level
from worktreed.hooks import formats
from worktreed.hooks.guard.decision import Decision
from worktreed.hooks.handler import HookHandler
from worktreed.rescue.notices import post_notice
from worktreed.verdict.context import VerdictRequest


class HookParams(CallerParams):
    agent: formats.Agent
    # As the agent sent it.
    event: Any = None
    # For an event that names no directory.
    path: str | None = None

    def __post_init__(self) -> None:
        """The usual limits on text do not apply, because a hook must answer any event."""
        self.check_caller_env()


class HookResult(Model):
    action: formats.Action
    message: str
    # What to print for the agent.
    output: str


@method("hook")
async def hook(context: RequestContext, params: HookParams) -> HookResult:
    """Decide on one event of an agent's, and answer in its format."""
    event, caller = formats.read_event(params.agent, params.event, params.path), context.caller
    decision = Decision()
    if event.is_unreadable:
        lapse = "a hook's input was empty, malformed or over 2 MiB, so nothing was judged or saved"
        root = event.cwd and await read_in_thread(top_level, event.cwd)
        await finish_in_thread(post_notice, root or event.cwd, lapse)
        decision = decision.with_lapses([lapse])
    elif event.name or event.command:
        variables = (
            {**caller.env, "CLAUDE_CODE_SESSION_ID": event.session} if event.session else caller.env
        )
        question = VerdictRequest(event.cwd or "/", caller, variables, tasks=context.tasks)
        handler = HookHandler(event, question, context.open, context.snapshots, context.keep)
        decision = await handler.decide(read_tuning(caller.env).hook_timeout)
    if decision.action in ("deny", "warn"):
        # Not the command, which may hold a secret.
        log.info("guard.objected", path=event.cwd, agent=event.agent, action=decision.action)
    output = formats.answer(
        event, decision.action, decision.message, tells_of_lapse=decision.tells_of_lapse
    )
    return HookResult(decision.action, decision.message, output)


class WorktreeHookResult(Model):
    # Of the worktree that is ready, or that was removed.
    path: str
    warnings: list[str]


@method("hook.worktree", changes=True)
async def worktree_hook(context: RequestContext, params: HookParams) -> WorktreeHookResult:
    """Do Claude Code's WorktreeCreate or WorktreeRemove with `create` or `remove`."""
    event = formats.read_event(params.agent, params.event, params.path)
    if event.name not in formats.WORKTREE_EVENTS:
        raise operational("this is no event of a worktree", "send the others to `hook`")
    if event.name == "WorktreeRemove":
        path = params.event.get("worktree_path")
        removal = await changes.remove.call(context, {"path": path, "id": path})
        return WorktreeHookResult(removal.removed[-1].path, removal.warnings)
    if not isinstance(name := params.event.get("name"), str) or not name:
        raise Failure(Code.INVALID_NAME, "the event names no worktree", "give --worktree a name")
    # Claude Code's own names, so that it finds the worktrees that it made before.
    id = name.replace("/", "-")
    repo = await context.open_for_change(event.cwd or "/")
    for worktree in (await repo.worktrees())[1:]:
        if worktree.id == id and await repo.checkout_of(worktree):
            return WorktreeHookResult(worktree.path, [])
    made = await changes.create.call(
        context, {"path": event.cwd, "branch": f"worktree-{id}", "id": id}
    )
    return WorktreeHookResult(made.path, made.warnings)
