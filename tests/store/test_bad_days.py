"""Repositories that move or are copied, and a state directory that fails."""

import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.lifecycle.states import a_bit_of_everything, picture
from tests.support import oracle
from tests.support.client import RpcError
from tests.support.sandbox import write
from tests.support.users import needs_root, without_privileges


@pytest.fixture
def tree(box, repo, client):
    """Registered, warm, and with another worktree in the trash."""
    client.call("register", path=repo)
    for name in ("removed", "t"):
        tree = Path(client.call("create", path=repo, branch=name, owner="me")["path"])
        a_bit_of_everything(box, tree)
    client.call("remove", path=repo, id="removed", force=True)
    client.warm(repo)
    client.warm(tree)
    return tree


def test_a_moved_repository_keeps_its_owners_and_its_trash(box, repo, client, tree):
    moved = repo.rename(box.root / "moved")
    with pytest.raises(RpcError, match="not a git repository"):
        client.precheck(repo)
    assert str(repo) in str(client.call("list")["recommendations"])
    assert "git worktree repair" in str(client.call("list", path=moved)["recommendations"])
    assert client.call("cleanup", path=moved, all=True)["removed"] == []

    box.git(moved, "worktree", "repair", ".claude/worktrees/t")
    assert client.listed(moved)["t"]["owner"] == "me"
    (restored,) = client.call("undo", path=moved)["restored"]
    assert restored["path"] == str(moved / ".claude/worktrees/removed")
    for each in (moved, moved / ".claude/worktrees/t", Path(restored["path"])):
        client.warm(each)
        write(each / "another")
        assert client.precheck(each) == oracle.precheck(box, each)
    assert not repo.exists()


def test_nothing_done_in_a_copy_reaches_the_original(box, repo, client, tree):
    copy, before = box.root / "copy", picture(box, tree)
    box.run("cp", "-a", repo, copy)
    client.warm(copy)
    write(copy / "new")
    assert [client.precheck(each)["dirtyCount"] for each in (repo, copy)] == [0, 1]

    # The copy's git still names the original's worktree as its own.
    box.ctl(copy, "remove", "--force", "--delete-branch", "t")
    box.ctl(copy, "cleanup", "--all")
    client.call("undo", path=copy, id="removed")
    client.call("trash.empty", path=copy)
    assert picture(box, tree) == before
    assert not (repo / ".claude/worktrees/removed").exists()
    assert client.call("undo", path=repo)["restored"][0]["id"] == "removed"


def test_a_recreated_repository_inherits_nothing(box, repo, client, tree):
    shutil.rmtree(repo)
    box.repo()
    box.git(repo, "worktree", "add", "-q", tree)
    assert (client.listed(repo)["t"]["owner"], client.warm(tree)["state"]) == (None, "CLEAN")
    assert client.call("trash.list", path=repo)["entries"] == []


def test_a_deleted_repository_gives_back_its_watches(box, repo, client, tree):
    shutil.rmtree(repo)
    assert client.call("daemon.settle")["watches"] == 0


def test_snapshots_of_a_newer_release_are_kept_and_stop_no_verdict(box, repo):
    agent = box.stand_in(repo)
    agent.ctl("claim")
    write(repo / "notes")
    box.connect().call("daemon.settle")
    index = box.state / "snapshots/index.db"
    with sqlite3.connect(index) as database:
        database.execute("PRAGMA user_version = 99")
    before = oracle.contents(index.parent)
    write(repo / "more")
    box.connect().call("daemon.settle")
    listed = box.ctl(repo, "rescue", "list")
    assert (listed.status, "newer worktreed" in listed.stderr) == (2, True), listed
    assert "newer worktreed" in box.ctl(repo, "doctor").stdout
    assert box.ctl(repo, "verdict").verdict == "coworker_detected"
    assert oracle.contents(index.parent) == before


def test_a_read_only_state_directory_costs_only_what_is_kept_there(box, repo):
    box.state.mkdir(0o500, parents=True)
    daemon = box.popen(*without_privileges("worktreed"))
    assert b"is listening" in daemon.stderr.readline()
    client = box.connect()
    assert client.warm(repo)["state"] == "CLEAN"
    client.call("create", path=repo, branch="t")
    client.call("remove", path=repo, id="t")
    assert client.call("undo", path=repo)["restored"]
    client.call("claim", path=repo)
    write(repo / "notes")
    assert client.call("verdict", path=repo)["verdict"] == "drift_detected"
    with pytest.raises(RpcError, match="Permission denied"):
        client.call("register", path=repo)
    assert "Permission denied" in str(client.call("rescue.list", path=repo)["warnings"])
    assert not list(box.state.iterdir())


@needs_root
def test_a_full_state_directory_loses_no_snapshot_and_recovers(box, repo):
    """A small file system, in a mount namespace of the test's own."""
    box.state.mkdir(parents=True)
    steps = f"""
        mount -t tmpfs -o size=600k none {box.state} && cd repo && worktreectl claim > /dev/null
        trap 'worktreectl daemon stop > /dev/null' EXIT
        echo first > a; worktreectl rescue list > /dev/null
        cat /dev/zero > {box.state}/filler
        echo second > b; worktreectl rescue list 2>&1 | grep -cE 'No space|disk is full'
        worktreectl precheck | grep -o '"dirtyCount":2'
        rm {box.state}/filler; worktreectl rescue list > /dev/null
        rm a b; worktreectl rescue restore . > /dev/null; cat a b
    """
    ran = box.run("unshare", "-m", "sh", "-c", steps)
    assert ran.stdout.split() == ["1", '"dirtyCount":2', "first", "second"], ran
