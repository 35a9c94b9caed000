"""Fits the status table into a terminal's width, without ever cutting an id.

What matters least gives way first: the branch, the task, all agents but the most urgent one, the
end of the note, and then the counts. The counts stay if only a few ids are too long. Each of those
ids gets a line of its own, above the rest of its row.
"""

from collections.abc import Iterator

from rich.cells import cell_len

from worktreed.cli.display import COLUMN_GAP, Cell, GridLine
from worktreed.cli.status_table import Column, StatusRow, StatusTable

# A note or a task that is cut to less than this says too little.
_MIN_TEXT_WIDTH = 20
_MIN_TASK_COLUMN_WIDTH = 30
# One long name of a target or an agent must not take the room of every row's note.
_MAX_NARROW_WIDTHS = {Column.AGENT: 22, Column.COMMITS: 18}
# Each layout has the columns that it shows in short form, and those that it leaves out.
_NARROW_LAYOUTS: list[tuple[list[Column], list[Column]]] = [
    ([Column.AGENT], []),
    ([Column.AGENT, Column.CHANGES], []),
    ([Column.AGENT, Column.COMMITS], [Column.CHANGES]),
    ([Column.AGENT], [Column.CHANGES, Column.COMMITS]),
]
# One row in this many may take a second line for its id, before all rows lose a column.
_ROWS_PER_LONG_ID = 4

Widths = dict[Column, int]


def fit(table: StatusTable, columns: int) -> list[GridLine]:
    """Return the table's lines for a terminal of this width, starting with the headings."""
    shortened: list[Column] = []
    widths = _full_widths(table, shortened)
    if not any(row.cells[Column.TASK][0] for row in table.rows):
        del widths[Column.TASK]
    if all(row.worktree.branch in (None, row.worktree.id) for row in table.rows):
        del widths[Column.BRANCH]
    for optional in (Column.BRANCH, Column.TASK):
        if _excess(widths, columns, Column.TASK, _MIN_TASK_COLUMN_WIDTH) > 0:
            widths.pop(optional, None)
    if _excess(widths, columns) > 0 and Column.TASK not in widths:
        widths, shortened = _narrow_widths(table, columns)
    # The last column takes what is left.
    widths[list(widths)[-1]] -= _excess(widths, columns)
    headings = [((table.headings[column], "bold"), width) for column, width in widths.items()]
    return [headings, *(line for row in table.rows for line in _lines(row, widths, shortened))]


def _cell(row: StatusRow, column: Column, shortened: list[Column]) -> Cell:
    return (row.short_cells if column in shortened else row.cells)[column]


def _full_widths(table: StatusTable, shortened: list[Column]) -> Widths:
    return {
        column: max(map(cell_len, [heading, *(_cell(r, column, shortened)[0] for r in table.rows)]))
        for column, heading in table.headings.items()
    }


def _excess(widths: Widths, columns: int, cut: Column | None = None, cut_to: int = 0) -> int:
    """Return by how much the table is too wide, if the column `cut` is at most `cut_to` wide."""
    total = sum(min(width, cut_to) if column is cut else width for column, width in widths.items())
    return total + len(COLUMN_GAP) * (len(widths) - 1) - columns


def _narrow_widths(table: StatusTable, columns: int) -> tuple[Widths, list[Column]]:
    """Return the widths for a table whose notes must be cut, and the columns in short form."""
    id_widths = [cell_len(row.cells[Column.ID][0]) for row in table.rows]
    options = []
    for shortened, dropped in _NARROW_LAYOUTS:
        widths = {
            column: min(width, _MAX_NARROW_WIDTHS.get(column, width))
            for column, width in _full_widths(table, shortened).items()
            if column not in (Column.BRANCH, Column.TASK, *dropped)
        }
        room = widths[Column.ID] - _excess(widths, columns, Column.NOTE, _MIN_TEXT_WIDTH)
        widths[Column.ID] = max([len("ID"), *(width for width in id_widths if width <= room)])
        if room >= len("ID"):
            too_long = sum(width > room for width in id_widths)
            options.append((max(too_long, len(id_widths) // _ROWS_PER_LONG_ID), widths, shortened))
    if options:
        _, widths, shortened = min(options, key=lambda option: option[0])
    return widths, shortened


def _lines(row: StatusRow, widths: Widths, shortened: list[Column]) -> Iterator[GridLine]:
    cells = {column: _cell(row, column, shortened) for column in widths}
    if (id_width := cell_len(cells[Column.ID][0])) > widths[Column.ID]:
        yield [(cells[Column.ID], id_width)]
        cells[Column.ID] = "", ""
    line = [(cells[column], width) for column, width in widths.items() if width > 0]
    # Without a column of its own, the task is shown in whatever room the note leaves.
    task, task_style = row.cells[Column.TASK]
    note_width = cell_len(cells[Column.NOTE][0])
    room = widths[Column.NOTE] - (note_width + len(COLUMN_GAP) if note_width else 0)
    if task and Column.TASK not in widths and room >= _MIN_TEXT_WIDTH:
        note = [(cells[Column.NOTE], note_width)] if note_width else []
        line[-1:] = [*note, ((f'"{task}"', task_style), room)]
    yield line
