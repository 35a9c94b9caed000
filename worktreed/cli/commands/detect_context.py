"""Declares `detect-context`, which says whether a directory is in a linked worktree."""

from worktreed.api import queries
from worktreed.base.errors import Code, Failure
from worktreed.base.wire import to_json
from worktreed.cli.command import Command, Group, Output, Request, show_failure


def _show(result: queries.ContextResult, _request: Request) -> Output:
    return Output(to_json(result) + "\n")


def _show_failure(failure: Failure, request: Request) -> Output:
    output = show_failure(failure, request)
    if failure.code is Code.NOT_A_REPO:
        return Output(output.stdout, to_json({"error": failure.code}) + "\n", 1)
    return output


COMMANDS = (
    Command(
        name="detect-context",
        summary="say whether this is a linked worktree, and where the main checkout is",
        group=Group.LOOK,
        position=60,
        example="detect-context -C src",
        method=queries.detect_context,
        show=_show,
        show_failure=_show_failure,
    ),
)
