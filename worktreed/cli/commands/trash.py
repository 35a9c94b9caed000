"""Declares `undo`, `trash list` and `trash empty`, which work on removed worktrees."""

import argparse
import time

from worktreed.api import changes
from worktreed.api.method import AnyMethod
from worktreed.base.text import disk_size, plural
from worktreed.cli import display
from worktreed.cli.arguments import take_one_name
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.cli.commands.remove import refusals

_PARENT_SUMMARY = "list or empty the removed worktrees"


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="ID", help="an id, branch or path, or a name from `trash list`"
    )


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    return {"path": request.path(), "id": request.args.name}


def _show_undone(result: changes.UndoResult, _request: Request) -> Output:
    return Output(
        lines(*(f"Worktree '{each.id}' restored to {each.path}" for each in result.restored)),
        format_warnings(result.warnings) + refusals(result.kept),
        int(bool(result.kept)),
    )


def _total(contents: changes.TrashContents) -> str:
    return f"{plural(len(contents.entries), 'worktree')}, {disk_size(contents.bytes)}"


def _show_list(contents: changes.TrashContents, request: Request) -> Output:
    if not contents.entries:
        return Output(lines("The trash is empty"), format_warnings(contents.warnings))
    rows = [
        [
            (f"{entry.name} (cannot be restored)" if entry.problem else entry.name, "bold"),
            (entry.branch or "(detached HEAD)", ""),
            (f"{display.duration(time.time() - entry.removed_at)} ago", ""),
            (disk_size(entry.bytes), ""),
            (entry.path, ""),
        ]
        for entry in contents.entries
    ]
    headings = ("NAME", "BRANCH", "REMOVED", "SIZE", "WAS AT")
    table = display.table(request.invocation, headings, rows, shrink_last=1)
    return Output(
        table + lines("", f"Total: {_total(contents)}"), format_warnings(contents.warnings)
    )


def _show_emptied(contents: changes.TrashContents, _request: Request) -> Output:
    nothing = "Nothing was deleted" if contents.warnings else "The trash is empty"
    text = f"Deleted for good: {_total(contents)}" if contents.entries else nothing
    return Output(lines(text), format_warnings(contents.warnings))


COMMANDS = (
    Command(
        name="undo",
        summary="restore one removed worktree, or all from the last remove or cleanup",
        group=Group.RECOVER,
        position=10,
        example="undo login",
        arguments=_arguments,
        take_unparsed=take_one_name,
        method=changes.undo,
        params=_params,
        show=_show_undone,
    ),
    Command(
        name="trash list",
        summary="list the removed worktrees and their sizes",
        parent_summary=_PARENT_SUMMARY,
        group=Group.TIDY,
        position=30,
        example="trash list",
        method=changes.trash_list,
        show=_show_list,
    ),
    Command(
        name="trash empty",
        summary="permanently delete one removed worktree, or all of them",
        parent_summary=_PARENT_SUMMARY,
        group=Group.TIDY,
        position=40,
        example="trash empty login",
        arguments=_arguments,
        take_unparsed=take_one_name,
        method=changes.trash_empty,
        params=_params,
        show=_show_emptied,
    ),
)
