"""Declares `statusline`, which prints one line for a shell's prompt, tmux or Claude Code."""

import argparse
import contextlib
import json
from dataclasses import replace

from worktreectl.main import is_daemon_unwanted
from worktreed.api import statusline
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure
from worktreed.cli.command import Command, Group, Output, Request, params_by_name, show_failure
from worktreed.status.statusline_template import DEFAULT_TEMPLATE, FIELDS, parse_template


def _template(text: str) -> str:
    try:
        parse_template(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) <= statusline.MAX_WAIT_S:
            return seconds
    raise argparse.ArgumentTypeError(f"give a number from 0 to {statusline.MAX_WAIT_S}")


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        metavar="TEMPLATE",
        type=_template,
        default=DEFAULT_TEMPLATE,
        help=f"default: '{DEFAULT_TEMPLATE}'. The fields are {', '.join(FIELDS)}",
    )
    parser.add_argument(
        "--escape", choices=["tmux"], help="keep tmux from reading a branch's name as a format"
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=_seconds,
        help=f"how long to wait for what is not cached (default: {statusline.DEFAULT_WAIT_S})",
    )
    # Only this form of the command reads stdin, which in a shell's prompt is the person's.
    parser.add_argument(
        "--claude",
        dest="command",
        action="store_const",
        const=_FOR_CLAUDE,
        help="take the directory from the JSON that Claude Code gives on stdin",
    )


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    params = params_by_name(request, method)
    invocation = request.invocation
    # Without a daemon there is no cache that would have the values for the next prompt.
    if params["wait"] is None and is_daemon_unwanted(invocation.argv, invocation.env):
        params["wait"] = statusline.MAX_WAIT_S
    return params


def _in_directory_of_session(request: Request) -> Command:
    """Act in the directory of Claude Code's session, unless -C is given or the input names none."""
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
        directory = json.loads(request.args.input)["workspace"]["current_dir"]
        if isinstance(directory, str) and request.args.directory is None:
            request.args.directory = directory
    return _STATUSLINE


def _show_failure(failure: Failure, request: Request) -> Output:
    """Show nothing, since a prompt would repeat it. Bad usage and --json are the exceptions."""
    is_bad_usage = "command" not in request.args
    return show_failure(failure, request) if is_bad_usage or request.args.json else Output()


_STATUSLINE = Command(
    name="statusline",
    summary="print one line for a shell's prompt or for tmux",
    group=Group.LOOK,
    position=45,
    example="statusline --format '{id}{dirty: *{}}'",
    arguments=_arguments,
    method=statusline.statusline,
    params=_params,
    show=lambda result, _request: Output(result.line + "\n"),
    show_failure=_show_failure,
    runs_in_prompt=True,
)
_FOR_CLAUDE = replace(_STATUSLINE, choose_from_stdin=_in_directory_of_session)
COMMANDS = (_STATUSLINE,)
