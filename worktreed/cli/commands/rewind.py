"""Declares `rewind`, which takes a worktree's files back to the start of an agent's turn."""

import argparse
import time

from worktreed.api import rewind
from worktreed.api.rewind import RewindResult, UnrewoundFile
from worktreed.base.errors import Code, Failure
from worktreed.base.text import plural
from worktreed.cli import display
from worktreed.cli.arguments import number_from
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_failure,
    format_warnings,
    lines,
)
from worktreed.rewind.history import ListedTurn

_TEXT_BY_CAUSE = {"prompt": "", "arrival": "(came to work here)", "rewind": "(a rewind)"}


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="a worktree's id, branch or path; default: this one")
    either = parser.add_mutually_exclusive_group().add_argument
    either(
        "--to", type=number_from("rewind --list"), metavar="TURN",
        help="go back to the start of this turn; default: the agent's latest",
    )  # fmt: skip
    either("--list", action="store_true", help="list the turns, and change nothing")
    add("--dry-run", action="store_true", help="only show which files would change")


def _describe(turn: ListedTurn) -> str:
    if turn.problem:
        return f"(files unknown: {turn.problem})"
    text = turn.prompt or _TEXT_BY_CAUSE[turn.cause]
    return f"(shared) {text}" if turn.shared_with else text


def _table(turns: list[ListedTurn], request: Request) -> str:
    rows = [
        [
            (str(turn.turn), "bold"),
            (f"{display.duration(time.time() - turn.time)} ago", ""),
            (turn.agent or "", ""),
            ("?" if turn.files is None else str(turn.files), ""),
            (_describe(turn), ""),
        ]
        for turn in turns
    ]
    headings = "TURN", "BEGAN", "AGENT", "FILES", "PROMPT"
    return display.table(request.invocation, headings, rows, shrink_last=1) if rows else ""


def _with_reasons(files: list[UnrewoundFile]) -> list[str]:
    return display.first_rows([f"{each.path}: {each.reason}" for each in files])


def _show(result: RewindResult, request: Request) -> Output:
    notes = format_warnings(result.warnings)
    if result.turn is None:
        return Output(_table(result.turns, request), notes)
    start = f"the start of turn {result.turn}"
    rows = display.first_rows([f"restored {path}" for path in result.restored])
    rows += display.first_rows([f"deleted  {path}" for path in result.deleted])
    if rows or result.failed:
        heading = f"{'Would rewind' if result.dry_run else 'Rewound'} {result.id} to {start}"
    else:
        heading = f"Nothing to rewind in {result.id} since {start}"
    report = [heading, *(f"  {row}" for row in rows)]
    if result.left_alone:
        report += ["Left alone:", *(f"  {row}" for row in _with_reasons(result.left_alone))]
    if result.failed:
        cause = f"{plural(len(result.failed), 'file')} could not be rewound"
        hint = "mend that, and run the same command again"
        notes += format_failure(
            Failure(Code.RESTORE_FAILED, cause, hint, _with_reasons(result.failed))
        )
    if result.return_command:
        notes += lines(f"hint: to take it back: {result.return_command}")
    elif not rows and request.args.to is None and result.turn > 1:
        notes += lines("hint: --list shows the earlier turns, and --to chooses one")
    return Output(lines(*report), notes, Code.RESTORE_FAILED.exit_status if result.failed else 0)


COMMANDS = (
    Command(
        name="rewind",
        summary="put the files back as they were before an agent's turn",
        group=Group.RECOVER,
        position=5,
        example="rewind login",
        arguments=_arguments,
        method=rewind.rewind,
        show=_show,
    ),
)
