"""`undo`, `trash list` and `trash empty`."""

import argparse
import time

from worktreed.api import changes
from worktreed.api.method import AnyMethod
from worktreed.base.text import plural
from worktreed.cli import display
from worktreed.cli.command import Command, Output, Request, lines, warnings
from worktreed.cli.commands.remove import refusals


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="ID", help="an id, branch or path, or a name from `trash list`"
    )


def _params(request: Request, _method: AnyMethod) -> dict[str, object]:
    return {"path": request.path(), "id": request.args.name}


def _show_undone(result: changes.UndoResult, _request: Request) -> Output:
    return Output(
        lines(*(f"Worktree '{each.id}' restored to {each.path}" for each in result.restored)),
        warnings(result.warnings) + refusals(result.kept),
        int(bool(result.kept)),
    )


def _total(contents: changes.TrashContents) -> str:
    return f"{plural(len(contents.entries), 'worktree')}, {display.size(contents.bytes)}"


def _show_list(contents: changes.TrashContents, request: Request) -> Output:
    if not contents.entries:
        return Output(lines("The trash is empty"), warnings(contents.warnings))
    rows = [
        [
            (f"{entry.name} (cannot be restored)" if entry.problem else entry.name, "bold"),
            (entry.branch or "(detached HEAD)", ""),
            (f"{display.duration(time.time() - entry.removed_at)} ago", ""),
            (display.size(entry.bytes), ""),
            (entry.path, ""),
        ]
        for entry in contents.entries
    ]
    headings = ("NAME", "BRANCH", "REMOVED", "SIZE", "WAS AT")
    table = display.table(request.invocation, headings, rows, loose=1)
    return Output(table + lines("", f"Total: {_total(contents)}"), warnings(contents.warnings))


def _show_emptied(contents: changes.TrashContents, _request: Request) -> Output:
    nothing = "Nothing was deleted" if contents.warnings else "The trash is empty"
    said = f"Deleted for good: {_total(contents)}" if contents.entries else nothing
    return Output(lines(said), warnings(contents.warnings))


COMMANDS = (
    Command(
        "undo",
        "restore what the last remove or cleanup took, or the worktree named",
        changes.undo,
        _show_undone,
        _arguments,
        _params,
    ),
    Command(
        "trash list", "show what can be restored, and its size", changes.trash_list, _show_list
    ),
    Command(
        "trash empty",
        "delete all of it for good, or the worktree named",
        changes.trash_empty,
        _show_emptied,
        _arguments,
        _params,
    ),
)
