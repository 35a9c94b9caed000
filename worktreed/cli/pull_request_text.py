"""Puts a worktree's pull request into words, for the tables and the dashboard."""

import argparse

from worktreed.cli.display import Cell
from worktreed.forge.branch_requests import PullRequest
from worktreed.forge.replies import Checks, RequestState, Review

_CHECKS: dict[Checks | None, Cell] = {
    Checks.PASSED: ("checks passed", "green"),
    Checks.FAILED: ("checks failed", "red"),
    Checks.PENDING: ("checks pending", ""),
    Checks.NEEDS_APPROVAL: ("checks need approval", "yellow"),
    Checks.UNKNOWN: ("checks unknown", ""),
}
_REVIEWS: dict[Review | None, str] = {
    Review.APPROVED: "approved",
    Review.CHANGES_REQUESTED: "changes requested",
    Review.REQUIRED: "needs review",
}


def add_pr_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pr",
        action=argparse.BooleanOptionalAction,
        help="ask gh or glab about pull requests (default: worktreed.pullRequests)",
    )


def summarise(request: PullRequest) -> Cell:
    """Return a text such as `#42 checks failed, approved`. It holds no text from the forge."""
    name = f"#{request.number}" if request.number else "PR"
    if request.state not in (RequestState.OPEN, RequestState.DRAFT):
        return f"{name} {request.state}", "dim"
    checks, style = _CHECKS.get(request.checks, ("", ""))
    draft = "draft" if request.state is RequestState.DRAFT else ""
    words = ", ".join(filter(None, (draft, checks, _REVIEWS.get(request.review))))
    if request.review is Review.CHANGES_REQUESTED and request.checks is not Checks.FAILED:
        style = "yellow"
    return f"{name} {words or request.state}", style


def describe(request: PullRequest) -> Cell:
    """Return the summary with the URL or the reason. The caller makes the text printable."""
    text, style = summarise(request)
    detail = request.reason or request.url
    return f"{text}: {detail}" if detail else text, style
