"""The method that agents' hooks call."""

from typing import Any

from worktreed.agents import formats
from worktreed.agents.guard import Decision
from worktreed.agents.hook import Hook
from worktreed.api.method import method
from worktreed.api.session import Session
from worktreed.base.logs import log
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import Model
from worktreed.coworkers.scene import Question


class HookParams(Model, forbid_unknown_fields=True):
    agent: formats.Agent
    # As the agent sent it.
    event: Any = None
    # For an event that names no directory.
    path: str | None = None


class HookResult(Model):
    action: formats.Action
    message: str
    # What to print for the agent.
    output: str


@method("hook")
async def hook(session: Session, params: HookParams) -> HookResult:
    """Decide on one event of an agent's, and answer in its format."""
    event, caller = formats.read_event(params.agent, params.event, params.path), session.caller
    decision = Decision()
    if event.name or event.command:
        variables = (
            {**caller.env, "CLAUDE_CODE_SESSION_ID": event.session} if event.session else caller.env
        )
        question = Question(event.cwd or "/", caller, variables, tasks=session.tasks)
        handler = Hook(event, question, session.open, session.snapshots, session.keep)
        decision = await handler.decide(read_tuning(caller.env).hook_timeout)
    if decision.action in ("deny", "warn"):
        # Not the command, which may hold a secret.
        log.info("guard.objected", path=event.cwd, agent=event.agent, action=decision.action)
    output = formats.answer(event, decision.action, decision.message)
    return HookResult(decision.action, decision.message, output)
