"""Each removal has a name of its own, by which `undo` takes back exactly that one."""

import json
import os

from tests.lifecycle.states import collect_garbage, picture
from tests.lifecycle.test_undo import succeed, trash
from tests.support.sandbox import days_ago, write


def remove(box, repo, *names):
    return succeed(box, repo, "remove", "--json", *names).json["undo"]


def test_a_name_takes_back_its_own_removal_once_and_is_never_used_again(box, repo):
    a, b, c, d = (box.worktree(repo, name) for name in "abcd")
    assert (remove(box, repo, "a", "b"), remove(box, repo, "c")) == ("@1", "@2")
    assert [entry["change"] for entry in trash(box, repo)] == ["@2", "@1", "@1"]
    preview = succeed(box, repo, "undo", "@1", "--dry-run").stdout
    assert (f"Worktree 'a' would be restored to {a}" in preview, a.exists()) == (True, False)
    succeed(box, repo, "undo", "@1")
    assert [tree.exists() for tree in (a, b, c)] == [True, True, False]
    succeed(box, repo, "undo", "c")
    for name in ("@1", "@2"):
        again = box.ctl(repo, "undo", name)
        assert (again.status, f"{name} was undone already" in again.stderr) == (1, True)

    assert remove(box, repo, "a") == "@3"
    succeed(box, repo, "trash", "empty")
    assert remove(box, repo, "b") == "@4"
    assert "a is no longer in the trash" in box.ctl(repo, "undo", "@3").stderr
    assert "no change is called @5" in box.ctl(repo, "undo", "@5").stderr
    rows = [line.split() for line in succeed(box, repo, "undo", "--list").stdout.splitlines()]
    assert [(row[0], row[1], row[4]) for row in rows[1:]] == [
        ("@4", "remove", "no"),
        ("@3", "remove", "no"),
        ("@2", "remove", "yes"),
        ("@1", "remove", "yes"),
    ]

    box.git(repo, "config", "worktreed.trashDays", "0")
    assert succeed(box, repo, "cleanup", "--json").json["undo"] is None
    assert succeed(box, repo, "undo", "--list", "--json").json["changes"] == []
    write(d / "dirty")
    assert box.ctl(repo, "remove", "d").code == "WORKTREE_DIRTY"
    assert remove(box, repo, "c") == "@5"
    assert "older than worktreed.trashDays" in box.ctl(repo, "undo", "@4").stderr
    assert (b.exists(), c.exists()) == (False, False)


def test_the_hint_of_a_cleanup_has_its_name(box, repo):
    stale = box.worktree(repo, "stale", env=days_ago(10))
    box.commit(stale, env=days_ago(10))
    assert succeed(box, repo, "cleanup", "--all").stderr.endswith("worktreectl undo @1\n")
    succeed(box, repo, "undo", "@1")
    assert stale.exists()


def test_a_trashed_worktree_with_the_name_of_a_change_wins(box, repo):
    first, namesake = box.worktree(repo, "first"), box.worktree(repo, "@1", "b")
    by_branch = box.worktree(repo, "by-branch", "@9")
    assert remove(box, repo, "first") == "@1"
    remove(box, repo, "@1", "by-branch")
    succeed(box, repo, "undo", "@1")
    assert (namesake.exists(), first.exists()) == (True, False)
    succeed(box, repo, "undo", "@9")
    assert by_branch.exists()


def test_a_removal_needs_no_log_and_leaves_one_that_it_cannot_read(box, repo):
    a, b = box.worktree(repo, "a"), box.worktree(repo, "b")
    remove(box, repo, "a")
    log = repo / ".git/worktreed/changes.json"
    for content in ("{", json.dumps({"format": 2})):
        log.write_text(content)
        ran = succeed(box, repo, "remove", "b")
        assert "has no name" in ran.stderr
        assert ran.stderr.endswith("worktreectl undo b\n")
        succeed(box, repo, "undo")
        assert (b.exists(), log.read_text()) == (True, content)
    log.unlink()
    assert remove(box, repo, "b") == "@2"
    log.write_text("{")
    succeed(box, repo, "undo", "@1")
    assert a.exists()


def commit_noise(box, repo, name):
    (repo / name).write_bytes(os.urandom(1_000_000))
    box.git(repo, "add", name)
    box.git(repo, "commit", "-qm", name)


def packed_megabytes(repo):
    return round(sum(each.stat().st_size for each in repo.glob(".git/**/*.pack")) / 1e6)


def test_unpushed_history_of_the_base_is_saved_once_for_all_removals(box):
    repo, _ = box.clone()
    commit_noise(box, repo, "one")
    box.worktree(repo, "pushed", start="origin/main")
    remove(box, repo, "pushed")
    assert packed_megabytes(repo) == 0
    for name in "ab":
        box.worktree(repo, name)
        remove(box, repo, name)
    assert packed_megabytes(repo) == 1
    commit_noise(box, repo, "two")
    box.commit(last := box.worktree(repo, "c"))
    before = picture(box, last)
    remove(box, repo, "c", "--force", "--delete-branch")
    assert packed_megabytes(repo) == 2
    assert not any(each.stat().st_size > 10_000 for each in repo.glob(".git/*/trash/*/*.pack"))

    # The last entry needs what was first saved for the others, and outlives them.
    for name in ("pushed", "a", "b"):
        succeed(box, repo, "trash", "empty", name)
        box.git(repo, "branch", "-D", name)
    box.git(repo, "reset", "-q", "--hard", "origin/main")
    collect_garbage(box, repo)
    succeed(box, repo, "undo")
    assert picture(box, last) == before

    # Releasing a pack loses nothing, although gc has made it the only copy of a branch's commits.
    succeed(box, repo, "trash", "empty")
    assert not list(repo.glob(".git/objects/pack/*.keep"))
    box.git(repo, "fsck", "--no-dangling")
    box.git(repo, "worktree", "remove", last)
    box.git(repo, "branch", "-D", "c")
    collect_garbage(box, repo)
    assert packed_megabytes(repo) == 0
