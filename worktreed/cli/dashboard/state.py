"""Holds everything that the dashboard shows, and decides which worktree is selected."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from worktreed.cli.dashboard.landing import RunningLanding
from worktreed.cli.dashboard.question import Question
from worktreed.cli.display import Cell
from worktreed.cli.watch_table import Line, WatchTable
from worktreed.status.subscription_view import WatchedWorktree

# This style marks the lines of a message that are another program's output.
QUOTED_STYLE = "italic"


class Mode(Enum):
    """What the next key is for."""

    TABLE = auto()
    FILTER = auto()
    QUESTION = auto()
    HELP = auto()


@dataclass
class DashboardState:
    table: WatchTable
    mode: Mode = Mode.TABLE
    filter: str = ""
    shows_diff: bool = False
    # While this is true, the diff is that of the agent's latest turn.
    is_turn_diff: bool = False
    diff: Sequence[Line] = ()
    # This is the worktree that the dashboard asks about while the mode is QUESTION.
    question: Question | None = None
    # Each element is one paragraph of the outcome of the last action.
    message: list[Cell] = field(default_factory=list)
    landings: list[RunningLanding] = field(default_factory=list)
    # A landing can end while the user is typing or away. So what was said about one that was
    # refused stays, by its worktree's path, until it is dismissed. The newest comes last.
    refused_landings: dict[str, list[Cell]] = field(default_factory=dict)
    # These are the worktrees that pass the filter, in the order in which they are shown.
    rows: list[WatchedWorktree] = field(default_factory=list)
    position: int = 0
    # The selection is kept by path, so that it stays on its worktree when the rows are reordered.
    selected_path: str | None = None
    # This worktree is selected as soon as it has a row, as one that is being restored soon will.
    awaited_path: str | None = None

    @property
    def selected(self) -> WatchedWorktree | None:
        return self.rows[self.position] if self.rows else None

    def set_rows(self, rows: list[WatchedWorktree]) -> None:
        """Take the new rows. If the selected worktree is gone, select the one in its place."""
        self.rows = rows
        paths = [row.path for row in rows]
        if self.awaited_path in paths:
            self.selected_path, self.awaited_path = self.awaited_path, None
        if self.selected_path in paths:
            self.position = paths.index(self.selected_path)
        elif rows:
            self.position = 0 if self.mode is Mode.FILTER else min(self.position, len(rows) - 1)
            self.selected_path = paths[self.position]

    def set_filter(self, text: str) -> None:
        """Filter the rows. Of those that remain, select one whose id has the text, if any does.

        Otherwise typing an id could select a more urgent worktree whose note only mentions that id.
        """
        self.filter, typed = text, text.strip().casefold()
        ids = {each.path: each.id.casefold() for each in self.table.worktrees}
        paths = [path for path, id in ids.items() if id == typed]
        paths = paths or [path for path, id in ids.items() if typed in id]
        if paths and self.selected_path not in paths:
            self.selected_path = paths[0]

    def select(self, position: int) -> None:
        if self.rows:
            self.position = max(min(position, len(self.rows) - 1), 0)
            self.selected_path, self.awaited_path = self.rows[self.position].path, None
