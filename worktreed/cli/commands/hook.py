"""`hook`. It never exits 2, which would block the agent's every command."""

import contextlib
import json
from typing import get_args

from worktreed.agents import formats
from worktreed.api import hooks
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure
from worktreed.cli.command import Command, Output, Request, explain

_AGENTS = get_args(formats.Agent)


def _event(request: Request) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(getattr(request.args, "input", "").removeprefix("\ufeff"))
    return None


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    cwd = request.invocation.cwd and request.path()
    return {"agent": request.args.agent, "event": _event(request), "path": cwd}


def no_objection(failure: Failure, request: Request) -> Output:
    """Also for bad usage, so it relies on nothing having been parsed."""
    agent = next((word for word in request.invocation.argv if word in _AGENTS), None)
    for known in formats.ANSWERS:
        if known == agent:
            return Output(
                formats.answer(formats.read_event(known, _event(request), None)), explain(failure)
            )
    return Output("", explain(failure), 1)


COMMAND = Command(
    "hook",
    "answer one event of an agent's, read from stdin: claim, guard and snapshot",
    hooks.hook,
    lambda result, _request: Output(result.output),
    lambda parser: parser.add_argument("agent", choices=_AGENTS),
    _params,
    no_objection,
    reads_input=True,
)
