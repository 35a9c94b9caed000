"""Runs a command line. The daemon and the in-process fallback both come through here."""

import argparse

from worktreed.api.session import Session
from worktreed.base.errors import Failure
from worktreed.base.wire import to_json
from worktreed.cli.command import Command, Invocation, Output, Request, show_failure
from worktreed.cli.parser import Answered, parse


def read_request(invocation: Invocation) -> Request | Output:
    """An Output where there is nothing to run: help, the version, or bad usage."""
    try:
        return Request(parse(invocation.argv), invocation)
    except Answered as answered:
        return answered.output
    except Failure as failure:
        args = argparse.Namespace(json="--json" in invocation.argv)
        return show_failure(failure, Request(args, invocation))


async def execute(command: Command, request: Request, session: Session) -> Output:
    try:
        result = await command.method.call(session, command.params(request, command.method))
    except Failure as failure:
        return command.show_failure(failure, request)
    output = command.show(result, request)
    if request.args.json:
        output.stdout = to_json(result) + "\n"
    return output
