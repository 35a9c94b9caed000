"""Declares `overlap`, which lists the files that several worktrees change."""

from worktreed.api import queries
from worktreed.cli import display
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.status.overlap import Overlap, Overlaps

_MERGE_CELLS = {True: ("conflict", "red"), False: ("clean", "green"), None: ("unknown", "yellow")}


def _worktree_names(overlap: Overlap) -> str:
    names = ", ".join(overlap.worktrees)
    if len(overlap.worktrees) == 2 or not overlap.conflicts:
        return names
    return f"{names} ({'; '.join(f'{one} with {other}' for one, other in overlap.conflicts)})"


def _show(result: Overlaps, request: Request) -> Output:
    if not result.overlaps:
        return Output(
            lines("No two worktrees change the same file"), format_warnings(result.warnings)
        )
    worst_first = sorted(result.overlaps, key=lambda overlap: not overlap.conflict)
    rows = [
        [(each.file, ""), _MERGE_CELLS[each.conflict], (_worktree_names(each), "")]
        for each in worst_first
    ]
    table = display.table(request.invocation, ("FILE", "MERGE", "WORKTREES"), rows, shrink_last=1)
    return Output(table, format_warnings(result.warnings))


COMMANDS = (
    Command(
        name="overlap",
        summary="list the files that several worktrees change, and which will conflict",
        group=Group.LOOK,
        position=50,
        example="overlap --json",
        method=queries.overlap,
        show=_show,
    ),
)
