"""Declares `undo`, `trash list` and `trash empty`, which take back or finalise changes."""

import argparse
import time

from worktreed.api import removal
from worktreed.api.method import AnyMethod
from worktreed.base.errors import operational_failure
from worktreed.base.text import disk_size, plural, shell_word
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


def _undo_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "name",
        nargs="?",
        metavar="ID",
        help="a change's name, such as @12; or a removed worktree's id, branch, path or trash name",
    )
    add("--dry-run", action="store_true", help="only say what would be done")
    add("--list", action="store_true", help="list the changes that have a name")


def _undo_params(request: Request, method: AnyMethod) -> dict[str, object]:
    if request.args.list and request.args.name is not None:
        raise operational_failure("undo --list takes no ID", "leave out one of the two")
    return _params(request, method) | {"dryRun": request.args.dry_run, "list": request.args.list}


def _show_undone(result: removal.UndoResult, request: Request) -> Output:
    if request.args.list:
        return _show_changes(result, request)
    would_be = "would be " if result.dry_run else ""
    done = [
        f"{each.branch or f'The HEAD of {each.id}'} {would_be}moved back from {each.before[:10]} "
        f"to {each.after[:10]}"
        for each in result.moved
    ]
    done += (f"Worktree '{each.id}' {would_be}restored to {each.path}" for each in result.restored)
    for target in result.left_alone:
        done.append(f"{target.reason}, so it {would_be or 'is '}left alone")
        if target.revert:
            where = f"in {target.path}" if target.path else f"with {target.into} checked out"
            done += (f"To take {target.id} off it, run this {where}:", f"  {target.revert}")
            done.append(f"To land {target.id} again after that, first revert the revert")
    return Output(
        lines(*done or [f"Nothing of {result.name} is left to move back"]),
        format_warnings(result.warnings) + refusals(result.kept),
        int(bool(result.kept)),
    )


def _show_changes(result: removal.UndoResult, request: Request) -> Output:
    if not result.changes:
        return Output(lines("No change has a name"))
    rows = [
        [
            (each.name, "bold"),
            (each.command, ""),
            (f"{display.duration(time.time() - each.made_at)} ago", ""),
            ("yes" if each.undone_ids == each.ids else "partly" if each.undone_ids else "no", ""),
            (", ".join(each.ids), ""),
        ]
        for each in result.changes
    ]
    headings = ("NAME", "COMMAND", "WHEN", "UNDONE", "WORKTREES")
    return Output(display.table(request.invocation, headings, rows, shrink_last=1))


def _total(contents: removal.TrashContents) -> str:
    return f"{plural(len(contents.entries), 'worktree')}, {disk_size(contents.bytes)}"


def _show_list(contents: removal.TrashContents, request: Request) -> Output:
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
    # The number in such a name is not that of a change, so `undo @3` would not mean `login@3`.
    newest = shell_word(contents.entries[0].name)
    hint = f"hint: to bring one back, give its whole name: worktreectl undo {newest}"
    return Output(
        table + lines("", f"Total: {_total(contents)}"),
        format_warnings(contents.warnings) + (lines(hint) if request.invocation.terminal else ""),
    )


def _show_emptied(contents: removal.TrashContents, _request: Request) -> Output:
    nothing = "Nothing was deleted" if contents.warnings else "The trash is empty"
    text = f"Deleted for good: {_total(contents)}" if contents.entries else nothing
    return Output(lines(text), format_warnings(contents.warnings))


COMMANDS = (
    Command(
        name="undo",
        summary="restore removed worktrees, or take back a landing or sync by its name",
        group=Group.RECOVER,
        position=10,
        example="undo login",
        arguments=_undo_arguments,
        take_unparsed=take_one_name,
        method=removal.undo,
        params=_undo_params,
        show=_show_undone,
    ),
    Command(
        name="trash list",
        summary="list the removed worktrees and their sizes",
        parent_summary=_PARENT_SUMMARY,
        group=Group.TIDY,
        position=30,
        example="trash list",
        method=removal.trash_list,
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
        method=removal.trash_empty,
        params=_params,
        show=_show_emptied,
    ),
)
