"""The dashboard under textual's pilot, read from its screen as a person would read it."""

import asyncio
import contextlib
import time

from tests.support.processes import DEADLINE_S
from worktreed.cli.dashboard.app import Dashboard


class ObservedDashboard(Dashboard):
    def __init__(self, *args):
        super().__init__(*args)
        self.painted = asyncio.Event()

    def post_display_hook(self):
        self.painted.set()


class Viewer:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.press = app, pilot, pilot.press

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, path, env, size):
        app = ObservedDashboard(path and str(path), env)
        async with app.run_test(size=size) as pilot:
            viewer = cls(app, pilot)
            await viewer.until(lambda: "quit" in viewer.text and "Reading the" not in viewer.text)
            yield viewer

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.strips]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def ids(self):
        """The first word of each visible row of the table."""
        rows = self.lines[2 : 2 + self.app.screen.view("table").size.height]
        return [row[2:].split(" ")[0] for row in rows]

    @property
    def selected(self):
        return next((line.split()[1] for line in self.lines if line.startswith("> ")), None)

    @property
    def shows_whole_message(self):
        """A message gets its height a frame after its lines, so that frame shows only some."""
        view = self.app.screen.view("message")
        return view.size.height >= min(view.styles.height.cells or 0, self.app.size.height // 2)

    async def until(self, condition):
        """Wait until the function returns true, or until the text is on the screen."""
        is_met = condition if callable(condition) else lambda: condition in self.text
        deadline = time.monotonic() + DEADLINE_S
        while True:
            self.app.painted.clear()
            if is_met() and self.shows_whole_message:
                return
            try:
                await asyncio.wait_for(self.app.painted.wait(), deadline - time.monotonic())
            except TimeoutError:
                raise AssertionError(f"{condition!r} never held on:\n{self.text}") from None

    async def select(self, id):
        await self.until(lambda: id in self.ids)
        await self.press("home", *["down"] * self.ids.index(id))
        await self.until(lambda: self.selected == id)
