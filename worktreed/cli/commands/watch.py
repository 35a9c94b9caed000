"""Declares `watch`, which shows the worktrees as they change.

The command runs in the caller's process, and subscribes to the daemon as any other client would.
"""

import argparse
import contextlib
import errno
from collections.abc import Iterator
from typing import TextIO

from worktreectl.main import is_daemon_unwanted
from worktreed.base.errors import operational_failure
from worktreed.base.wire import to_json
from worktreed.cli.command import Command, Group, Invocation, Output, Request
from worktreed.cli.pull_request_text import add_pr_option
from worktreed.cli.terminal import columns_and_rows, is_background_job
from worktreed.cli.watch_events import Event, follow_events
from worktreed.client import RawEvent
from worktreed.system.peers import has_reader_gone

_WRITE_ERRORS = (errno.EBADF, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


@contextlib.contextmanager
def _stdout() -> Iterator[TextIO]:
    """Open stdout for whole lines. A reader that has gone ends the block, and is no error."""
    try:
        with contextlib.suppress(BrokenPipeError), open(1, "w", buffering=1, closefd=False) as out:
            yield out
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        raise operational_failure(
            f"the output could not be written: {error.strerror}",
            "check the file that you sent the output to",
        ) from None


def _print(events: Iterator[Event]) -> None:
    with _stdout() as out:
        for event in events:
            # Stop once stdout's reader has gone, as under `| head`. There may never be another
            # write that would find that out.
            if has_reader_gone(1):
                return
            if isinstance(event, RawEvent):
                out.write(to_json({"event": event.kind, **event.fields}) + "\n")
            elif event:
                out.write(to_json({"event": event}) + "\n")


def _draw(events: Iterator[Event], request: Request) -> None:
    """Keep the table up to date on a terminal from which no keys can be read."""
    # These imports are late because rich is slow to load.
    from rich.live import Live
    from rich.text import Text

    from worktreed.cli.watch_table import WatchTable

    table = WatchTable(show_repo_names=request.args.all_repos)
    printed = ""
    with Live(auto_refresh=False, redirect_stdout=False, vertical_overflow="ellipsis") as live:
        for event in events:
            if isinstance(event, RawEvent):
                table.update(event.typed())
            elif event:
                table.mark_disconnected()
            lines = table.whole_screen(*columns_and_rows(1))
            text = Text("\n").join(Text.assemble(*line) for line in lines)
            if not live.console.is_dumb_terminal:
                live.update(text, refresh=True)
            elif event and text.plain != printed:
                # This terminal cannot move its cursor, so each new table goes below the last one.
                printed = text.plain
                print(printed, end="\n\n", flush=True)


def _can_take_keys(invocation: Invocation) -> bool:
    # textual reads stdin and draws on stderr.
    if not (invocation.input_terminal and invocation.error_terminal):
        return False
    # A background job would be stopped as soon as it set up the terminal for keys.
    return not is_background_job() and invocation.env.get("TERM") != "dumb"


def _watch(request: Request) -> Output:
    if is_daemon_unwanted(request.invocation.argv, request.invocation.env):
        raise operational_failure(
            "watch needs the daemon", "without the daemon, use `worktreectl list`"
        )
    path = None if request.args.all_repos else request.path()
    if request.args.json or not request.invocation.terminal:
        _print(follow_events(path, request.invocation.env, request.args.pr))
    elif _can_take_keys(request.invocation):
        # This import is late because textual is slow to load, and nothing else needs it.
        from worktreed.cli.dashboard.app import run_dashboard

        return run_dashboard(path, request.invocation, request.args.pr)
    else:
        _draw(follow_events(path, request.invocation.env, request.args.pr), request)
    return Output()


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-repos", action="store_true", help="watch every registered repository"
    )
    add_pr_option(parser)


COMMANDS = (
    Command(
        name="watch",
        summary="open the live dashboard, or print JSON events when piped",
        group=Group.LOOK,
        position=40,
        example="watch --all-repos",
        arguments=_arguments,
        run=_watch,
    ),
)
