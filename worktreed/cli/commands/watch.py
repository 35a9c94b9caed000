"""Declares `watch`, which shows the worktrees as they change.

The command runs in the caller's process, and subscribes to the daemon as any other client would.
"""

import argparse
import contextlib
import os
import select
import time
from collections.abc import Iterator
from typing import Literal

from worktreed.base.errors import operational_failure
from worktreed.base.wire import to_json
from worktreed.cli import daemon_control
from worktreed.cli.command import Command, Group, Output, Request
from worktreed.cli.watch_table import WatchTable
from worktreed.client import Client, RawEvent, Unreachable

_RETRY_S = 0.25
_REDRAW_S = 1
_DEFAULT_LINES = 24

# None stands for a while in which nothing happened.
Event = RawEvent | Literal["disconnected"] | None


def _events(path: str | None) -> Iterator[Event]:
    """Yield the subscription's events for ever, connecting again whenever the daemon goes away.

    A daemon is started only once, because one that has been stopped was stopped on purpose.
    """
    daemon_control.ensure_this_build()
    while True:
        was_connected = False
        with contextlib.suppress(Unreachable), Client() as client:
            for event in client.subscribe_raw(path, idle_s=_REDRAW_S):
                if event and event.kind == "state" and path and event.fields["worktrees"]:
                    # Use the repository's path from now on. The worktree that `watch` was started
                    # in may be gone by the next connection.
                    path = event.fields["worktrees"][0]["repo"]
                was_connected = was_connected or event is not None
                yield event
        yield "disconnected" if was_connected else None
        time.sleep(_RETRY_S)


def _print(events: Iterator[Event]) -> None:
    reader = select.poll()
    reader.register(1, 0)
    with contextlib.suppress(BrokenPipeError), open(1, "w", buffering=1, closefd=False) as out:
        for event in events:
            # Stop once stdout's reader has gone, as under `| head`. There may never be another
            # write that would find that out.
            if reader.poll(0):
                return
            if isinstance(event, RawEvent):
                out.write(to_json({"event": event.kind, **event.fields}) + "\n")
            elif event:
                out.write(to_json({"event": event}) + "\n")


def _draw(events: Iterator[Event], request: Request) -> None:
    # These imports are late because rich is slow to load.
    from rich.live import Live
    from rich.text import Text

    table = WatchTable(show_repo_names=request.args.all_repos)
    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        for event in events:
            if isinstance(event, RawEvent):
                table.update(event.typed())
            elif event:
                table.mark_disconnected()
            request.invocation.columns, height = os.get_terminal_size(1)
            live.update(
                Text.from_ansi(table.render(request.invocation, height or _DEFAULT_LINES)),
                refresh=True,
            )


def _watch(request: Request) -> Output:
    if request.args.no_daemon or os.environ.get("WORKTREED_NO_DAEMON", "") not in ("", "0"):
        raise operational_failure(
            "watch needs the daemon", "without the daemon, use `worktreectl list`"
        )
    events = _events(None if request.args.all_repos else request.path())
    if request.invocation.terminal and not request.args.json:
        _draw(events, request)
    else:
        _print(events)
    return Output()


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-repos", action="store_true", help="watch every registered repository"
    )


COMMANDS = (
    Command(
        name="watch",
        summary="show a live table of worktrees, or JSON events when piped",
        group=Group.LOOK,
        position=40,
        example="watch --all-repos",
        arguments=_arguments,
        run=_watch,
    ),
)
