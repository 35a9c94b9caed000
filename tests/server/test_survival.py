"""An error in the background is logged, contained and retried, and no end goes unlogged."""

import os
import resource
import signal

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write
from tests.support.terminal import Terminal
from tests.support.users import needs_program
from tests.support.waiting import wait_for_change, wait_for_log


class Bug:
    """A daemon in which some functions raise between `begin` and `end`."""

    def __init__(self, box, *targets):
        self._folder = box.root / "bug"
        box.expects_crashes = True
        self.daemon, said = box.fork_daemon(
            box.environment(), "tests.server.with_bug", self._folder, *targets
        )
        assert b"is listening" in said, said

    def begin(self):
        write(self._folder / "broken")

    def end(self):
        (self._folder / "broken").unlink()

    def wait_for_retry(self):
        wait_for_change(self._folder, (self._folder / "retried").exists)


@pytest.mark.parametrize(
    ("job", "target"),
    [
        ("socket_check", "worktreed.base.listener:Listener.is_reachable"),
        ("cache_tidy", "worktreed.tracking.tracker:Tracker.tidy"),
        ("registry", "worktreed.store.registry:Registry.dropped_since_last_asked"),
        ("taskwarrior", "worktreed.verdict.taskwarrior:TaskReader.refresh"),
        ("process_sweep", "worktreed.agents.process_cache:sweep"),
        ("memory_trim", "worktreed.server.memory:Trimmer.trim_if_due"),
    ],
)
def test_a_periodic_job_that_raises_is_logged_and_run_again(box, repo, job, target):
    bug = Bug(box, target)
    bug.begin()
    assert "a simulated bug" in wait_for_log(box, f"{job}.crashed")["exception"]
    assert box.connect().precheck(repo)["state"] == "CLEAN"
    bug.end()
    bug.wait_for_retry()


@pytest.mark.parametrize(
    ("job", "target"),
    [
        ("refresh", "worktreed.tracking.tree_cache:TreeCache.catch_up"),
        ("watch", "worktreed.tracking.repo_watch:RepoWatch._on_event"),
    ],
)
def test_a_cache_whose_upkeep_raises_is_rebuilt(box, repo, job, target):
    bug, client = Bug(box, target), box.connect()
    client.warm(repo)
    bug.begin()
    write(repo / "new")
    box.git(repo, "add", "new")
    wait_for_log(box, f"{job}.crashed")
    bug.end()
    assert client.warm(repo)["dirtyCount"] == 1


def test_warming_that_raises_costs_only_the_head_start(box, repo):
    bug, client = Bug(box, "worktreed.tracking.repo:Repo.checkout_of"), box.connect()
    bug.begin()
    client.call("register", path=repo)
    assert wait_for_log(box, "warming.crashed")["path"] == str(repo)
    bug.end()
    assert client.warm(repo)["state"] == "CLEAN"


def test_a_subscriber_is_told_of_an_error_and_then_of_the_recovery(box, repo):
    bug, client = Bug(box, "worktreed.api.subscription_feed:read_repo_facts"), box.connect()
    client.call("subscribe", path=repo)
    bug.begin()
    write(repo / "new")
    assert "failed unexpectedly" in client.receive()["params"]["problem"]
    wait_for_log(box, "subscription.crashed")
    bug.end()
    news = client.receive()["params"]
    assert (news["problem"], news["worktrees"][0]["dirtyCount"]) == (None, 1)


def test_it_outlives_a_spell_with_no_file_descriptors(box, repo):
    daemon, client = box.start_daemon(), box.connect()
    client.call("verdict", path=repo)
    usual = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    write(repo / "new")
    late = box.connect()
    for job in ("accept", "registry", "process_sweep"):
        assert "Too many open files" in wait_for_log(box, f"{job}.failed")["cause"]
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, usual)
    assert late.precheck(repo)["dirtyCount"] == 1
    assert client.call("verdict", path=repo)["blindSignals"] == []
    assert len(box.log("accept.failed")) == 1, "a repeated error is logged once"


@needs_program("task")
def test_a_pipe_in_the_taskwarrior_settings_blinds_that_signal_until_it_is_gone(box, repo, client):
    def verdict():
        return client.call("verdict", path=repo)

    write(box.home / ".taskrc", "confirmation=no\n")
    assert verdict()["blindSignals"] == []
    os.mkfifo(pipe := box.home / "pipe")
    write(box.home / ".taskrc", f"include {pipe}\n")
    assert f"{pipe}: it is not a regular file" in wait_for_log(box, "taskwarrior.failed")["cause"]
    assert verdict()["blindSignals"] == ["taskwarrior"]
    pipe.unlink()
    write(pipe, "")
    assert verdict()["blindSignals"] == []


def test_an_agent_beside_a_pipe_named_dot_git_hides_no_other_agent(box, repo, client):
    (odd := box.root / "odd").mkdir()
    os.mkfifo(odd / ".git")
    box.stand_in(odd)
    box.stand_in(repo)
    write(repo / "f", "edited\n")
    client.precheck(repo)
    client.call("daemon.settle")
    assert client.call("rescue.show", path=repo, files=["f"])["content"] == "edited\n"


def test_a_change_whose_result_cannot_be_shown_says_that_it_was_made(box, repo):
    bug = Bug(box, "worktreed.cli.commands.create:path_line")
    bug.begin()
    ran = box.ctl(repo, "create", "t")
    assert (ran.status, ran.code) == (2, "INTERNAL_ERROR")
    assert "create was carried out, but showing its result failed" in ran.stderr
    assert "a simulated bug" in box.log("render.crashed")[0]["exception"]
    assert "t" in box.connect().listed(repo)


def test_a_progress_display_that_raises_does_not_end_the_change(box, repo):
    bug, gate = Bug(box, "worktreed.cli.console:printable"), box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    bug.begin()
    terminal = Terminal(box, repo, "worktreectl", "create", "t")
    wait_for_log(box, "render.crashed")
    gate.open()
    assert terminal.finish() == 0
    assert (repo / ".claude/worktrees/t/f").exists()


def test_an_error_that_does_end_it_is_logged(box):
    bug = Bug(box, "worktreed.server.daemon:flush_log")
    bug.begin()
    bug.daemon.terminate()
    assert bug.daemon.wait() == 1
    assert "a simulated bug" in box.log("daemon.crashed")[0]["exception"]


def test_a_failure_to_start_is_logged(box):
    assert box.run("worktreed", env={"WORKTREED_MAX_WATCHES": "many"}, check=False).status == 2
    assert "WORKTREED_MAX_WATCHES" in box.log("daemon.failed")[0]["cause"]


def test_a_kill_is_logged_by_the_next_daemon_and_a_clean_stop_is_not(box):
    for signum in (signal.SIGTERM, signal.SIGKILL):
        daemon = box.start_daemon()
        daemon.send_signal(signum)
        daemon.wait(DEADLINE_S)
    box.start_daemon()
    assert [event["pid"] for event in box.log("daemon.died")] == [daemon.pid]
