"""Declares `precheck`, which says whether a worktree is dirty or differs from its upstream."""

import argparse

from worktreed.api import precheck
from worktreed.base.errors import Failure
from worktreed.base.text import plural
from worktreed.base.wire import to_json
from worktreed.cli.command import Command, Group, Output, Request, lines, show_failure
from worktreed.status.precheck import Precheck, PrecheckState

_AMBIGUOUS_EXIT = 15
_WARN = "WARN [worktree-precheck]"


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-dirty",
        action="store_true",
        help="if the branch has diverged, warn and exit 0 instead of 15",
    )


def _show(result: Precheck, request: Request) -> Output:
    answer = to_json(result) + "\n"
    if result.state is PrecheckState.CLEAN:
        return Output(answer)
    dirty = plural(result.dirty_count, "uncommitted change")
    if result.state is PrecheckState.DIRTY:
        return Output(
            answer, lines(f"{_WARN} {dirty}; going ahead, as the branch has not diverged")
        )
    found = f"{result.state}: {result.ahead} ahead of its upstream, {result.behind} behind"
    if result.dirty_count:
        found += f", {dirty}"
    if request.args.allow_dirty:
        return Output(answer, lines(f"{_WARN} {found}; allowed by --allow-dirty"))
    hint = "hint: push or pull first, or pass --allow-dirty to go ahead anyway"
    return Output(answer, lines(f"WORKTREE_AMBIGUOUS: {found}", hint), _AMBIGUOUS_EXIT)


def _show_failure(failure: Failure, request: Request) -> Output:
    return show_failure(precheck.as_precheck_failure(failure), request)


COMMANDS = (
    Command(
        name="precheck",
        summary="say whether this worktree is safe to work in",
        group=Group.LOOK,
        position=10,
        example="precheck --allow-dirty",
        arguments=_arguments,
        method=precheck.precheck,
        show=_show,
        show_failure=_show_failure,
    ),
)
