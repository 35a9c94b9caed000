"""`overlap`."""

from worktreed.api import queries
from worktreed.cli import display
from worktreed.cli.command import Command, Group, Output, Request, lines, warnings
from worktreed.status.overlap import Overlap, Overlaps

_MERGE = {True: ("conflict", "red"), False: ("clean", "green"), None: ("unknown", "yellow")}


def _who(overlap: Overlap) -> str:
    everyone = ", ".join(overlap.worktrees)
    if len(overlap.worktrees) == 2 or not overlap.conflicts:
        return everyone
    return f"{everyone} ({'; '.join(f'{one} with {other}' for one, other in overlap.conflicts)})"


def _show(result: Overlaps, request: Request) -> Output:
    if not result.overlaps:
        return Output(lines("No two worktrees change the same file"), warnings(result.warnings))
    worst_first = sorted(result.overlaps, key=lambda overlap: not overlap.conflict)
    rows = [[(each.file, ""), _MERGE[each.conflict], (_who(each), "")] for each in worst_first]
    table = display.table(request.invocation, ("FILE", "MERGE", "WORKTREES"), rows, shrink_last=1)
    return Output(table, warnings(result.warnings))


COMMANDS = (
    Command(
        name="overlap",
        summary="name the files that several worktrees change, and which will conflict",
        group=Group.LOOK,
        position=50,
        example="overlap --json",
        method=queries.overlap,
        show=_show,
    ),
)
