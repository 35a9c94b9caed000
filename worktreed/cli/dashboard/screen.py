"""Lays out the dashboard's screen, and fills it from the dashboard's state."""

import time
from collections import Counter

from rich.cells import cell_len, set_cell_size
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.message import Message
from textual.screen import Screen

from worktreed.agents.session_state import SessionState
from worktreed.base.text import plural, printable
from worktreed.cli.dashboard import details, keys
from worktreed.cli.dashboard.lines_view import LinesView
from worktreed.cli.dashboard.question import Action, Question, RewindOffer
from worktreed.cli.dashboard.state import QUOTED_STYLE, DashboardState, Mode
from worktreed.cli.display import Cell
from worktreed.cli.status_table import STATE_STYLES
from worktreed.cli.watch_table import DISCONNECTED, Line, TableRow

# From this width on, the diff is beside the table and not below it.
_SIDE_BY_SIDE_COLUMNS = 160
_MARKER_WIDTH = 2
_MIN_DETAILS_LINES = 6
# A message may take this many lines, or half of the screen if that is more.
_MAX_MESSAGE_LINES = 8
_MAX_LANDINGS_SHOWN = 2
_COUNTED_STATES = (
    SessionState.WAITING,
    SessionState.FAILED,
    SessionState.DONE,
    SessionState.WORKING,
)


class DashboardScreen(Screen[None], inherit_bindings=False):
    """The title, the table, the details or the diff, a message and a line of keys."""

    DEFAULT_CSS = """
    DashboardScreen { background: ansi_default; color: ansi_default; overflow: hidden; }
    DashboardScreen LinesView { height: 1; }
    DashboardScreen #body, DashboardScreen #details, DashboardScreen #diff,
    DashboardScreen #help, DashboardScreen #diff-pane { height: 1fr; }
    DashboardScreen #body.beside { layout: horizontal; }
    DashboardScreen #body.beside #diff-pane { margin-left: 2; }
    """

    class Built(Message):
        """Says that every part of the screen exists. Nothing can be drawn before that."""

    def __init__(self, state: DashboardState) -> None:
        super().__init__()
        self._state = state

    def compose(self) -> ComposeResult:
        yield LinesView("title")
        with Container(id="body"):
            with Vertical(id="table-pane"):
                yield from map(LinesView, ("headings", "table", "details-rule", "details"))
            with Vertical(id="diff-pane"):
                yield from map(LinesView, ("diff-rule", "diff"))
        yield from map(LinesView, ("help", "message", "keys"))

    def view(self, id: str) -> LinesView:
        return self.get_widget_by_id(id, LinesView)

    def on_mount(self) -> None:
        self.post_message(self.Built())

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        """Bring every part up to date. A part that has not changed is not painted again."""
        state, (width, height), now = self._state, self.app.size, time.time()
        is_beside = state.shows_diff and width >= _SIDE_BY_SIDE_COLUMNS
        is_below = state.shows_diff and not is_beside
        table_width = width // 2 if is_beside else width
        headings, rows = state.table.lay_out(now, table_width - _MARKER_WIDTH, state.filter)
        state.set_rows([row.worktree for row in rows])
        message = self._message(width, height)
        body_height = height - len(message) - 2
        selected = state.selected
        described = details.describe(rows[state.position], now, table_width) if selected else []
        details_height = max(min(len(described), body_height * 2 // 3), _MIN_DETAILS_LINES)
        max_rows = body_height // 4 if is_below else body_height - details_height - 2
        table_height = max(min(sum(len(row.lines) for row in rows), max_rows), 1)

        self.view("title").show([self._title()])
        self.view("headings").show([[(" " * _MARKER_WIDTH, ""), *headings]])
        self._draw_table(rows, table_width, table_height)
        name = selected.id if selected else ""
        position = f"{state.position + 1} of {len(rows)}" if selected else ""
        self.view("details-rule").show([_rule(name, position, table_width)])
        self.view("details").show(described)
        diff_width = width - table_width - 2 if is_beside else width
        subject = "latest turn" if state.is_turn_diff else "diff"
        diff_title = f"{subject} of {name}" if selected else ""
        self.view("diff-rule").show([_rule(diff_title, position if is_below else "", diff_width)])
        self.view("diff").show(state.diff)
        self.view("help").show(keys.HELP)
        self.view("message").show(message)
        self.view("message").styles.height = len(message)
        self.view("keys").show([self._keys(width)])

        self.get_widget_by_id("body").set_class(is_beside, "beside")
        table_pane = self.get_widget_by_id("table-pane")
        table_pane.styles.width = table_width
        table_pane.styles.height = table_height + 1 if is_below else "1fr"
        for id, is_shown in (
            ("body", state.mode is not Mode.HELP),
            ("help", state.mode is Mode.HELP),
            ("diff-pane", state.shows_diff),
            ("details-rule", not is_below),
            ("details", not is_below),
        ):
            self.get_widget_by_id(id).display = is_shown

    def _draw_table(self, rows: list[TableRow], width: int, height: int) -> None:
        view = self.view("table")
        lines: list[Line] = []
        for position, row in enumerate(rows):
            if position != self._state.position:
                lines += ([(" " * _MARKER_WIDTH, ""), *line] for line in row.lines)
                continue
            first = len(lines)
            for marker, line in zip(("> ", "  "), row.lines, strict=False):
                text = marker + "".join(text for text, _ in line)
                lines.append([(set_cell_size(text, width), "reverse bold")])
            view.top = min(max(view.top, len(lines) - height), first)
        view.styles.height = height
        view.show(lines or [[(f"  {self._why_empty()}", "dim")]])

    def _why_empty(self) -> str:
        table = self._state.table
        if table.worktrees:
            return "No worktree matches the filter"
        return table.why_empty()

    def _title(self) -> Line:
        state, worktrees = self._state, self._state.table.worktrees
        repos = {worktree.repo for worktree in worktrees}
        place = plural(len(repos), "repo") if len(repos) != 1 else repos.pop().rpartition("/")[2]
        if not worktrees:
            return [("worktreed", "bold")]
        title = [(place, "bold"), (f"  {plural(len(worktrees), 'worktree')}", "")]
        if state.filter:
            title.append((f"  {len(state.rows)} matching /{state.filter}", "magenta"))
        # A session can be in several worktrees, and counts once.
        states = {(a.pid, a.session): a.state for each in worktrees for a in each.agents}
        counts = Counter(states.values())
        for counted in _COUNTED_STATES:
            if counts[counted]:
                title.append((f"  {counts[counted]} {counted}", STATE_STYLES[counted]))
        return title

    def _message(self, width: int, height: int) -> list[Line]:
        state = self._state
        # What the user has just asked for comes first, in case there is no room for the rest.
        paragraphs = []
        if state.mode is Mode.QUESTION and state.question:
            paragraphs += [
                (_ask(state.question), "bold yellow"),
                (details.short_path(state.question.worktree.path), "yellow"),
            ]
            if offer := state.question.rewind:
                paragraphs += _describe_rewind(offer)
        paragraphs += state.message
        if state.table.is_disconnected:
            paragraphs.append((DISCONNECTED, "bold red"))
        for repo, problem in state.table.problems.items():
            paragraphs.append((f"{details.short_path(repo)}: {problem}", "red"))
        lines = _wrapped(paragraphs, width) + self._progress_lines()
        max_lines = max(_MAX_MESSAGE_LINES, height // 2)
        if state.refused_landings:
            *older, newest = state.refused_landings.values()
            more = f", and shows {plural(len(older), 'more refusal')}" if older else ""
            refusal = [*_wrapped(newest, width), [(f"Esc dismisses this{more}", "dim")]]
            # A refusal ends with the end of its log, which says more than the start does.
            while len(lines) + len(refusal) > max_lines and (cut := _first_quoted(refusal)):
                del refusal[cut]
            lines += refusal
        if len(lines) > max_lines:
            return [*lines[: max_lines - 1], [("…", "")]]
        return lines

    def _progress_lines(self) -> list[Line]:
        landings = self._state.landings
        lines: list[Line] = [
            [(f"Landing {each.id}: {'stopping' if each.is_stopping else each.progress}", "cyan")]
            for each in landings[:_MAX_LANDINGS_SHOWN]
        ]
        if rest := landings[_MAX_LANDINGS_SHOWN:]:
            lines.append([(f"Also landing: {', '.join(each.id for each in rest)}", "cyan")])
        return lines

    def _keys(self, width: int) -> Line:
        match self._state.mode:
            case Mode.FILTER:
                typed = [(f"/{self._state.filter}", "bold"), (" ", "reverse"), ("  ", "")]
                return [*typed, *keys.hints(("Enter", "keep"), ("Esc", "clear"))]
            case Mode.QUESTION:
                assert self._state.question
                action = self._state.question.action
                other = "keep it" if action is Action.REMOVE else "leave it"
                return keys.hints(("y", f"{action} it"), ("any other key", other))
            case Mode.HELP:
                return keys.hints(("any key", "close the help"))
            case Mode.TABLE:
                return keys.usual_hints(width, shows_diff=self._state.shows_diff)


def _rule(title: str, end: str, width: int) -> Line:
    """Return a horizontal line with a title at its left, and a note at its right."""
    title, end = (f" {text} " if text else "" for text in (title, end))
    fill = "─" * (width - cell_len(printable(title)) - len(end) - 4)
    return [("──", "dim"), (title, "bold"), (f"{fill}{end}──", "dim")]


def _ask(question: Question) -> str:
    worktree = question.worktree
    named = f"{worktree.id} ({details.describe_checkout(worktree)})"
    target = worktree.base.ref if worktree.base else "its target"
    match question.action:
        case Action.REMOVE:
            return f"Move {named} to the trash?"
        case Action.SYNC:
            return f"Rebase {named} onto {target}?"
        case Action.REWIND:
            assert question.rewind
            return f"Rewind {named} to the start of turn {question.rewind.turn.turn}?"
        case Action.LAND if worktree.is_main:
            return f"Land {named} on {target}?"
        case Action.LAND:
            return f"Land {named} on {target}, and then move it to the trash?"


def _describe_rewind(offer: RewindOffer) -> list[Cell]:
    prompt = f"Prompt: {offer.turn.prompt}" if offer.turn.prompt else "No prompt was kept"
    warnings = [(f"warning: {each}", "yellow") for each in offer.warnings]
    return [(prompt, ""), (offer.counts, ""), *warnings]


def _wrapped(paragraphs: list[Cell], width: int) -> list[Line]:
    return [[(part, style)] for text, style in paragraphs for part in details.wrap(text, width)]


def _first_quoted(lines: list[Line]) -> int | None:
    return next((i for i, line in enumerate(lines) if line[0][1] == QUOTED_STYLE), None)
