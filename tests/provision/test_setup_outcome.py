"""A worktree's record says whether its last setup failed."""

import os
import signal

import anyio
import pytest

from worktreed.store.state import Store, WorktreeRecord


def setup_failed(repo):
    (record,) = anyio.run(Store(f"{repo}/.git").load, "worktrees", WorktreeRecord).values()
    return record.setup_failed


def test_a_failed_setup_is_recorded_until_one_succeeds(box, repo):
    box.git(repo, "config", "worktreed.postSetup", "exit 1")
    assert box.ctl(repo, "create", "w", "--setup").code == "SETUP_FAILED"
    assert setup_failed(repo)
    box.git(repo, "config", "worktreed.postSetup", "true")
    assert box.ctl(repo, "setup", "w").status == 0
    assert not setup_failed(repo)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_a_running_setup_has_not_failed_but_an_interrupted_one_has(box, repo, signum):
    tree, gate = box.worktree(repo), box.gate()
    box.git(repo, "config", "worktreed.postSetup", gate.shell)
    setup = box.popen("worktreectl", "--no-daemon", "setup", cwd=tree)
    gate.wait()
    assert not setup_failed(repo)
    os.kill(setup.pid, signum)
    setup.wait()
    gate.open()
    assert setup_failed(repo)
