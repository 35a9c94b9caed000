"""Keeps the worktrees that `watch` has been told of, and lays them out as the `status` table."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from worktreed.api.daemon import Changed, SubscribeResult
from worktreed.base.text import printable
from worktreed.cli.display import COLUMN_GAP, Cell, GridLine
from worktreed.cli.status_layout import fit
from worktreed.cli.status_table import Column, StatusRow, StatusTable, build_table
from worktreed.status.subscription_view import WatchedWorktree

DISCONNECTED = "Disconnected, so this may be out of date. Run `worktreectl daemon start`."

# A line of the screen is its pieces of text, each with a style.
Line = Sequence[Cell]


class TableRow(NamedTuple):
    """A worktree's row. It has a second line if the id needs the first one for itself."""

    worktree: WatchedWorktree
    lines: list[Line]
    # The lines may have only the start of this.
    note: Cell


class WatchTable:
    """The latest state of the watched repositories, kept up to date from subscription events."""

    def __init__(self, *, show_repo_names: bool) -> None:
        self._show_repo_names = show_repo_names
        self._has_first_state = False
        self.worktrees: list[WatchedWorktree] = []
        # This maps each repository that cannot be read to the reason.
        self.problems: dict[str, str] = {}
        self.is_disconnected = False

    def update(self, event: SubscribeResult | Changed) -> None:
        self._has_first_state, self.is_disconnected = True, False
        if isinstance(event, SubscribeResult):
            others, self.problems = [], dict(event.problems)
        else:
            others = [worktree for worktree in self.worktrees if worktree.repo != event.repo]
            self.problems.pop(event.repo, None)
            if event.problem:
                self.problems[event.repo] = event.problem
        self.worktrees = sorted([*others, *event.worktrees], key=lambda worktree: worktree.repo)

    def mark_disconnected(self) -> None:
        self.is_disconnected = True

    def why_empty(self) -> str:
        if not self._has_first_state:
            return "Reading the worktrees…"
        return "No repository could be read" if self.problems else "No repositories are registered"

    def lay_out(self, now: float, width: int, filter: str = "") -> tuple[Line, list[TableRow]]:
        """Return the headings, and the rows that have every word of `filter`, in any case."""
        table = build_table(self.worktrees, now)
        if self._show_repo_names:
            table = self._with_repo_names(table)
        words = filter.casefold().split()
        matching = [row for row in table.rows if _has_words(row, words)]
        headings, *lines = fit(replace(table, rows=matching), width)
        by_path = {(worktree.repo, worktree.path): worktree for worktree in self.worktrees}
        empty_rows = (
            TableRow(by_path[row.worktree.repo, row.worktree.path], [], row.cells[Column.NOTE])
            for row in matching
        )
        rows: list[TableRow] = []
        for line in lines:
            (id, _style), _width = line[0]
            if id:
                rows.append(next(empty_rows))
            rows[-1].lines.append(_padded(line))
        return _padded(headings), rows

    def _with_repo_names(self, table: StatusTable) -> StatusTable:
        """Put the repository's name before each id. All repositories share one order of urgency."""
        repos = {worktree.repo for worktree in self.worktrees}
        counts = Counter(repo.rpartition("/")[2] for repo in repos)
        labels = {}
        for repo in repos:
            name = repo.rpartition("/")[2]
            name = printable(name if counts[name] == 1 else "/".join(repo.split("/")[-2:]))
            own = [worktree for worktree in self.worktrees if worktree.repo == repo]
            for row in build_table(own, 0).rows:
                label, style = row.cells[Column.ID]
                label = name if row.worktree.is_main else f"{name}/{label}"
                labels[repo, row.worktree.path] = label, style
        rows = [
            replace(
                row, cells=row.cells | {Column.ID: labels[row.worktree.repo, row.worktree.path]}
            )
            for row in table.rows
        ]
        return replace(table, rows=rows)

    def whole_screen(self, width: int, height: int) -> list[Line]:
        """Return as much of the table as fits a terminal on which it cannot be scrolled."""
        notes = [f"{repo}: {problem}" for repo, problem in self.problems.items()]
        if self.is_disconnected:
            notes.append(DISCONNECTED)
        headings, rows = self.lay_out(time.time(), width)
        lines = [headings] if rows else [[(self.why_empty(), "")]]
        for shown, row in enumerate(rows):
            # One line is kept for the count of the rest, and one for the cursor.
            if len(lines) + len(row.lines) + len(notes) + 2 > height:
                notes.insert(0, f"and {len(rows) - shown} more, which `worktreectl status` shows")
                break
            lines += row.lines
        return [*lines, *([(printable(note), "")] for note in notes)]


def _has_words(row: StatusRow, words: list[str]) -> bool:
    columns = (Column.ID, Column.BRANCH, Column.AGENT, Column.NOTE, Column.TASK)
    text = " ".join(row.cells[column][0] for column in columns).casefold()
    return all(word in text for word in words)


def _padded(line: GridLine) -> Line:
    cells = []
    for (text, style), width in line:
        if cell_len(text) > width:
            text = set_cell_size(text, width - 1) + "…"
        cells += [(set_cell_size(text, width), style), (COLUMN_GAP, "")]
    return cells[:-1]
