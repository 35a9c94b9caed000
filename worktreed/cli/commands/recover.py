"""Declares `recover`, which repairs a checkout that git wrongly takes for a bare repository.

That fault is called a bare flip: `core.bare` has become true, although there is a checkout.
"""

import argparse
import time

from worktreed.api import verdict
from worktreed.base.errors import Code, Failure
from worktreed.cli import display
from worktreed.cli.command import Command, Group, Output, Request, lines, show_failure
from worktreed.verdict.bare_repair import BareRepair
from worktreed.verdict.signals.bare_flip import git_location_variables


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply", action="store_true", help="make the repair, instead of only showing it"
    )


def _show(result: BareRepair, _request: Request) -> Output:
    text = []
    if result.applied:
        text.append("The repository was marked bare. Repaired it with:")
    elif result.bare_flip:
        text.append("The repository is marked bare, but has a checkout. --apply would run:")
    text += (f"  {command}" for command in result.repair)
    if result.unset:
        text += ["Variables point git away from this checkout. In your shell, run:"]
        text += [f"  {result.unset}"]
    if not text:
        text.append("Nothing to repair: no bare flip, and no leaked variable.")
    if result.moves:
        text += ["", "Recent moves of HEAD, newest first (`git branch NAME COMMIT` keeps one):"]
    for move in result.moves:
        age = display.duration(time.time() - move.time)
        text.append(f"  {move.commit[:10]}  {age:>4} ago  {move.reason}".rstrip())
    return Output(lines(*text))


def _show_failure(failure: Failure, request: Request) -> Output:
    if failure.code is Code.NOT_A_REPO and (
        names := git_location_variables(request.invocation.env)
    ):
        failure.hint = f"variables point git at another repository; run: unset {' '.join(names)}"
    return show_failure(failure, request)


COMMANDS = (
    Command(
        name="recover",
        summary="repair a checkout that is wrongly marked bare, and show how HEAD has moved",
        group=Group.RECOVER,
        position=60,
        example="recover --apply",
        arguments=_arguments,
        method=verdict.recover,
        show=_show,
        show_failure=_show_failure,
    ),
)
