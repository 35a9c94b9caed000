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
from collections.abc import Callable, Iterator, Sequence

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
from worktreed.cli.command import Invocation, Output, lines
from worktreed.cli.dashboard import changes, keys, rewinding
from worktreed.cli.dashboard.changes import Outcome, OwnChange
from worktreed.cli.dashboard.landing import RunningLanding
from worktreed.cli.dashboard.preview import Preview
from worktreed.cli.dashboard.question import Action, Question, question_about
from worktreed.cli.dashboard.screen import DashboardScreen
from worktreed.cli.dashboard.state import QUOTED_STYLE, DashboardState, Mode
from worktreed.cli.dashboard.threads import in_thread
from worktreed.cli.display import Cell
from worktreed.cli.watch_events import follow_events
from worktreed.cli.watch_table import Line, WatchTable
from worktreed.client import RawEvent
from worktreed.status.attention import Landing

# Times are shown in seconds for their first minute. After that, a rare redraw is enough.
_FAST_TICK_S, _SLOW_TICK_S = 1, 10
_MINUTE_S = 60


class DaemonEvent(Message):
    """An event of the subscription, None for a lost connection, or the error that ended it."""

    def __init__(self, event: SubscribeResult | Changed | Exception | None) -> None:
        super().__init__()
        self.event = event


class LandingChanged(Message):
    """Says that a landing has made progress, or has ended."""

    def __init__(self, landing: RunningLanding) -> None:
        super().__init__()
        self.landing = landing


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
        self._changes: list[OwnChange] = []
        # This is the question about a rewind whose dry run has not ended yet.
        self._rehearsed: Question | None = None
        # Changes and undos run in the order of their keys, except that landings run beside them.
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
        self._preview.follow(
            state.selected if state.shows_diff else None, is_turn_diff=state.is_turn_diff
        )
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

    def _say(self, text: str) -> None:
        self._show_message([(text, "")])

    def _say_failure(self, failure: Failure) -> None:
        self._show_message(_refusal(failure))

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
        if self._rehearsed:
            # A question that appeared later could take a key that was meant for something else.
            state.message = [(f"Did not rewind {self._rehearsed.worktree.id}", "")]
            self._rehearsed = None
        if event.key == "ctrl+c":
            self.exit(return_code=INTERRUPTED)
        elif event.key == "ctrl+z":
            self.action_suspend_process()
        elif mode is Mode.FILTER:
            self._edit_filter(event)
        elif mode is Mode.QUESTION:
            if event.key == "y" and state.question:
                self._act_on(state.question)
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
        self._toggle_diff(is_turn_diff=False)

    def action_toggle_turn_diff(self) -> None:
        self._toggle_diff(is_turn_diff=True)

    def _toggle_diff(self, *, is_turn_diff: bool) -> None:
        state = self.state
        state.shows_diff = not state.shows_diff or state.is_turn_diff != is_turn_diff
        state.is_turn_diff = is_turn_diff

    def action_go_back(self) -> None:
        if self.state.refused_landings:
            self.state.refused_landings.popitem()
        elif self.state.filter:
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

    def action_ask(self, name: str) -> None:
        if not (worktree := self.state.selected):
            return
        action = Action(name)
        if worktree.is_main and action is Action.REMOVE:
            self._say(f"{worktree.id} is the main checkout; only linked worktrees can be removed")
        elif worktree.landing in (Landing.QUEUED, Landing.CHECKING) and action is Action.LAND:
            self._say(f"{worktree.id} is in the queue already")
        else:
            self.state.mode, self.state.question = Mode.QUESTION, question_about(action, worktree)

    def action_ask_rewind(self) -> None:
        if worktree := self.state.selected:
            self._rehearsed = question_about(Action.REWIND, worktree)
            self._say(f"Finding out what a rewind of {worktree.id} would change…")
            self.run_worker(self._ask_after_dry_run(self._rehearsed))

    async def _ask_after_dry_run(self, question: Question) -> None:
        found: Question | Outcome | Failure
        try:
            async with self._change_lock:
                found = await in_thread(rewinding.rehearse, question, self._env)
        except (Failure, OSError) as error:
            found = as_failure(error)
        if self._rehearsed is not question:
            return
        self._rehearsed = None
        match found:
            case Question():
                self.state.mode, self.state.question = Mode.QUESTION, found
                self._show_message([])
            case Outcome():
                self._show_message(self._take_outcome(found))
            case Failure():
                self._say_failure(found)

    def _act_on(self, question: Question) -> None:
        match question.action:
            case Action.REWIND:
                self.run_worker(self._change(rewinding.rewind, question, "Rewinding"))
            case Action.REMOVE:
                self.run_worker(self._change(changes.remove, question, "Removing"))
            case Action.SYNC:
                self.run_worker(self._change(changes.sync, question, "Syncing"))
            case Action.LAND:
                self.state.refused_landings.pop(question.worktree.path, None)
                self.state.landings.append(
                    RunningLanding(question, self._env, self._umask, self._post_landing_change)
                )

    async def _change(
        self,
        make: Callable[[Question, dict[str, str], int | None], Outcome],
        question: Question,
        verb: str,
    ) -> None:
        async with self._change_lock:
            self._say(f"{verb} {question.worktree.id}…")
            with self._showing_failure():
                outcome = await in_thread(make, question, self._env, self._umask)
                self._show_message(self._take_outcome(outcome))

    def _take_outcome(self, outcome: Outcome) -> list[Cell]:
        """Remember the outcome's change for `u`, and return what to say about it."""
        if outcome.change:
            self._changes.append(outcome.change)
        return [*((each, "") for each in outcome.paragraphs), *_warnings(outcome.warnings)]

    def _post_landing_change(self, landing: RunningLanding) -> None:
        # The event loop is closed once the user has quit.
        with contextlib.suppress(RuntimeError):
            self.post_message(LandingChanged(landing))

    def on_landing_changed(self, message: LandingChanged) -> None:
        landing, state = message.landing, self.state
        if landing.outcome and landing in state.landings and self.return_code is None:
            state.landings.remove(landing)
            if isinstance(landing.outcome, Failure):
                refusal = [*_warnings(landing.warnings), *_refusal(landing.outcome)]
                state.refused_landings[landing.question.worktree.path] = refusal
            else:
                # Several landings can end between two keys.
                state.message = [*self._take_outcome(landing.outcome), *state.message]
        self._draw()

    def action_undo(self) -> None:
        self.run_worker(self._undo())

    async def _undo(self) -> None:
        """Take back what was asked for last. For a landing that still runs, that is to stop it."""
        async with self._change_lock:
            last = self._changes[-1] if self._changes else None
            running = [each for each in self.state.landings if not each.is_stopping]
            if running and (not last or running[-1].question.number > last.question.number):
                running[-1].stop()
                self._draw()
            elif any(each.is_stopping for each in self.state.landings):
                # It may yet turn out to have landed, and would then be the last change.
                self._say("A landing is still stopping; press u again when it has")
            elif last:
                await self._take_back(last)
            else:
                self._say("Nothing to undo here; `worktreectl undo --list` shows other changes")

    async def _take_back(self, change: OwnChange) -> None:
        self._say(f"Undoing {change}…")
        undo = rewinding.undo if change.saved_as else changes.undo
        try:
            outcome = await in_thread(undo, change, self._env, self._umask)
        except Failure as failure:
            # After any other failure the change can still be undone, and `u` tries again.
            if failure.code is Code.NOT_FOUND:
                self._changes.remove(change)
            self._say_failure(failure)
            return
        self._changes.remove(change)
        self.state.awaited_path = change.question.worktree.path
        self._show_message(self._take_outcome(outcome))

    @contextlib.contextmanager
    def _showing_failure(self) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as error:
            self._say_failure(as_failure(error))


def _warnings(warnings: Sequence[str]) -> list[Cell]:
    return [(f"warning: {each}", "yellow") for each in warnings]


def _refusal(failure: Failure) -> list[Cell]:
    cause, *quoted = failure.whole_message.split("\n")
    hint = (f"hint: {failure.hint}", "")
    return [(cause, "bold red"), *((each, QUOTED_STYLE) for each in quoted), hint]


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
    # Ctrl-C stops a landing here as it does on the command line. Any other way out lets it finish.
    if app.return_code == INTERRUPTED:
        for landing in reversed(app.state.landings):
            landing.stop()
    said = [line for landing in app.state.landings for line in landing.last_words()]
    return Output(stderr=lines(*said), exit_code=app.return_code or 0)
