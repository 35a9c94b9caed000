"""Declares `daemon start`, `stop`, `status` and `log`, which run in the caller's process."""

import argparse
import collections
import contextlib
import sys

from worktreed.base.errors import operational_failure
from worktreed.base.logs import log_path
from worktreed.base.paths import open_regular
from worktreed.base.text import plural
from worktreed.base.wire import to_json
from worktreed.cli import daemon_control
from worktreed.cli.command import Command, Group, Output, Request, lines
from worktreed.client import DAEMON_STATUS

_PARENT_SUMMARY = "start, stop or inspect the daemon"


def _answer(request: Request, result: object, *text: str, exit_code: int = 0) -> Output:
    return Output(to_json(result) + "\n" if request.args.json else lines(*text), "", exit_code)


def _start(request: Request) -> Output:
    daemon_control.ensure_this_build()
    status = daemon_control.call_if_running(daemon_control.RAW_STATUS)
    if status is None:
        raise operational_failure(
            "the daemon stopped as soon as it started", "run `worktreed` to see why"
        )
    return _answer(request, status, f"worktreed is running (pid {status['pid']})")


def _stop(request: Request) -> Output:
    pid = daemon_control.stop()
    text = f"worktreed stopped (pid {pid})" if pid else "worktreed is not running"
    return _answer(request, {"pid": pid}, text)


def _status(request: Request) -> Output:
    status = daemon_control.call_if_running(DAEMON_STATUS)
    if status is None:
        return _answer(request, {"pid": None}, "worktreed is not running", exit_code=1)
    text = [
        f"worktreed {status.version} is running (pid {status.pid})",
        f"socket: {status.socket}",
        f"log:    {status.log}",
    ]
    for repo in status.repos:
        text += ["", f"{repo.path}: {repo.watcher or 'not watched until it is asked about'}"]
        for tree in repo.worktrees:
            state = "cached" if tree.cached else f"not cached ({tree.reason})"
            text.append(
                f"  {tree.path}: {state}; {plural(tree.watches, 'folder')} watched; refreshes: "
                f"{tree.full_refreshes} full, {tree.partial_refreshes} partial"
            )
    return _answer(request, status, *text)


def _log_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--lines", type=int, default=50, help="how many lines to show (default: 50)"
    )


def _log(request: Request) -> Output:
    count = min(max(request.args.lines, 0), sys.maxsize)
    last: collections.deque[str] = collections.deque(maxlen=count)
    for path in (log_path() + ".1", log_path()):
        with contextlib.suppress(FileNotFoundError), open_regular(path) as file:
            last.extend(line.decode(errors="replace").rstrip("\n") for line in file)
    return _answer(request, {"path": log_path(), "lines": list(last)}, *last)


COMMANDS = (
    Command(
        name="daemon start",
        summary="start the daemon, unless it is running",
        parent_summary=_PARENT_SUMMARY,
        group=Group.SET_UP,
        position=90,
        example="daemon start",
        run=_start,
    ),
    Command(
        name="daemon stop",
        summary="stop the daemon, once its running changes are done",
        parent_summary=_PARENT_SUMMARY,
        group=Group.SET_UP,
        position=100,
        example="daemon stop",
        run=_stop,
    ),
    Command(
        name="daemon status",
        summary="show what the daemon watches; exit 1 if it is not running",
        parent_summary=_PARENT_SUMMARY,
        group=Group.SET_UP,
        position=110,
        example="daemon status",
        run=_status,
    ),
    Command(
        name="daemon log",
        summary="show the end of the daemon's log",
        parent_summary=_PARENT_SUMMARY,
        group=Group.SET_UP,
        position=120,
        example="daemon log -n 20",
        arguments=_log_arguments,
        run=_log,
    ),
)
