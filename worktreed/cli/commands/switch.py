"""Declares `switch`, which goes to a worktree and, with `-c`, first creates it."""

import argparse
import os

from worktreed.api import switch
from worktreed.api.method import AnyMethod
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import operational_failure
from worktreed.base.programs import find_program
from worktreed.cli.arguments import take_one_name
from worktreed.cli.command import (
    Command,
    Group,
    Invocation,
    Output,
    Request,
    format_warnings,
    params_by_name,
    path_line,
)
from worktreed.cli.commands.create import describe_created
from worktreed.cli.commands.provision import add_no_install
from worktreed.cli.tmux_switch import show_in_tmux


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME",
        help="an id or the start of one, a branch, a path, pr:NUMBER, or - for the previous "
        "worktree (default: the main checkout)")  # fmt: skip
    add("-c", "--create", action="store_true", help="create and set it up if it does not exist")
    add("--tmux", action="store_true", help="go to its agent's tmux pane, or else open a window")
    # `wcd` passes this to get only the path. It changes directory, and then starts any program.
    add("--wcd", action="store_true", help=argparse.SUPPRESS)
    add = parser.add_argument_group("if it is created").add_argument
    add("--base", metavar="REF", help="start a new branch from REF")
    add("--id", help="the folder's name (default: made from the branch's name)")
    add("--owner", metavar="OWNER", help="who may remove it (default: the calling agent)")
    add("--no-fetch", action="store_true", help="do not use the network")
    add("--setup", action=argparse.BooleanOptionalAction,
        help="set it up (default: yes, except for a pull request from a fork)")  # fmt: skip
    add_no_install(parser)


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    args, invocation = request.args, request.invocation
    if args.wcd and args.json:
        raise operational_failure("wcd prints nothing", "use `worktreectl switch --json`")
    if args.tmux and not find_program("tmux", invocation.env.get("PATH", os.defpath)):
        raise operational_failure("tmux is not installed", "install it, or leave out --tmux")
    if args.directory is None:
        args.directory = request.git_dir_of_trash() or _way_out_of_deleted_folder(invocation)
    return {**params_by_name(request, method), "exact": bool(args.program)}


def _way_out_of_deleted_folder(invocation: Invocation) -> str | None:
    """Return the nearest folder that is left, if the shell's own was deleted under it."""
    path = "" if invocation.cwd else invocation.env.get("PWD", "")
    while path.startswith("/") and not os.path.isdir(path):
        path = os.path.dirname(path)
    return path or None


def _show(result: switch.SwitchResult, request: Request) -> Output:
    args = request.args
    goes_on = args.program or args.tmux
    stderr = describe_created(result.created, is_brief=True) if result.created else ""
    # To start a program, `wcd` runs `switch` a second time, which then gives these warnings.
    if not (args.wcd and goes_on):
        stderr += format_warnings(result.warnings)
    return Output(path_line(result.path, request) if args.wcd or not goes_on else "", stderr)


async def _launch(
    result: switch.SwitchResult, request: Request, context: RequestContext
) -> Output | None:
    if request.args.wcd:
        return Output()
    return await show_in_tmux(result.path, request, context) if request.args.tmux else None


COMMANDS = (
    Command(
        name="switch",
        summary="go to a worktree, or start a task in a new one; `wcd` also changes directory",
        group=Group.MAKE,
        position=5,
        example="switch -c fix/login -- claude",
        arguments=_arguments,
        name_options=("--base", "--id", "--owner"),
        take_unparsed=take_one_name,
        takes_program=lambda _args: True,
        method=switch.switch,
        params=_params,
        show=_show,
        launch=_launch,
        is_safe_to_repeat=lambda args: not (args.create or args.tmux or args.name == "-"),
    ),
)
