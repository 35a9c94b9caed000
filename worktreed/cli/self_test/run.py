"""Runs the self-test's steps in order, and turns their results into the command's output."""

import os
import random
from collections.abc import Callable

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.wire import to_json
from worktreed.cli.command import Output, Request, lines
from worktreed.cli.self_test.cache_steps import CacheComparison
from worktreed.cli.self_test.random_edits import make_repository
from worktreed.cli.self_test.report import (
    Report,
    Step,
    describe_file_system,
    new_report,
    show_report,
    without_private_names,
)
from worktreed.cli.self_test.scratch import Interrupted, Scratch, open_scratch
from worktreed.cli.self_test.worktree_steps import WorktreeRoundTrip

DEFAULT_EDITS = 100


def self_test(request: Request) -> Output:
    seed = random.randrange(1_000_000) if request.args.seed is None else request.args.seed
    edits = DEFAULT_EDITS if request.args.edits is None else request.args.edits
    if edits < 1:
        raise Failure(
            Code.INVALID_PARAMS, "--edits must be at least 1", "leave it out for the default"
        )
    report, home = new_report(seed, edits), os.path.expanduser("~")
    scratch = None
    try:
        with open_scratch() as scratch:
            _run_steps(scratch, report)
        report.steps.append(Step("clean-up", "ok", "the scratch daemon and folders are gone"))
    except Interrupted:
        assert scratch
        stopped = lines("the self-test was interrupted, and has cleaned up")
        return Output(stderr=stopped, exit_code=128 + scratch.signals[0])
    except (Failure, OSError) as error:
        report.steps.append(Step("clean-up" if scratch else "scratch", "fail", describe(error)))
    for step in report.steps:
        if step.status == "fail":
            step.detail = without_private_names(step.detail, scratch, home)
    report.passed = all(step.status == "ok" for step in report.steps)
    stdout = to_json(report) + "\n" if request.args.json else show_report(report)
    return Output(stdout, exit_code=int(not report.passed))


def _run_steps(scratch: Scratch, report: Report) -> None:
    def prepare_repository() -> str:
        report.file_system = describe_file_system(scratch.root)
        report.git = scratch.git("version").strip().removeprefix("git version ")
        make_repository(scratch)
        return "made a scratch repository, with its own HOME and git config"

    def start_daemon() -> str:
        scratch.worktreectl("daemon", "start")
        return "started a daemon on a private socket"

    def run(name: str, work: Callable[[], str], *, needs: str | None = None) -> None:
        if needs and not any(step.name == needs and step.status == "ok" for step in report.steps):
            return report.steps.append(Step(name, "skipped", f"it needs the step `{needs}`"))
        try:
            report.steps.append(Step(name, "ok", work()))
        except (Failure, OSError) as error:
            report.steps.append(Step(name, "fail", describe(error)))
        return scratch.stop_if_interrupted()

    cache, worktree = CacheComparison(scratch, report.seed), WorktreeRoundTrip(scratch, report.seed)
    run("scratch", prepare_repository)
    run("daemon", start_daemon, needs="scratch")
    run("answers", lambda: cache.compare_with_git(report.edits), needs="daemon")
    report.watcher = cache.watcher
    run("cache", cache.require_cached_answers, needs="answers")
    run("create", worktree.create, needs="scratch")
    run("case", worktree.ask_in_another_case, needs="create")
    run("remove", worktree.remove, needs="create")
    run("restore", worktree.restore, needs="remove")
