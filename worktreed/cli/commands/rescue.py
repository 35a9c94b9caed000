"""Declares `rescue list`, `show`, `restore` and `forget`.

These commands work on snapshots, which are the saved copies of a worktree's uncommitted files.
"""

import argparse
import time

from worktreed.api import rescue
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Code
from worktreed.base.text import abbreviated_list, disk_size, plural, shell_word
from worktreed.cli import display
from worktreed.cli.arguments import number_from, take_many_names
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_warnings,
    lines,
    params_by_name,
)
from worktreed.rescue.history import SnapshotHistory
from worktreed.rescue.restore import RescueResult

_MAX_NAMES = 3
_PARENT_SUMMARY = "list, show or restore the snapshots of uncommitted work"


def _file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="*", metavar="PATH", help="files or folders")


def _file_and_snapshot_arguments(parser: argparse.ArgumentParser) -> None:
    _file_arguments(parser)
    parser.add_argument(
        "--at",
        type=number_from("rescue list"),
        metavar="SNAPSHOT",
        help="use the files as of this snapshot",
    )


def _restore_arguments(parser: argparse.ArgumentParser) -> None:
    _file_and_snapshot_arguments(parser)
    parser.add_argument(
        "--lost", action="store_true", help="restore the versions that went missing"
    )


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    return {**params_by_name(request, method), "files": request.args.name}


def _section(heading: str, rows: list[str]) -> str:
    if not rows:
        return ""
    return lines("", heading, *(f"  {row}" for row in display.first_rows(rows)))


def _show_history(history: SnapshotHistory, request: Request) -> Output:
    rows = [
        [
            (str(snapshot.id), "bold"),
            (f"{display.duration(time.time() - snapshot.time)} ago", ""),
            (snapshot.reason, ""),
            (abbreviated_list(snapshot.changed, _MAX_NAMES), ""),
        ]
        for snapshot in history.snapshots[: display.MAX_ROWS]
    ]
    if rows:
        text = display.table(
            request.invocation, ("SNAPSHOT", "TAKEN", "FOR", "NEW IN IT"), rows, shrink_last=2
        )
    else:
        text = lines(
            f"No snapshots of {history.root}. They are taken while an agent or a claim is there."
        )
    if older := len(history.snapshots) - len(rows):
        text += lines(f"and {older} older; name a file to see only its snapshots")
    restore = f"worktreectl -C {shell_word(history.root)} rescue restore --lost"
    text += _section(
        f"Gone without a commit or a stash (`{restore}` brings them back):",
        [f"{file.path} (snapshot {file.snapshot})" for file in history.lost],
    )
    text += _section(
        "Skipped:",
        [
            f"{each.path}: {each.reason}" + (f" ({disk_size(each.size)})" if each.size else "")
            for each in history.skipped
        ],
    )
    text += _section("With snapshots of their own (name one, or use -C):", history.nested)
    return Output(text, format_warnings(history.warnings))


def _show_saved(shown: rescue.ShowResult, request: Request) -> Output:
    if shown.content is not None:
        if not request.invocation.terminal:
            return Output(shown.content)
        text = shown.content.replace("\r\n", "\n").removesuffix("\n")
        return Output(lines(*text.expandtabs().split("\n")))
    rows = [
        [(str(file.snapshot), ""), (file.fate, ""), (disk_size(file.size), ""), (file.path, "")]
        for file in shown.files
    ]
    return Output(
        display.table(
            request.invocation, ("SNAPSHOT", "STATE", "SIZE", "FILE"), rows, shrink_last=1
        )
    )


def _show_restoration(result: RescueResult, _request: Request) -> Output:
    restored = [
        f"Restored {f.path} from snapshot {f.snapshot}"
        for f in result.files
        if f.action == "restored"
    ]
    if same := len(result.files) - len(restored):
        restored.append(f"{plural(same, 'file')} had that content already")
    if result.still_lost:
        names = abbreviated_list(result.still_lost)
        restored.append(f"An earlier version of {names} went missing: `--lost` restores that")
    if result.saved_as:
        restored.append(f"What was overwritten is in snapshot {result.saved_as}")
    refusals = [
        f"{Code.RESTORE_FAILED}: kept {each.path} as it is: {each.reason}" for each in result.kept
    ]
    if not refusals:
        return Output(lines(*restored))
    hint = (
        "hint: move what is in the way and restore again, "
        "or print the saved file with `worktreectl rescue show`"
    )
    return Output(lines(*restored), lines(*refusals, hint), 1)


def _show_forgotten(result: rescue.ForgetResult, _request: Request) -> Output:
    text = lines(f"Deleted the saved versions of {plural(len(result.files), 'file')}")
    return Output(text, format_warnings(result.warnings))


COMMANDS = (
    Command(
        name="rescue list",
        summary="list a worktree's snapshots, and what is missing or was skipped",
        parent_summary=_PARENT_SUMMARY,
        group=Group.RECOVER,
        position=20,
        example="rescue list src/app.py",
        arguments=_file_and_snapshot_arguments,
        take_unparsed=take_many_names,
        method=rescue.rescue_list,
        params=_params,
        show=_show_history,
    ),
    Command(
        name="rescue show",
        summary="print a file's saved content, or list what a restore would bring back",
        parent_summary=_PARENT_SUMMARY,
        group=Group.RECOVER,
        position=30,
        example="rescue show --at 12 src/app.py",
        arguments=_file_and_snapshot_arguments,
        take_unparsed=take_many_names,
        method=rescue.rescue_show,
        params=_params,
        show=_show_saved,
    ),
    Command(
        name="rescue restore",
        summary="restore files, after saving whatever they would overwrite",
        parent_summary=_PARENT_SUMMARY,
        group=Group.RECOVER,
        position=40,
        example="rescue restore .",
        arguments=_restore_arguments,
        take_unparsed=take_many_names,
        method=rescue.rescue_restore,
        params=_params,
        show=_show_restoration,
    ),
    Command(
        name="rescue forget",
        summary="permanently delete every saved version of some files",
        parent_summary=_PARENT_SUMMARY,
        group=Group.RECOVER,
        position=50,
        example="rescue forget secrets.json",
        arguments=_file_arguments,
        take_unparsed=take_many_names,
        method=rescue.rescue_forget,
        params=_params,
        show=_show_forgotten,
    ),
)
