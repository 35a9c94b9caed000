"""git's environment, deadline and failures."""

import os
from types import SimpleNamespace

import pytest

from tests.support.client import RpcError
from tests.support.processes import wait_for_exit
from tests.support.sandbox import script, write
from tests.support.users import NOBODY, needs_root
from worktreed.git import runner


def hang_status(box, repo):
    """Make `git status` wait in a clean filter."""
    gate = box.gate()
    box.git(repo, "config", "filter.slow.clean", f"{gate.shell}; cat")
    write(repo / ".git/info/attributes", "f filter=slow\n")
    os.utime(repo / "f", (1, 1))
    return gate


def test_a_git_that_hangs_is_an_error_and_is_ended_with_its_children(box, repo):
    gate = hang_status(box, repo)
    # The calls of git that come before must all end in this time, even on a loaded machine.
    client = box.serve(git_timeout=5)
    with pytest.raises(RpcError, match=r"git status did not finish in 5 s"):
        client.precheck(repo)
    wait_for_exit(gate.wait())


def test_a_slow_repository_delays_no_other_request_on_the_connection(box, repo, client):
    gate = hang_status(box, slow := box.repo("slow"))
    waiting = client.begin("precheck", path=slow)
    gate.wait()
    assert client.precheck(repo)["state"] == "CLEAN"
    gate.open()
    assert client.receive()["id"] == waiting


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_variables_that_point_git_elsewhere_are_ignored(box, repo, flags):
    other = box.repo("other")
    write(other / "new")
    leaked = {"GIT_DIR": other / ".git", "GIT_WORK_TREE": other, "GIT_INDEX_FILE": "/nowhere"}
    assert box.ctl(repo, "precheck", *flags, env=leaked).json["state"] == "CLEAN"


@needs_root
def test_another_owners_repository_is_an_error_that_names_safe_directory(box, repo, client):
    client.warm(repo)
    box.run("chown", "-R", str(NOBODY), repo)
    for flags in ([], ["--no-daemon"]):
        refused = box.ctl(repo, "precheck", *flags)
        assert (refused.status, refused.code, refused.stdout) == (2, "OPERATIONAL_ERROR", "")
        assert "safe.directory" in refused.stderr
    box.git(box.root, "config", "--global", "safe.directory", repo)
    assert client.precheck(repo)["state"] == "CLEAN"


@pytest.mark.parametrize("running", [False, True], ids=["no daemon yet", "daemon running"])
def test_a_missing_git(box, repo, running):
    if running:
        box.serve().warm(repo)
    only_ours = box.env["PATH"].split(":")[0]
    refused = box.ctl(repo, "precheck", env={"PATH": only_ours})
    assert (refused.status, refused.stdout) == (2, "")
    assert refused.stderr.startswith("OPERATIONAL_ERROR: git not found on PATH\n")
    assert box.ctl(repo, "precheck").status == 0


def test_a_git_that_is_too_old(box, repo):
    script(box.root / "old/git", "echo git version 2.30.1")
    env = {"PATH": f"{box.root / 'old'}:{box.env['PATH']}"}
    for refused in (box.ctl(repo, "list", env=env), box.run("worktreed", env=env, check=False)):
        assert refused.status == 2
        assert "git 2.39 or newer is needed" in refused.stderr


def test_a_bad_setting_in_the_environment_is_named(box, repo, client):
    refused = box.ctl(repo, "precheck", env={"WORKTREED_GIT_TIMEOUT": "soon"})
    assert refused.status == 2
    assert "WORKTREED_GIT_TIMEOUT" in refused.stderr


@pytest.mark.anyio
async def test_a_write_is_tried_again_after_the_last_pause(box, repo, monkeypatch):
    lock, pauses = write(repo / ".git/config.lock"), []

    async def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == len(runner._LOCK_RETRIES_S):
            lock.unlink()

    monkeypatch.setattr(runner, "anyio", SimpleNamespace(sleep=pause))
    await runner.Git(box.env).run_despite_locks(str(repo), "config", "some.key", "written")
    assert box.git(repo, "config", "some.key") == "written"
