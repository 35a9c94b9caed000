"""`watch`. It runs in the caller's process, as a subscriber like any other."""

import argparse
import contextlib
import json
import os
import select
import time
from collections.abc import Iterator
from typing import Any

from worktreectl import link
from worktreed.base.errors import operational
from worktreed.base.wire import to_json
from worktreed.cli import control
from worktreed.cli.command import Command, Group, Output, Request
from worktreed.cli.watch_table import Board

_RETRY_S = 0.25
_REDRAW_S = 1
_USUAL_LINES = 24

Event = dict[str, Any]


def _session(connection: link.Link, path: str | None) -> Iterator[Event | None]:
    """None each second in which nothing happens."""
    connection.send(id=1, method="subscribe", params={"path": path})
    received = b""
    while True:
        if not select.select([connection.socket], [], [], _REDRAW_S)[0]:
            yield None
            continue
        if not (chunk := connection.socket.recv(1 << 16)):
            return
        *whole, received = (received + chunk).split(b"\n")
        for message in map(json.loads, whole):
            if error := message.get("error"):
                raise control.failure_from(error)
            if "result" in message:
                yield {"event": "state", **message["result"]}
            elif message["method"] == "changed":
                yield {"event": "changed", **message["params"]}


def _events(path: str | None) -> Iterator[Event | None]:
    """It starts a daemon only once: one that has been stopped was stopped on purpose."""
    control.start_this_build()
    while True:
        was_connected = False
        with contextlib.suppress(link.Unreachable, ConnectionError):
            connection = link.Link()
            with contextlib.closing(connection.socket):
                for event in _session(connection, path):
                    if event and event["event"] == "state" and path and event["worktrees"]:
                        # The worktree that it was started in may be gone by the next time.
                        path = event["worktrees"][0]["repo"]
                    was_connected = was_connected or event is not None
                    yield event
        yield {"event": "disconnected"} if was_connected else None
        time.sleep(_RETRY_S)


def _print(events: Iterator[Event | None]) -> None:
    reader = select.poll()
    reader.register(1, 0)
    with contextlib.suppress(BrokenPipeError), open(1, "w", buffering=1, closefd=False) as out:
        for event in events:
            # As under `| head`, where no further write might ever find that out.
            if reader.poll(0):
                return
            out.write(f"{to_json(event)}\n" if event else "")


def _draw(events: Iterator[Event | None], request: Request) -> None:
    # Imported late: it is slow to load.
    from rich.live import Live
    from rich.text import Text

    board = Board(names_repos=request.args.all_repos)
    with Live(auto_refresh=False, vertical_overflow="ellipsis") as live:
        for event in events:
            if event:
                board.take(event)
            request.invocation.columns, height = os.get_terminal_size(1)
            live.update(
                Text.from_ansi(board.render(request.invocation, height or _USUAL_LINES)),
                refresh=True,
            )


def _watch(request: Request) -> Output:
    if request.args.no_daemon or os.environ.get("WORKTREED_NO_DAEMON", "") not in ("", "0"):
        raise operational("watch needs the daemon", "without it, use `worktreectl list`")
    events = _events(None if request.args.all_repos else request.path())
    if request.invocation.terminal and not request.args.json:
        _draw(events, request)
    else:
        _print(events)
    return Output()


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all-repos", action="store_true", help="of every registered repository")


COMMANDS = (
    Command(
        name="watch",
        summary="show a live table of worktrees, or piped, JSON events",
        group=Group.LOOK,
        position=40,
        example="watch --all-repos",
        arguments=_arguments,
        run=_watch,
    ),
)
