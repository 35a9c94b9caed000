"""`doctor --self-test` passes on a sound system, fails on a faulty one, and leaves no trace."""

import contextlib
import getpass
import os
import signal

import psutil
import pytest

from tests.support import oracle
from tests.support.processes import DEADLINE_S, wait_for_exit
from tests.support.sandbox import spy_on_git, write

SELF_TEST = "doctor", "--self-test", "--seed", "1", "--edits"


def self_test(box, edits, *options, env=None):
    return box.run("worktreectl", *SELF_TEST, str(edits), *options, env=env, check=False)


def failures(ran):
    steps = ran.json["steps"]
    assert (ran.status, ran.json["passed"]) == (1, False)
    return {step["name"]: step["detail"] for step in steps if step["status"] == "fail"}


def assert_nothing_is_left(box):
    """A process that is on its way out is waited for. One that stays fails the wait."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME", "").startswith(box.env["TMPDIR"]):
                wait_for_exit(process.pid)
    for folder in (box.env["TMPDIR"], box.env["XDG_RUNTIME_DIR"]):
        assert [name for name in os.listdir(folder) if name != "worktreed"] == []


def test_it_passes_without_reading_or_changing_anything_of_the_users(box):
    write(box.home / ".gitconfig", "[this would stop git")
    before = oracle.contents(box.home, times=True)
    ran = self_test(box, 20, "--json", env={"GIT_DIR": "/nowhere", "WORKTREED_NO_DAEMON": "1"})
    steps = {step["name"]: step for step in ran.json["steps"]}
    assert (ran.status, {step["status"] for step in steps.values()}) == (0, {"ok"}), ran
    assert list(steps)[2:8] == ["answers", "cache", "create", "case", "remove", "restore"]
    assert steps["answers"]["detail"] == "40 answers equal git's, over 20 random edits"
    assert ran.json["git"] in box.git(box.root, "version", env={"HOME": "/nowhere"})
    assert ran.json["watcher"] == box.env.get("WORKTREED_WATCHER", "inotify")
    assert oracle.contents(box.home, times=True) == before
    assert not box.socket.parent.exists()
    assert_nothing_is_left(box)


def test_it_fails_on_a_wrong_answer_and_on_a_changed_file_and_leaves_the_users_daemon(box, client):
    # The daemon's git overlooks untracked files, and any git damages a file in the trash.
    spy_on_git(
        box,
        'case "$*" in *--porcelain=v2*) set -- -c core.excludesFile="$HOME/all" "$@";; esac\n'
        'echo "*" > "$HOME/all"\n'
        'find "$HOME/../repo/.git/worktreed/trash" -name Notes.txt 2>/dev/null '
        '| while read -r file; do echo damaged > "$file"; done',
    )
    pid = client.call("daemon.status")["pid"]
    failed = failures(self_test(box, 20, "--json"))
    assert list(failed) == ["answers", "restore"]
    assert "but git says" in failed["answers"]
    assert failed["restore"].endswith(": Notes.txt")
    status = client.call("daemon.status")
    assert (status["pid"], status["repos"]) == (pid, [])
    assert_nothing_is_left(box)


def test_it_fails_if_the_cache_never_answered(box):
    failed = failures(self_test(box, 1, "--json", env={"WORKTREED_WATCHER": "watchfiles"}))
    assert list(failed) == ["cache"]
    assert "the cache never answered" in failed["cache"]


def test_the_report_of_a_failure_names_no_home_and_no_user(box):
    complaint = f"{box.home}/file of {getpass.getuser()} in $PWD"
    spy_on_git(box, f'test "$1" = init && echo "{complaint}" >&2 && exit 3')
    ran = self_test(box, 1)
    assert ran.status == 1
    assert "exited with 3: ~/file of <user> in <scratch>/repo\n" in ran.stdout
    assert "skipped  restore " in ran.stdout
    assert ran.stdout.endswith(f"To repeat: worktreectl {' '.join(SELF_TEST)} 1\n")
    assert str(box.private) not in ran.stdout


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_and_leaves_nothing(box, signum):
    gate = box.gate()
    spy_on_git(box, f'test "$1 $2" = "rev-list --left-right" && {{ {gate.shell}; }}')
    process = box.popen("worktreectl", *SELF_TEST, "100", start_new_session=True)
    gate.wait()
    os.killpg(process.pid, signum)
    gate.open()
    stdout, stderr = process.communicate(timeout=DEADLINE_S)
    assert (process.returncode, stdout) == (128 + signum, b""), stderr
    assert_nothing_is_left(box)


@pytest.mark.parametrize("options", ["--seed 1", "--self-test --edits 0"])
def test_options_that_would_test_nothing_are_refused(box, options):
    ran = box.run("worktreectl", "doctor", "--json", *options.split(), check=False)
    assert ran.json["error"]["code"] == "INVALID_PARAMS"
