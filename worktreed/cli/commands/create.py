"""Declares `create`, which makes a worktree for a branch and prints its path."""

import argparse

from worktreed.api import create
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational_failure
from worktreed.base.text import abbreviated_list
from worktreed.cli.arguments import take_one_name
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_warnings,
    lines,
    params_by_name,
    path_line,
)
from worktreed.cli.commands.provision import add_no_install, setup_lines
from worktreed.provision.create_with_setup import CreateResult


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="BRANCH", help="a new branch, a local or remote one, or pr:N")
    add("--branch", help="the same as BRANCH")
    add(
        "--base",
        metavar="REF",
        help="start from REF (default: develop, or else the default branch)",
    )
    add("--id", help="the folder's name (default: made from the branch's name)")
    add("--owner", metavar="NAME", help="who may remove it (default: the calling agent)")
    add("--no-fetch", action="store_true", help="do not use the network")
    add("--setup", action=argparse.BooleanOptionalAction,
        help="also set up assets, dependencies, direnv (default: worktreed.setup)")  # fmt: skip
    add_no_install(parser)
    add("--carry", action="store_true", help="start from HEAD, and move uncommitted changes there")
    add("--only", action="append", default=[], metavar="PATH",
        help="with --carry, move only this file or folder; may be repeated")  # fmt: skip


def _take_unparsed(args: argparse.Namespace, words: list[str]) -> bool:
    return not args.branch and take_one_name(args, words)


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    branches = {request.args.name, request.args.branch} - {None}
    if len(branches) != 1:
        raise operational_failure(
            "create takes exactly one branch", "for example: worktreectl create fix/login"
        )
    return {**params_by_name(request, method), "branch": branches.pop()}


def _show(result: CreateResult, request: Request) -> Output:
    return Output(path_line(result.path, request), describe_created(result))


def describe_created(result: CreateResult, *, is_brief: bool = False) -> str:
    """Return the warnings and the summary of a create, as text for stderr.

    The brief form names the assets in place of setup's table. Installs report as they run.
    """
    kind = f"new branch {result.branch} from" if result.new_branch else "existing branch"
    source = f"{kind} {result.base}"
    if request := result.pull_request:
        source = f"pull request {request.number} of {request.remote} as {result.branch}"
        source += f", for {request.target}" if request.target else ""
    summary = (
        f"Created {result.id}: {source} ({result.head[:10]}), "
        f"port offset {result.port_offset}"
        + "".join(f", {name}={port}" for name, port in result.ports.items())
    )
    details = setup_lines(result.setup) if result.setup and not is_brief else []
    assets = result.setup.assets if result.setup and is_brief else result.included
    for action in ("copied", "linked"):
        if paths := [each.path for each in assets if each.action == action]:
            details.append(f"{action.capitalize()} {abbreviated_list(paths)}")
    if result.carried:
        details.append(f"Carried {abbreviated_list(result.carried)}")
    if request and request.push_command:
        details.append(f"To add commits to the request: {request.push_command}")
    return format_warnings(result.warnings) + lines(*details, summary)


COMMANDS = (
    Command(
        name="create",
        summary="create a worktree and print its path",
        group=Group.MAKE,
        position=10,
        example="create fix/login --setup -- claude",
        arguments=_arguments,
        name_options=("--branch", "--base", "--id", "--owner"),
        take_unparsed=_take_unparsed,
        takes_program=lambda args: bool(args.name or args.branch),
        method=create.create,
        params=_params,
        show=_show,
    ),
)
