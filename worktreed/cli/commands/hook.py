"""Declares `hook`, which a coding agent runs with one of its events as JSON on stdin.

The command claims the checkout for the agent, takes snapshots, and asks the guard whether a shell
command may run. It never exits 2, because that status would deny every command of the agent.
"""

import contextlib
import json
from dataclasses import replace
from typing import TYPE_CHECKING

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.api import hooks
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure
from worktreed.cli.command import Command, Group, Output, Request, format_failure, format_warnings
from worktreed.hooks import formats
from worktreed.hooks.guard.decision import Decision

if TYPE_CHECKING:
    from worktreed.api.worktree_hooks import WorktreeHookResult


def _event(request: Request) -> object:
    """Return the JSON from stdin, parsed only once, or None if it is not valid."""
    if "event" not in request.args:
        request.args.event = None
        with contextlib.suppress(ValueError, RecursionError):
            request.args.event = json.loads(
                getattr(request.args, "input", "").removeprefix("\ufeff")
            )
    return request.args.event


def _event_name(request: Request) -> object:
    return event.get("hook_event_name") if isinstance(event := _event(request), dict) else None


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    cwd = request.invocation.cwd and request.path()
    return {"agent": request.args.agent, "event": _event(request), "path": cwd}


def _fail_open(failure: Failure, request: Request) -> Output:
    """Let the agent go on after a failure, with a warning if the guard did not run.

    This function also handles bad usage, so it does not rely on any parsed argument.
    """
    agent = next((word for word in request.invocation.argv if word in HOOKS_BY_AGENT), None)
    for known in HOOKS_BY_AGENT:
        if known == agent:
            # The warning goes in the answer, because agents show nobody the stderr of a hook that
            # exits 0.
            event, decision = formats.read_event(known, _event(request), None), Decision()
            if event.kind is formats.EventKind.SHELL or event.is_unreadable:
                decision = decision.with_protection_gaps(
                    [f"the guard did not run: {failure.message}"]
                )
            answer = formats.answer(
                event, decision.action, decision.message, reports_protection_gap=True
            )
            return Output(answer, format_failure(failure))
    return Output("", format_failure(failure), 1)


def _worktree_failed(failure: Failure, _request: Request) -> Output:
    # After status 0, Claude Code would say that a kept worktree and its changes were discarded.
    return Output("", format_failure(failure), 1)


def _show_worktree(result: "WorktreeHookResult", request: Request) -> Output:
    is_new = _event_name(request) == "WorktreeCreate"
    return Output(f"{result.path}\n" if is_new else "", format_warnings(result.warnings))


def _command_for(request: Request) -> Command:
    """Return the command for this event. Events about worktrees have their own method."""
    if (
        not HOOKS_BY_AGENT[request.args.agent].has_worktree_events
        or _event_name(request) not in formats.WORKTREE_EVENTS
    ):
        return _HOOK
    # This import is late because it loads all of `create` and `remove`, which no other event needs.
    from worktreed.api.worktree_hooks import worktree_hook

    return replace(_HOOK, method=worktree_hook, show=_show_worktree, show_failure=_worktree_failed)


_HOOK = Command(
    name="hook",
    summary="handle one hook event from an agent, read from stdin",
    group=Group.SHARE,
    position=30,
    example="hook claude",
    arguments=lambda parser: parser.add_argument("agent", choices=list(HOOKS_BY_AGENT)),
    method=hooks.hook,
    params=_params,
    show=lambda result, _request: Output(result.output),
    show_failure=_fail_open,
    choose_from_stdin=_command_for,
)
COMMANDS = (_HOOK,)
