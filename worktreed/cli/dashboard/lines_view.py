"""The dashboard's one kind of widget: lines of text that can be scrolled."""

from collections.abc import Sequence

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from worktreed.base.text import printable
from worktreed.cli.watch_table import Line


class LinesView(Widget):
    """Shows lines of styled text, and cuts those that are too long.

    Everything that the dashboard shows passes through `render_line`, which escapes it and never
    parses it as markup. Only the visible lines are rendered, so a long diff costs nothing more.
    """

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.lines: Sequence[Line] = ()
        self.top = 0

    def show(self, lines: Sequence[Line]) -> None:
        if lines != self.lines:
            self.lines = lines
            self.refresh()

    def scroll_lines(self, count: int) -> None:
        """Scroll down by `count` lines, or up if it is negative, but not past either end."""
        self.top = max(min(self._first_visible() + count, len(self.lines) - self.size.height), 0)
        self.refresh()

    def _first_visible(self) -> int:
        return max(min(self.top, len(self.lines) - self.size.height), 0)

    def render_line(self, y: int) -> Strip:
        index = self._first_visible() + y
        cells = self.lines[index] if index < len(self.lines) else ()
        text = Text.assemble(*((printable(part), style) for part, style in cells), end="")
        text.truncate(self.size.width, overflow="ellipsis", pad=True)
        return Strip(text.render(self.app.console)).apply_style(self.rich_style)
