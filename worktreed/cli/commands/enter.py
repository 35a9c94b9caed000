"""`path`, `ids` and `run`: the ways into a worktree."""

import argparse

from worktreed.api import provisioning
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational
from worktreed.base.text import printable, shell_word
from worktreed.cli.command import (
    Command,
    Output,
    Request,
    lines,
    params_by_name,
    path_line,
    takes_a_program,
    warnings,
)


def _path_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="default: the main checkout")


def _ids_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plain", action="store_true", help="only those that need no quoting")


def _show_ids(result: provisioning.IdsResult, request: Request) -> Output:
    # An escaped id would name nothing.
    as_shown = shell_word if request.args.plain else printable
    return Output(lines(*(id for id in result.ids if id == as_shown(id))))


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="ID", help="an id, a branch or a path")
    takes_a_program(parser)


def _run_params(request: Request, method: AnyMethod) -> dict[str, object]:
    if request.args.name is None or not (request.args.program or request.args.json):
        hint = "for example: worktreectl run fix-login -- make test"
        raise operational("run takes a worktree, then `--` and a command", hint)
    return {**params_by_name(request, method), "id": request.args.name}


COMMANDS = (
    Command(
        "path",
        "print where a worktree is",
        provisioning.path,
        lambda result, request: Output(path_line(result.path, request)),
        _path_arguments,
    ),
    Command(
        "ids",
        "print each worktree's id, for completion",
        provisioning.ids,
        _show_ids,
        _ids_arguments,
    ),
    Command(
        "run",
        "run a command in a worktree, with its port offset and direnv",
        provisioning.run,
        lambda result, _request: Output(stderr=warnings(result.warnings)),
        _run_arguments,
        _run_params,
    ),
)
