"""Runs a parsed command line: calls the command's API method, and renders the result.

The daemon and the in-process fallback both use this module, so they give the same answers.
"""

from typing import TYPE_CHECKING, Any

from worktreed.api.request_context import RequestContext
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Code, Failure, as_reported_failure
from worktreed.base.logs import bind_log_context, flush_log
from worktreed.base.text import printable
from worktreed.base.wire import to_json
from worktreed.cli.command import (
    CHECKOUT_VARIABLES,
    Command,
    Output,
    Program,
    Request,
    format_warnings,
)

if TYPE_CHECKING:
    from worktreed.provision.launch_spec import LaunchSpec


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
    # These imports are late because they are slow, and few commands run a program.
    from worktreed.api import enter
    from worktreed.provision.launch_spec import LaunchSpec

    if isinstance(result, LaunchSpec):
        return Output(program=_program(result, request.args.program))
    spec = await enter.run.call(context, {"path": result.path, "id": result.path})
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


def _program(launch: "LaunchSpec", argv: list[str]) -> Program:
    return Program(
        argv=[*launch.prefix, *argv],
        cwd=launch.path,
        env={**launch.env, "PWD": launch.path},
        unset=[*CHECKOUT_VARIABLES, *launch.unset],
        failure=printable(f"{Code.OPERATIONAL_ERROR}: cannot run {argv[0]} in {launch.path}"),
    )
