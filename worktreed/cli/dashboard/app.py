"""Runs the dashboard: takes the daemon's events and the user's keys, and acts on them.

Nothing here waits for the daemon or for tmux on the event loop, so a slow answer never holds up a
key.
"""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from textual import events
from textual.app import App
from textual.message import Message
from textual.timer import Timer

from worktreectl.relay import INTERRUPTED
from worktreed.agents.presence import Agent
from worktreed.api.daemon import Changed, SubscribeResult
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.event_loop import run_async
from worktreed.cli import status_table, tmux_panes
from worktreed.cli.command import Invocation, Output
from worktreed.cli.dashboard import keys, removal
from worktreed.cli.dashboard.preview import Preview
from worktreed.cli.dashboard.screen import DashboardScreen
from worktreed.cli.dashboard.state import DashboardState, Mode
from worktreed.cli.dashboard.threads import in_thread
from worktreed.cli.display import Cell
from worktreed.cli.watch_events import follow_events
from worktreed.cli.watch_table import Line, WatchTable
from worktreed.client import RawEvent

# Times are shown in seconds for their first minute. After that, a rare redraw is enough.
_FAST_TICK_S, _SLOW_TICK_S = 1, 10
_MINUTE_S = 60


class DaemonEvent(Message):
    """An event of the subscription, None for a lost connection, or the error that ended it."""

    def __init__(self, event: SubscribeResult | Changed | Exception | None) -> None:
        super().__init__()
        self.event = event


class Dashboard(App[Exception], inherit_bindings=False):
    """The dashboard of the repository at `path`, or of all. It returns any error that ends it."""

    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        path: str | None,
        env: dict[str, str],
        umask: int | None = None,
        pr: bool | None = None,
    ) -> None:
        # With ANSI colours, the dashboard has the terminal's own palette and background.
        super().__init__(ansi_color=True)
        self._path, self._env, self._umask, self._pr = path, env, umask, pr
        self.state = DashboardState(WatchTable(show_repo_names=path is None))
        self._main_screen = DashboardScreen(self.state)
        self._preview = Preview(env, self._show_diff)
        self._removals: list[removal.Removal] = []
        # Removals and undos run in the order of their keys.
        self._change_lock = asyncio.Lock()
        self._tick: Timer | None = None
        self._has_ended = threading.Event()
        self._room_for_events = threading.Semaphore()

    def get_default_screen(self) -> DashboardScreen:
        return self._main_screen

    def on_dashboard_screen_built(self) -> None:
        threading.Thread(target=self._subscribe, daemon=True).start()
        self.run_worker(self._preview.run())
        self._draw()

    def on_unmount(self) -> None:
        self._has_ended.set()
        self._room_for_events.release()

    def _subscribe(self) -> None:
        try:
            for event in follow_events(self._path, self._env, self._pr):
                if self._has_ended.is_set():
                    return
                if event:
                    typed = event.typed() if isinstance(event, RawEvent) else None
                    # The dashboard handles no event while tmux has its terminal, perhaps for hours.
                    # The daemon skips to the newest state for a subscriber that reads no further.
                    self._room_for_events.acquire()
                    self.post_message(DaemonEvent(typed))
        except Exception as error:
            self.post_message(DaemonEvent(error))

    def on_daemon_event(self, message: DaemonEvent) -> None:
        self._room_for_events.release()
        event = message.event
        if isinstance(event, Exception):
            self.exit(event)
            return
        if event is None:
            self.state.table.mark_disconnected()
        else:
            self.state.table.update(event)
            if isinstance(event, SubscribeResult) or self.state.selected_path in event.changed:
                self._preview.mark_outdated()
        self._draw()

    def _draw(self) -> None:
        if not (self.is_running and self._main_screen.is_mounted):
            return
        self._main_screen.draw()
        state = self.state
        self._preview.follow(state.selected if state.shows_diff else None)
        times = [agent.state_since for row in state.rows for agent in row.agents]
        if state.selected and state.selected.last_commit:
            times.append(state.selected.last_commit.time)
        is_recent = time.time() - max(filter(None, times), default=0) <= _MINUTE_S
        if self._tick:
            self._tick.stop()
        self._tick = self.set_timer(_FAST_TICK_S if is_recent else _SLOW_TICK_S, self._draw)

    def _show_diff(self, lines: list[Line], is_another_worktree: bool) -> None:
        if not self.is_running:
            return
        self.state.diff = lines
        view = self._main_screen.view("diff")
        if is_another_worktree:
            view.top = 0
        view.show(lines)

    def _say(self, text: str, warnings: Sequence[str] = ()) -> None:
        self._show_message([(text, ""), *((f"warning: {each}", "yellow") for each in warnings)])

    def _say_failure(self, failure: Failure) -> None:
        self._show_message([(failure.message, "bold red"), (f"hint: {failure.hint}", "")])

    def _show_message(self, paragraphs: list[Cell]) -> None:
        self.state.message = paragraphs
        self._draw()

    async def on_key(self, event: events.Key) -> None:
        """Handle every key here, in order.

        With textual's bindings and focus, the keys that are typed straight after `/` could be taken
        as commands before the filter has the focus.
        """
        event.prevent_default()
        state = self.state
        mode, state.mode, state.message = state.mode, Mode.TABLE, []
        if event.key == "ctrl+c":
            self.exit(return_code=INTERRUPTED)
        elif event.key == "ctrl+z":
            self.action_suspend_process()
        elif mode is Mode.FILTER:
            self._edit_filter(event)
        elif mode is Mode.QUESTION:
            if event.key == "y" and state.question:
                self.run_worker(self._remove(state.question))
        elif mode is Mode.TABLE and event.key in keys.ACTIONS:
            await self.run_action(keys.ACTIONS[event.key])
        self._draw()

    def on_paste(self, event: events.Paste) -> None:
        if self.state.mode is Mode.FILTER:
            self.state.set_filter(self.state.filter + " ".join(event.text.split()))
            self._draw()

    def _edit_filter(self, event: events.Key) -> None:
        state = self.state
        if event.key not in ("enter", "escape"):
            state.mode = Mode.FILTER
        if event.key in ("escape", "ctrl+u"):
            state.filter = ""
        elif event.key == "backspace":
            state.set_filter(state.filter[:-1])
        elif event.key in ("up", "down"):
            self.action_move(1 if event.key == "down" else -1)
        elif event.is_printable and event.character:
            state.set_filter(state.filter + event.character)

    def action_move(self, count: int) -> None:
        self.state.select(self.state.position + count)

    def action_move_to(self, position: int) -> None:
        self.state.select(position % max(len(self.state.rows), 1))

    def action_page(self, direction: int) -> None:
        view = self._main_screen.view("diff" if self.state.shows_diff else "table")
        count = direction * max(view.size.height - 1, 1)
        if self.state.shows_diff:
            view.scroll_lines(count)
        else:
            self.action_move(count)

    def action_filter(self) -> None:
        self.state.mode = Mode.FILTER

    def action_help(self) -> None:
        self.state.mode = Mode.HELP

    def action_toggle_diff(self) -> None:
        self.state.shows_diff = not self.state.shows_diff

    def action_go_back(self) -> None:
        if self.state.filter:
            self.state.filter = ""
        else:
            self.state.shows_diff = False

    def action_go_to_agent(self) -> None:
        if worktree := self.state.selected:
            if agents := status_table.agents_by_urgency(worktree.agents):
                self.run_worker(self._go_to_agent(agents))
            else:
                self._say(f"No agent is in {worktree.id}")

    async def _go_to_agent(self, agents: list[Agent]) -> None:
        with self._showing_failure():
            pane = await in_thread(tmux_panes.find_pane, agents, os.environ)
            if tmux_panes.is_inside_tmux(os.environ):
                await in_thread(tmux_panes.switch_to, pane)
            else:
                # textual takes the terminal back only if no exception leaves `suspend`.
                with self.suspend(), self._showing_failure():
                    tmux_panes.attach_to(pane)

    def action_ask_to_remove(self) -> None:
        if (worktree := self.state.selected) and worktree.is_main:
            self._say(f"{worktree.id} is the main checkout; only linked worktrees can be removed")
        elif worktree:
            self.state.mode, self.state.question = Mode.QUESTION, removal.question_about(worktree)

    async def _remove(self, question: removal.RemovalQuestion) -> None:
        async with self._change_lock:
            self._say(f"Removing {question.worktree.id}…")
            with self._showing_failure():
                done = await in_thread(removal.remove, question, self._env, self._umask)
                self._removals.append(done)
                self._say(f"Moved {done.removed.id} to the trash; u brings it back", done.warnings)

    def action_undo(self) -> None:
        self.run_worker(self._undo())

    async def _undo(self) -> None:
        async with self._change_lock:
            if not self._removals:
                self._say("Nothing to undo here; `worktreectl trash list` shows other removals")
                return
            last = self._removals[-1]
            self._say(f"Restoring {last.removed.id}…")
            try:
                result = await in_thread(removal.undo, last, self._env, self._umask)
            except Failure as failure:
                # After any other failure the worktree is still in the trash, and `u` tries again.
                if failure.code is Code.NOT_FOUND:
                    self._removals.pop()
                self._say_failure(failure)
                return
            self._removals.pop()
            self.state.awaited_path = last.removed.path
            self._say(f"Restored {last.removed.id}", result.warnings)

    @contextlib.contextmanager
    def _showing_failure(self) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as error:
            self._say_failure(as_failure(error))


def run_dashboard(path: str | None, invocation: Invocation, pr: bool | None) -> Output:
    """Show the dashboard until the user quits. Raise the error that ended it, if one did."""
    app = Dashboard(path, invocation.env, invocation.umask, pr)

    async def run() -> Exception | None:
        # These signals would otherwise leave the terminal on its alternate screen, without echo.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
        # The mouse is left to the terminal, so that a path can be selected and copied.
        return await app.run_async(mouse=False)

    if error := run_async(run):
        raise error
    return Output(exit_code=app.return_code or 0)
