"""The questions and the progress display, which only a person sees."""

import pytest

from tests.provision.projects import add, everything_in, pretend
from tests.support.processes import wait_for_exit
from tests.support.sandbox import write
from tests.support.terminal import Terminal


@pytest.fixture(params=[[], ["--no-daemon"]], ids=["daemon", "in-process"])
def start(box, repo, request):
    box.fork_daemon_for(request.param, box.environment())
    return lambda *args: Terminal(box, repo, "worktreectl", "provision", *args, *request.param)


@pytest.mark.parametrize(("keys", "written"), [("y\n", True), ("\n", False), ("\x04", False)])
def test_with_no_config_it_offers_to_write_one(box, repo, start, keys, written):
    write(repo / ".env")
    terminal = start("task")
    terminal.expect("[y/N]")
    terminal.type(keys)
    assert terminal.finish() == 0
    assert (repo / ".worktree.yml").exists() == written
    assert (f"{repo}/.worktree.yml\r\nAssets" in terminal.shown) == written
    assert len(list(repo.glob("trees/*/.env"))) == 1


@pytest.mark.parametrize(("keys", "status"), [("yes\n", 0), ("n\n", 1), ("\x03", 130)])
def test_it_asks_before_reusing_a_branch(box, repo, start, keys, status):
    add(box, repo, {".worktree.yml": ""})
    box.git(repo, "branch", "abc123-task")
    before = everything_in(box, repo)
    terminal = start("abc123-task")
    terminal.expect("Reuse it? [y/N]")
    terminal.type(keys)
    assert terminal.finish() == status
    assert (everything_in(box, repo) == before) == bool(status)


def test_it_shows_what_is_running_until_control_c(box, repo, start):
    gate = box.gate()
    pretend(box, "npm", f"case $PWD in */slow) {gate.shell};; esac")
    add(box, repo, {".worktree.yml": "", "quick/package.json": "{}", "slow/package.json": "{}"})
    terminal = start("task")
    installer = gate.wait()
    terminal.expect("Installing (1/2 done): 02-slow")
    terminal.type("\x03")
    assert terminal.finish() == 130
    wait_for_exit(installer)
    # The quick install's own line may come between the spinner's last frame and the message.
    after_the_spinner = terminal.shown.rpartition("\x1b[K")[2]
    assert after_the_spinner.splitlines()[-1].startswith("Stopped. The worktree stays")
    assert "Installing" not in after_the_spinner


def test_piped_there_is_no_question_and_no_escape(box, repo):
    pretend(box, "npm")
    add(box, repo, {"package.json": "{}"})
    ran = box.ctl(repo, "provision", "task")
    assert "?" not in ran.stderr
    assert "\x1b" not in ran.stderr + ran.stdout
