"""The fields that say who needs the person: attention, landing, current and lastActivity."""

import os
import time

import pytest

from tests.support.landing_queue import InQueue
from tests.support.sandbox import days_ago, write
from tests.support.sessions import Session

DAY_S = 86400


@pytest.fixture
def rows(box, repo, client):
    """The rows of `status`, which must be the same as those of `list`, and without the daemon."""

    def read(path=repo):
        answers = [
            client.call("status", path=path),
            client.call("list", path=path),
            box.ctl(path, "list", "--json", "--no-daemon").json,
        ]
        first, *others = (
            {row["id"]: {**row, "ageSeconds": None} for row in answer["worktrees"]}
            for answer in answers
        )
        assert others == [first, first]
        return first

    return read


def summary(row):
    return row["attention"], row["landing"]


def test_a_worktree_is_ready_only_while_it_is_clean_ahead_and_left_alone(box, repo, rows):
    tree = box.worktree(repo)
    assert summary(rows()["w"]) == ([], None)
    box.commit(tree)
    assert summary(rows()["w"]) == ([], "ready")

    session = Session(box, tree)
    assert summary(rows()["w"]) == ([], "ready")
    session.prompt("Go on")
    assert summary(rows()["w"]) == ([], None)
    session.ask_permission("Bash")
    assert summary(rows()["w"]) == (["waiting"], None)
    session.finish_turn()
    assert summary(rows()["w"]) == (["done"], "ready")

    box.git(repo, "config", "status.showUntrackedFiles", "no")
    write(tree / "new")
    assert summary(rows()["w"]) == (["done"], None)


def test_work_that_has_landed_is_merged_and_not_ready(box, repo, rows):
    box.commit(box.worktree(repo))
    box.git(repo, "merge", "-q", "--squash", "w")
    box.git(repo, "commit", "-qm", "squashed")
    assert summary(rows()["w"]) == (["merged"], None)


def test_a_base_branch_is_never_ready(box, repo, rows):
    box.git(repo, "remote", "add", "origin", repo)
    box.git(repo, "fetch", "-q", "origin")
    box.git(repo, "branch", "-u", "origin/main")
    box.commit(repo)
    box.commit(box.worktree(repo, "develop"), "other")
    assert [row["landing"] for row in rows().values()] == [None, None]


def test_reasons_come_most_urgent_first(box, repo, rows):
    one, other = box.worktree(repo, "one"), box.worktree(repo, "other")
    box.commit(one, "f", "the first\n")
    box.commit(one, "shared", "one\n")
    write(other / "shared", "other\n")
    box.commit(repo, "f", "main\n")
    box.git(one, "bisect", "start")
    sessions = [Session(box, one) for _ in range(3)]
    for session in sessions:
        session.prompt("Go on")
    sessions[0].finish_turn()
    sessions[1].fail_turn()
    sessions[2].ask_permission("Bash")

    found = rows()
    assert summary(found["one"]) == (
        [
            *("waiting", "failed", "paused_operation", "base_conflict", "conflict"),
            *("shared_checkout", "done"),
        ],
        None,
    )
    assert (found["one"]["conflictsWith"], found["other"]["conflictsWith"]) == (["other"], ["one"])
    assert (found["other"]["attention"], found["repo"]["attention"]) == (["conflict"], [])


def test_worktrees_with_one_id_are_told_apart_in_conflicts(box, repo, rows):
    twins = [box.worktree(repo, f"{folder}/twin", folder) for folder in "ab"]
    write(twins[0] / "f", "twin\n")
    write(box.worktree(repo) / "f", "w\n")
    found = box.ctl(repo, "list", "--json").json["worktrees"]
    assert {row["path"]: row["conflictsWith"] for row in found if row["attention"]} == {
        str(twins[0]): ["w"],
        str(box.root / "w"): [str(twins[0])],
    }


def test_lost_work_needs_the_person_until_it_is_restored(box, repo, client, rows):
    Session(box, tree := box.worktree(repo))
    write(tree / "f", "work\n")
    client.call("daemon.settle")
    box.git(tree, "reset", "-q", "--hard")
    client.call("daemon.settle")
    assert rows()["w"]["attention"] == ["lost_work"]
    assert box.ctl(tree, "rescue", "restore", "--lost").status == 0
    client.call("daemon.settle")
    assert rows()["w"]["attention"] == []


def test_a_failed_setup_needs_the_person(box, repo, rows):
    box.git(repo, "config", "worktreed.postSetup", "exit 1")
    assert box.ctl(repo, "create", "w", "--setup").code == "SETUP_FAILED"
    assert rows()["w"]["attention"] == ["setup_failed"]


def test_the_current_worktree_is_the_innermost_that_holds_the_path(box, repo, client, rows):
    nested = box.worktree(repo, "repo/nested")
    (nested / "deep").mkdir()
    (link := box.root / "link").symlink_to(nested / "deep")

    def current(found):
        return [row["id"] for row in found if row["current"]]

    for path, expected in ((repo, "repo"), (nested / "deep", "nested"), (link, "nested")):
        assert current(rows(path).values()) == [expected]
        assert current(client.call("subscribe", path=path)["worktrees"]) == [expected]
    assert current(client.call("status")["worktrees"]) == []


@pytest.mark.parametrize("activity", ["edit", "new file", "deletion", "agent"])
def test_any_activity_ends_the_advice_that_a_worktree_is_stale(box, repo, client, rows, activity):
    tree = box.worktree(repo, env=days_ago(9))
    box.commit(tree, env=days_ago(8))
    committed = int(box.git(tree, "log", "-1", "--format=%ct"))
    os.utime(write(tree / "old"), (committed + DAY_S,) * 2)
    row = rows()["w"]
    assert (row["attention"], row["lastActivity"]) == (["stale"], committed + DAY_S)
    assert "is stale" in str(client.call("list", path=repo)["recommendations"])

    began = int(time.time()) - 1
    {
        "edit": lambda: write(tree / "g", "edited\n"),
        "new file": lambda: write(tree / "folder/new"),
        "deletion": (tree / "g").unlink,
        "agent": lambda: Session(box, tree),
    }[activity]()
    row = rows()["w"]
    assert (row["attention"], row["stale"], row["status"]) == ([], True, "STALE")
    assert began <= row["lastActivity"] <= time.time()
    assert "is stale" not in str(client.call("list", path=repo)["recommendations"])


def test_a_new_worktree_on_an_old_branch_is_not_called_stale(box, repo, rows):
    box.commit(tree := box.worktree(repo, env=days_ago(30)), env=days_ago(30))
    box.git(repo, "worktree", "remove", tree)
    box.git(repo, "worktree", "add", "-q", tree, "w")
    assert summary(rows()["w"]) == ([], "ready")


def test_a_file_dated_in_the_future_hides_no_other_edit(box, repo, rows):
    tree = box.worktree(repo, env=days_ago(9))
    os.utime(write(tree / "future"), (time.time() + 400 * DAY_S,) * 2)
    assert rows()["w"]["attention"] == ["stale"]
    edited = int(write(tree / "present").stat().st_mtime)
    assert rows()["w"]["lastActivity"] == edited


def test_a_worktree_in_the_queue_is_queued_or_checking_until_its_landing_ends(
    box, repo, client, rows
):
    trees = [box.worktree(repo, id) for id in "ab"]
    for tree in trees:
        box.commit(tree, tree.name)
    subscriber = box.connect()
    seen = subscriber.call("subscribe", path=repo)

    def require_shown(*wanted):
        nonlocal seen
        assert tuple(rows()[id]["landing"] for id in "ab") == wanted
        while tuple(each["landing"] for each in seen["worktrees"][1:]) != wanted:
            seen = subscriber.receive()["params"]
        for tree, landing in zip(trees, wanted, strict=True):
            mark = "" if landing == "ready" else f" ({landing})"
            line = client.call("statusline", path=tree, wait=60)["line"]
            assert line == f"{tree.name}{mark} +1"

    require_shown("ready", "ready")
    a, b = InQueue(box, repo, "a").until("turn"), InQueue(box, repo, "b")
    require_shown("queued", "queued")
    a.tell("check")
    require_shown("checking", "queued")
    table = box.ctl(repo, "status").stdout.splitlines()
    assert [line.split("  ")[-1].strip() for line in table[1:3]] == [
        "being checked",
        "queued to land",
    ]
    a.kill()
    b.until("turn").tell("check")
    require_shown("ready", "checking")
    # Nobody is left to delete this ticket.
    b.kill()
    require_shown("ready", "ready")
