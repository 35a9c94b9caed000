"""Declares `wait`, which returns when agents finish or need the person."""

import argparse
import contextlib
from typing import get_args

from worktreed.api import wait
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Code, Failure
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.cli.arguments import take_many_names
from worktreed.cli.command import Command, Group, Output, Request, lines
from worktreed.status.awaited_worktree import DEFAULT_STATES, WantedState

_STATES = get_args(WantedState)


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="ID", nargs="*",
        help="a worktree's id, branch or path (default: those that have an agent)")  # fmt: skip
    add("--until", metavar="STATE,...", action="append",
        help=f"the states to wait for (default: {','.join(DEFAULT_STATES)})")  # fmt: skip
    add("--any", action="store_true", help="return when one of the worktrees is ready")
    add("--timeout", metavar="SECONDS", help="fail with TIMEOUT after this long")


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    args = request.args
    return {
        "path": request.path(),
        "ids": args.name,
        "until": args.until and [_state(word) for word in ",".join(args.until).split(",")],
        "any": args.any,
        "timeout": None if args.timeout is None else _seconds(args.timeout),
    }


def _state(word: str) -> str:
    if (state := word.strip()) not in _STATES:
        hint = hint_with_suggestion(state, _STATES, f"the states are {', '.join(_STATES)}")
        raise Failure(Code.INVALID_PARAMS, f"'{state}' is not a state", hint)
    return state


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) <= wait.MAX_TIMEOUT_S:
            return seconds
    hint = "give a number of seconds, such as 600, or leave --timeout out to wait without a limit"
    raise Failure(Code.INVALID_PARAMS, f"'{text}' is not a timeout", hint)


def _show(result: wait.WaitResult, _request: Request) -> Output:
    if not result.worktrees:
        return Output(stderr=lines("There is no agent to wait for"))
    return Output(lines(*(f"{each.id} {each.state}" for each in result.worktrees)))


COMMANDS = (
    Command(
        name="wait",
        summary="wait until agents finish or need you",
        group=Group.LOOK,
        position=47,
        example="wait login search --any --timeout 600",
        arguments=_arguments,
        take_unparsed=take_many_names,
        method=wait.wait,
        params=_params,
        show=_show,
    ),
)
