"""Formats tables, times and sizes.

Width, colour and time zone come from the caller's invocation, never from the daemon's own terminal
or environment.
"""

import io
from collections.abc import Iterable, Mapping, Sequence

from worktreed.base.clock import local_time
from worktreed.base.text import markdown, printable
from worktreed.cli.command import Invocation
from worktreed.cli.terminal import DEFAULT_COLUMNS, wants_colour

MAX_ROWS = 30
_UNLIMITED_COLUMNS = 10_000
_WIDE_COLUMN = 14

# A cell is a text and the rich style in which to show it.
Cell = tuple[str, str]
# A line of a table has each cell with the width to which it is padded or cut.
GridLine = list[tuple[Cell, int]]
COLUMN_GAP = "  "


def available_columns(invocation: Invocation) -> int:
    return (invocation.columns or DEFAULT_COLUMNS) if invocation.terminal else _UNLIMITED_COLUMNS


def table(
    invocation: Invocation,
    headings: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    shrink_last: int,
) -> str:
    """Return a table with one line for each row.

    To fit a terminal, the very wide columns are cut first, then the last `shrink_last` columns, and
    then all of them.
    """
    # rich is imported late because it is slow to load, and most piped output has no table.
    from rich.cells import cell_len

    grid = [[(heading, "bold") for heading in headings]]
    grid += [[(printable(text), style) for text, style in row] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*grid, strict=True)]
    columns = available_columns(invocation)
    all_columns, heading_widths = range(len(widths)), list(map(len, headings))
    for shrinkable, min_widths in (
        (all_columns, [_WIDE_COLUMN] * len(widths)),
        (all_columns[-shrink_last:], heading_widths),
        (all_columns, heading_widths),
    ):
        while sum(widths) + len(COLUMN_GAP) * (len(widths) - 1) > columns:
            widest = max(
                shrinkable, key=lambda index: widths[index] - min_widths[index], default=None
            )
            if widest is None or widths[widest] <= min_widths[widest]:
                break
            widths[widest] -= 1
    return draw_grid(invocation, [list(zip(row, widths, strict=True)) for row in grid])


def draw_grid(invocation: Invocation, grid: Iterable[GridLine]) -> str:
    """Return the lines as text, in colour if the caller wants it. The cells must be printable."""
    from rich.console import Console
    from rich.text import Text

    colour = wants_colour(invocation)
    console = Console(
        file=(buffer := io.StringIO()),
        width=_UNLIMITED_COLUMNS,
        force_terminal=colour,
        color_system="standard" if colour else None,
        no_color=not colour,
    )
    for row in grid:
        cells = [Text(text, style) for (text, style), _ in row]
        for cell, (_, width) in zip(cells, row, strict=True):
            cell.truncate(width, overflow="ellipsis", pad=True)
        line = Text(COLUMN_GAP).join(cells)
        line.rstrip()
        console.print(line, soft_wrap=True)
    return buffer.getvalue()


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    grid = [headings, ["---"] * len(headings), *([markdown(cell) for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in grid)


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def clock_time(timestamp: int, env: Mapping[str, str]) -> str:
    return local_time("%Y-%m-%d %H:%M", timestamp, env)


def first_rows(rows: list[str]) -> list[str]:
    """Return the start of a long list, with a last row that counts the rest."""
    rest = len(rows) - MAX_ROWS
    return rows if rest <= 0 else [*rows[:MAX_ROWS], f"and {rest} more, which --json lists"]
