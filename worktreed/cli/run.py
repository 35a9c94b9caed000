"""Runs a command line: parses it, calls the command's API method, and renders the result.

The daemon and the in-process fallback both use this module, so they give the same answers.
"""

import argparse
from dataclasses import replace
from typing import Any

from worktreed.api import provisioning
from worktreed.api.request_context import RequestContext
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Code, Failure, as_reported_failure
from worktreed.base.logs import bind_log_context, flush_log
from worktreed.base.text import printable
from worktreed.base.wire import to_json
from worktreed.cli.command import (
    CHECKOUT_VARIABLES,
    Command,
    Invocation,
    Output,
    Program,
    Request,
    format_warnings,
    show_failure,
)
from worktreed.cli.parser import COMMANDS, Answered, NoCommand, parse
from worktreed.provision.launch_spec import LaunchSpec


def read_request(invocation: Invocation) -> Request | Output:
    """Return the parsed request, or an Output for help, a fixed text or bad usage."""
    try:
        return Request(parse(invocation.argv), invocation)
    except Answered as answered:
        return answered.output
    except Failure as failure:
        if isinstance(failure, NoCommand) and invocation.terminal and "--" not in invocation.argv:
            return _implied_status(invocation, failure)
        args = argparse.Namespace(json="--json" in invocation.argv)
        command = _command_named_in(invocation.argv)
        show = command.show_failure if command else show_failure
        return show(failure, Request(args, invocation))


def _implied_status(invocation: Invocation, usage_error: Failure) -> Request:
    """Return the request for `worktreectl` alone. Outside a repository it is a usage error."""

    def show(failure: Failure, request: Request) -> Output:
        return show_failure(usage_error if failure.code is Code.NOT_A_REPO else failure, request)

    args = parse(["status", *invocation.argv])
    args.command = replace(args.command, show_failure=show)
    return Request(args, invocation)


def _command_named_in(argv: list[str]) -> Command | None:
    """Return the one-word command that a command line names, even if the line does not parse."""
    for word in argv:
        for command in COMMANDS:
            if word in (command.name.partition(" ")[0], *command.aliases):
                return None if " " in command.name else command
    return None


async def execute(command: Command, request: Request, context: RequestContext) -> Output:
    """Call the command's method and return what to print. A failure is returned as output too."""
    assert command.method
    bind_log_context(method=command.method.name)
    try:
        result = await command.method.call(context, command.params(request, command.method))
        launch = await _launch(command, request, result, context)
    except Exception as error:
        if not isinstance(error, Failure):
            log_error("command", error, command=command.name)
        return command.show_failure(as_reported_failure(error, command.name), request)
    finally:
        flush_log()
    try:
        return _output(command, request, result, launch)
    except Exception as error:
        log_error("render", error, command=command.name)
        # The caller must know that the work is done, or they might repeat a change.
        failure = as_reported_failure(
            error, f"{command.name} was carried out, but showing its result"
        )
        return command.show_failure(failure, request)


async def _launch(
    command: Command, request: Request, result: Any, context: RequestContext
) -> Output:
    """Return the program that the shim is to exec, if there is one, with its warnings."""
    if command.launch and (own := await command.launch(result, request, context)):
        return own
    if not request.args.program:
        return Output()
    if isinstance(result, LaunchSpec):
        return Output(program=_program(result, request.args.program))
    spec = await provisioning.run.call(context, {"path": result.path, "id": result.path})
    program = _program(spec, request.args.program)
    return Output(stderr=format_warnings(spec.warnings), program=program)


def _output(command: Command, request: Request, result: object, launch: Output) -> Output:
    output = command.show(result, request)
    if request.args.json:
        output.stdout = to_json(result) + "\n"
    elif launch.program:
        # The program gets stdout to itself, so the command's own output goes to stderr.
        output.stdout, output.stderr = "", output.stderr + output.stdout
    output.stderr += launch.stderr
    output.program = launch.program
    return output


def _program(launch: LaunchSpec, argv: list[str]) -> Program:
    return Program(
        argv=[*launch.prefix, *argv],
        cwd=launch.path,
        env={**launch.env, "PWD": launch.path},
        unset=[*CHECKOUT_VARIABLES, *launch.unset],
        failure=printable(f"{Code.OPERATIONAL_ERROR}: cannot run {argv[0]} in {launch.path}"),
    )
