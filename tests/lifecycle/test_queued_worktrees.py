"""`remove` and `cleanup` leave alone what a landing in the queue still needs."""

from tests.support.landing_queue import InQueue
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import days_ago


def test_a_worktree_in_the_queue_is_kept_until_its_landing_ends(box, repo):
    stale = box.worktree(repo, "stale", env=days_ago(13))
    box.commit(stale, env=days_ago(12))
    other = box.worktree(repo, "other")
    first = InQueue(box, repo, "stale").until("turn")
    InQueue(box, repo, "other")
    first.tell("check")

    for dry_run in (["--dry-run"], []):
        (kept,) = box.ctl(repo, "cleanup", "--all", "--json", *dry_run).json["kept"]
        assert (kept["code"], kept["message"]) == (
            "IN_USE",
            "kept stale: it is being checked to land",
        )
    assert "IN_USE: kept other: it is queued to land" in box.ctl(repo, "remove", "other").stderr
    assert (stale.exists(), other.exists()) == (True, True)

    first.kill()
    box.ctl(repo, "cleanup", "--all")
    box.ctl(repo, "remove", "other", "--force")
    assert (stale.exists(), other.exists()) == (False, False)


def test_the_target_of_a_queued_landing_is_not_deleted(box, repo):
    parent = box.worktree(repo, "parent")
    box.commit(parent)
    # The tag has the parent's work, so nothing but the queue speaks for keeping its branch.
    box.git(parent, "tag", "saved")
    box.commit(box.worktree(repo, "child", start="parent"), "child")
    for id in ("guest", "unrelated"):
        box.commit(box.worktree(repo, id), id)
    for id, into in (("unrelated", ""), ("child", ""), ("guest", "parent")):
        InQueue(box, repo, id, into)

    refused = box.ctl(repo, "remove", "parent", "--delete-branch")
    assert refused.code == "IN_USE"
    assert "parent is the target of a queued landing (guest, child)" in refused.stderr
    assert box.ctl(repo, "remove", "parent").status == 0
    assert box.git(repo, "rev-parse", "parent") == box.git(repo, "rev-parse", "saved")


def test_a_worktree_that_is_removed_by_force_during_its_check_does_not_land(box, repo, client):
    box.commit(box.worktree(repo))
    main, gate = box.git(repo, "rev-parse", "main"), box.gate()
    box.git(repo, "config", "worktreed.check", gate.shell)
    landing = box.popen("worktreectl", "land", "w", cwd=repo)
    gate.wait()
    assert client.listed(repo)["w"]["landing"] == "checking"
    client.call("remove", path=repo, id="w", force=True)
    gate.open()
    assert landing.wait(DEADLINE_S) == 1
    assert box.git(repo, "rev-parse", "main") == main
