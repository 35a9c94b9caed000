"""Declares `verdict`, `claim` and `release`.

A verdict says whether anyone else is working in a checkout. A claim tells others that the caller
works there, and records a baseline: the state with which the caller's later verdicts compare.
Existing scripts call these commands, which fixes their output and exit statuses.
"""

import argparse
import os
import re

from worktreed.agents.claims import Claim, Release
from worktreed.api import verdict
from worktreed.base.errors import Code, Failure
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_warnings,
    lines,
    show_failure,
)
from worktreed.cli.verdict_lines import key_values
from worktreed.cli.verdict_summary import summary
from worktreed.verdict.decision import VerdictOutcome

_NOT_A_REPO = lines("NOT_A_REPO=true")


def _verdict_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--self-agent", metavar="NAME", help="treat this agent's taskwarrior tasks as your own")
    add(
        "--baseline-status",
        metavar="FILE",
        help="compare the files with this baseline, not with your claim's",
    )
    add(
        "--baseline-stash",
        metavar="FILE",
        help="compare the stash with this baseline, not with your claim's",
    )
    add(
        "--exit-code",
        action="store_true",
        help="exit 1 unless the verdict is clear and every check could run",
    )
    add("--format", choices=["summary", "kv"], help="default: summary on a terminal, kv when piped")


def _wants_kv(request: Request) -> bool:
    return (request.args.format or ("summary" if request.invocation.terminal else "kv")) == "kv"


def _show_verdict(result: verdict.Verdict, request: Request) -> Output:
    doubtful = result.verdict is not VerdictOutcome.CLEAR or bool(result.blind_signals)
    text = key_values(result) if _wants_kv(request) else summary(result, request.invocation.columns)
    return Output(text, exit_code=int(doubtful and request.args.exit_code))


def _is_outside_repo(failure: Failure, request: Request) -> bool:
    return failure.code is Code.NOT_A_REPO and not request.args.json


def _verdict_failed(failure: Failure, request: Request) -> Output:
    output = show_failure(failure, request)
    if _is_outside_repo(failure, request) and _wants_kv(request):
        return Output(_NOT_A_REPO, output.stderr, int(request.args.exit_code))
    return output


def _pid(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a process id")
    return int(text)


def _claim_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pid",
        type=_pid,
        help="the claim's process (default: the calling agent, or else the shell)",
    )


def _show_claim(claim: Claim, _request: Request) -> Output:
    paths = lines(
        f"MARKER={claim.marker}",
        f"BASELINE_STATUS={claim.baseline_status}",
        f"BASELINE_STASH={claim.baseline_stash}",
    )
    return Output(paths, format_warnings(claim.warnings))


def _claim_failed(failure: Failure, request: Request) -> Output:
    output = show_failure(failure, request)
    if not _is_outside_repo(failure, request):
        return output
    if request.invocation.cwd and os.path.isdir(request.path()):
        return Output(_NOT_A_REPO, output.stderr)
    return Output("", output.stderr, 1)


def _show_release(_release: Release, _request: Request) -> Output:
    return Output()


def _release_failed(failure: Failure, request: Request) -> Output:
    # Being outside a repository is no error here. An agent releases its claim last of all, often in
    # a worktree that has been removed by then.
    return Output() if _is_outside_repo(failure, request) else show_failure(failure, request)


COMMANDS = (
    Command(
        name="verdict",
        summary="say whether anyone else is working in this checkout",
        group=Group.LOOK,
        position=20,
        example="verdict --exit-code",
        arguments=_verdict_arguments,
        method=verdict.verdict,
        show=_show_verdict,
        show_failure=_verdict_failed,
    ),
    Command(
        name="claim",
        summary="tell others that you work here, and take a baseline for your verdicts",
        group=Group.SHARE,
        position=10,
        example="claim",
        arguments=_claim_arguments,
        method=verdict.claim,
        show=_show_claim,
        show_failure=_claim_failed,
    ),
    Command(
        name="release",
        summary="end your claim",
        group=Group.SHARE,
        position=20,
        example="release",
        arguments=_claim_arguments,
        method=verdict.release,
        show=_show_release,
        show_failure=_release_failed,
    ),
)
