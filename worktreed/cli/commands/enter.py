"""Declares `path`, `ids` and `run`, which find a worktree or run a program in one."""

import argparse

from worktreed.api import enter
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational_failure
from worktreed.base.text import printable, shell_word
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


def _path_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", nargs="?", metavar="ID", help="an id, a branch or a path (default: the main checkout)"
    )
    parser.add_argument(
        "--allow-prefix", action="store_true", help="also accept the start of one worktree's id"
    )


def _ids_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plain", action="store_true", help="print only the ids that need no quoting"
    )


def _show_ids(result: enter.IdsResult, request: Request) -> Output:
    # An id that would have to be escaped is left out, because its escaped form names no worktree.
    as_shown = shell_word if request.args.plain else printable
    return Output(lines(*(id for id in result.ids if id == as_shown(id))))


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="ID", help="an id, a branch or a path")


def _run_params(request: Request, method: AnyMethod) -> dict[str, object]:
    if request.args.name is None or not (request.args.program or request.args.json):
        hint = "for example: worktreectl run fix-login -- make test"
        raise operational_failure("run takes a worktree, then `--` and a command", hint)
    return {**params_by_name(request, method), "id": request.args.name}


COMMANDS = (
    Command(
        name="path",
        summary="print a worktree's path",
        group=Group.MAKE,
        position=60,
        example="path login",
        arguments=_path_arguments,
        method=enter.path,
        show=lambda result, request: Output(path_line(result.path, request)),
    ),
    Command(
        name="ids",
        summary="print each worktree's id, for completion",
        group=Group.MAKE,
        position=70,
        example="ids",
        arguments=_ids_arguments,
        method=enter.ids,
        show=_show_ids,
    ),
    Command(
        name="run",
        summary="run a command in a worktree, with its ports, programs and direnv",
        group=Group.MAKE,
        position=50,
        example="run login -- make test",
        arguments=_run_arguments,
        take_unparsed=take_one_name,
        takes_program=lambda args: bool(args.name),
        method=enter.run,
        params=_run_params,
        show=lambda result, _request: Output(stderr=format_warnings(result.warnings)),
    ),
)
