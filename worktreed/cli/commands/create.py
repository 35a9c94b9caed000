"""`create`."""

import argparse

from worktreed.api import changes
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational
from worktreed.cli.command import Command, Output, Request, lines, params_by_name, warnings
from worktreed.lifecycle.create import Created


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="BRANCH", help="a new branch, or a local or remote one")
    add("--branch", help="the same, as an option")
    add("--base", metavar="REF", help="start from this (default: develop, else the default branch)")
    add("--id", help="the folder's name (default: from the branch)")
    add("--owner", metavar="NAME", help="who may remove it (default: the calling agent)")
    add("--no-fetch", action="store_true", help="do not use the network")


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    given = {request.args.name, request.args.branch} - {None}
    if len(given) != 1:
        raise operational("create takes one branch", "for example: worktreectl create fix/login")
    return {**params_by_name(request, method), "branch": given.pop()}


def _show(result: Created, request: Request) -> Output:
    how = f"new branch {result.branch} from" if result.new_branch else "existing branch"
    said = (
        f"Created {result.id}: {how} {result.base} ({result.head[:10]}), "
        f"port offset {result.port_offset}"
    )
    # A script needs the path exactly as it is.
    path = lines(result.path) if request.invocation.terminal else result.path + "\n"
    return Output(path, warnings(result.warnings) + lines(said))


COMMAND = Command(
    "create", "create a worktree and print its path", changes.create, _show, _arguments, _params
)
