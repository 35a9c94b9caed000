"""Declares `diff`, which shows all that a worktree changes.

The command runs in the caller's process, which has the terminal that a pager needs. A patch of any
size then also stays out of the daemon's memory.
"""

import argparse
import os

from worktreed.agents.caller import Caller
from worktreed.api.diff import DiffResult, diff
from worktreed.api.request_context import Reporter, RequestContext
from worktreed.base.event_loop import run_async
from worktreed.base.wire import to_json
from worktreed.cli.arguments import number_from
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.cli.pager import for_terminal, page, pager_for
from worktreed.cli.terminal import DEFAULT_COLUMNS, wants_colour
from worktreed.store.registry import Registry
from worktreed.tracking.repo import DirectSource

# No turn has this number, so it stands for a `--turn` without one.
_LATEST = 0


async def _ignore_progress(_message: str) -> None:
    """Do nothing, because a diff reports no progress."""


async def _read(request: Request) -> tuple[DiffResult, str | None, bool]:
    """Return the diff, the pager to show it with, and whether it may have colours."""
    args, invocation = request.args, request.invocation
    caller = Caller(os.getpid(), invocation.env)
    context = RequestContext(DirectSource(), Registry(), caller, Reporter(_ignore_progress))
    pager, has_colours = None, False
    if invocation.terminal and not args.json:
        repo = await context.open(request.path())
        config = await repo.config()
        pager = await pager_for(repo.git, repo.here, config, "diff")
        pager_shows_colours = config.get("color.pager") is None or config.is_true("color.pager")
        has_colours = wants_colour(invocation) and (pager is None or pager_shows_colours)
    params = {
        "path": request.path(),
        "id": args.id,
        "stat": args.stat,
        "nameOnly": args.name_only,
        "uncommitted": args.uncommitted,
        "turn": "latest" if args.turn == _LATEST else args.turn,
        "color": has_colours,
        "columns": invocation.columns or DEFAULT_COLUMNS,
        "maxBytes": None,
    }
    return await diff.call(context, params), pager, has_colours


def _diff(request: Request) -> Output:
    result, pager, has_colours = run_async(_read, request)
    notes = format_warnings(result.warnings)
    if request.args.json:
        return Output(to_json(result) + "\n", notes)
    if not request.invocation.terminal:
        return Output(result.text, notes)
    if not result.files:
        changes = f"changes against {result.ref}" if result.ref else "uncommitted changes"
        changes = f"changes in turn {result.turn}" if result.turn else changes
        return Output(stderr=notes + lines(f"{result.id} has no {changes}"))
    text = for_terminal(result.text, keep_colours=has_colours)
    if pager is None:
        return Output(text, notes)
    if page(pager, text, request.invocation.env):
        return Output(stderr=notes)
    return Output(text, notes + format_warnings([f"cannot run git's pager, {pager}"]))


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", nargs="?", metavar="ID",
        help="a worktree's id, branch or path, or the start of its id (default: this worktree)",
    )  # fmt: skip
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--stat", action="store_true", help="show a table of the changed lines")
    formats.add_argument("--name-only", action="store_true", help="list the changed files")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--uncommitted", action="store_true", help="leave out what has been committed")
    either(
        "--turn", nargs="?", const=_LATEST, type=number_from("rewind --list"), metavar="TURN",
        help="show what changed during one turn of an agent (default: the latest)",
    )  # fmt: skip


COMMANDS = (
    Command(
        name="diff",
        summary="show all that a worktree changes, committed or not",
        group=Group.LOOK,
        position=45,
        example="diff login --stat",
        arguments=_arguments,
        run=_diff,
    ),
)
