"""`undo @N` takes back a landing, or says how to revert it, and overwrites nothing."""

import re
import signal

import pytest

from tests.landing.scene import (
    WAYS,
    everything,
    land,
    leave_uncommitted_work,
    push_from_elsewhere,
    status,
    task,
    tip,
)
from tests.lifecycle.states import collect_garbage
from tests.lifecycle.test_faults import at_each_step, every_fault, wait_for_orphaned_gits
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import script, write
from tests.support.sessions import Session


def undo(box, repo, *words):
    ran = box.ctl(repo, "undo", "--json", *words)
    assert ran.status == 0, ran
    return ran.json


def branches(box, repo):
    return box.git(repo, "for-each-ref", "refs/heads")


def exists(box, repo, commit):
    return box.run("git", "rev-list", "--objects", commit, cwd=repo, check=False).status == 0


def refused(box, repo, trees, name):
    before = everything(box, repo, *trees), branches(box, repo)
    preview, ran = box.ctl(repo, "undo", name, "--dry-run"), box.ctl(repo, "undo", name)
    assert (ran.status, ran.stdout, preview.stderr) == (1, "", ran.stderr), ran
    assert (everything(box, repo, *trees), branches(box, repo)) == before
    return ran.code


def test_undo_alone_names_a_landing_that_came_after_the_removal_that_it_restores(box, repo):
    task(box, repo, "a")
    other = box.worktree(repo, "other")
    box.ctl(repo, "remove", "other")
    name, landed = land(box, repo, "a")["undo"], tip(box, repo)
    (warning,) = undo(box, repo)["warnings"]
    assert warning.endswith(f"to take back `land` of a: worktreectl undo {name}")
    assert (other.exists(), tip(box, repo)) == (True, landed)

    box.ctl(repo, "remove", "other")
    assert undo(box, repo)["warnings"] == []


@pytest.mark.parametrize("way", WAYS)
def test_all_of_a_landing_goes_back_beside_uncommitted_work_and_after_gc(box, repo, way):
    a, b = task(box, repo, "a", one="1\n", two="2\n"), task(box, repo, "b")
    write(a / ".env", "SECRET=a\n")
    box.commit(repo, "meanwhile")
    leave_uncommitted_work(box, repo)
    before = branches(box, repo), status(box, repo)
    name, landed = land(box, repo, "a", "b", *WAYS[way])["undo"], tip(box, repo)
    other = box.worktree(repo, "other")
    plain = box.ctl(repo, "undo")
    assert plain.code == "NOT_FOUND"
    assert f"to take back `land` of a, b: worktreectl undo {name}" in plain.stderr
    box.ctl(repo, "remove", "other", "--delete-branch")
    collect_garbage(box, repo)

    untouched = everything(box, repo)
    preview = undo(box, repo, name, "--dry-run")
    assert (everything(box, repo), a.exists()) == (untouched, False)
    done = undo(box, repo, name)
    assert done == preview | {"dryRun": False}
    assert [(each["id"], each["branch"]) for each in done["moved"]] == [
        ("b", "main"),
        ("a", "main"),
    ]
    assert (branches(box, repo), status(box, repo)) == before
    assert (status(box, a), status(box, b), other.exists()) == ("!! .env", "", False)
    assert "undone already" in box.ctl(repo, "undo", name).stderr

    box.ctl(repo, "trash", "empty")
    collect_garbage(box, repo)
    assert exists(box, repo, landed)
    box.git(repo, "config", "worktreed.trashDays", "0")
    assert box.ctl(repo, "cleanup", "--all", "--json").json["removed"] == []
    collect_garbage(box, repo)
    assert not exists(box, repo, landed)
    box.git(repo, "fsck", "--no-dangling")


def add_empty_commit(box, repo, tree):
    box.git(tree, "commit", "-q", "--allow-empty", "-m", "nothing")
    box.commit(tree, "three")


def merge_main(box, repo, tree):
    box.git(tree, "merge", "-q", "--no-edit", "main")
    box.commit(tree, "three")


@pytest.mark.parametrize(
    ("way", "prepare"),
    [*((way, None) for way in WAYS), ("rebase", add_empty_commit), ("rebase", merge_main)],
)
def test_a_target_that_has_moved_on_gets_a_revert_line_that_works(box, repo, way, prepare):
    tree = task(box, repo, one="1\n", two="2\n")
    before = box.commit(repo, "meanwhile")
    if prepare:
        prepare(box, repo, tree)
    head = tip(box, repo, "w")
    name = land(box, repo, "w", *WAYS[way])["undo"]
    later = box.commit(repo, "later")
    ran = box.ctl(repo, "undo", name)
    assert (ran.status, tip(box, repo), tip(box, tree, "HEAD")) == (0, later, head), ran
    assert "main has moved on" in ran.stdout
    assert "first revert the revert" in ran.stdout
    box.run("sh", "-c", re.search("git revert .*", ran.stdout)[0], cwd=repo)
    assert (box.git(repo, "diff", "--name-only", before), status(box, repo)) == ("later", "")


@pytest.mark.parametrize("pushed", ["by land", "by hand", "in part", "only as its own branch"])
def test_a_target_that_was_pushed_is_left_alone(box, pushed):
    repo, origin = box.clone()
    before, theirs = tip(box, repo), push_from_elsewhere(box, origin)
    box.git(repo, "fetch", "-q")
    tree = task(box, repo, start="origin/main", one="1\n", two="2\n")
    box.git(tree, "push", "-q", "origin", "w")
    name = land(box, repo, "w", *["--push"] * (pushed == "by land"))["undo"]
    landed = tip(box, repo)
    if refspec := {"by hand": "main", "in part": "main~:refs/heads/main"}.get(pushed):
        box.git(repo, "push", "-q", "origin", refspec)
    done = undo(box, repo, name)
    assert tip(box, tree, "HEAD") == landed
    if pushed == "only as its own branch":
        assert (tip(box, repo), done["leftAlone"]) == (before, [])
        return
    (target,) = done["leftAlone"]
    assert (tip(box, repo), target["reason"]) == (landed, "main was pushed")
    box.run("sh", "-c", target["revert"], cwd=target["path"])
    assert box.git(repo, "diff", theirs) == ""


def test_each_refusal_changes_nothing_and_can_be_retried(box, repo):
    tree = task(box, repo)
    box.commit(repo, "meanwhile")
    before = branches(box, repo)
    name = land(box, repo, "w", "--keep")["undo"]
    for checkout, file, code in (
        (repo, "w.txt", "TARGET_DIRTY"),
        (tree, "meanwhile", "WORKTREE_DIRTY"),
    ):
        write(checkout / file, "mine\n")
        assert refused(box, repo, [tree], name) == code
        box.git(checkout, "checkout", "--", file)
    for checkout, code in (repo, "TARGET_DIRTY"), (tree, "UNSAVED_WORK"):
        box.git(checkout, "bisect", "start")
        assert refused(box, repo, [tree], name) == code
        box.git(checkout, "bisect", "reset")
    twice = box.root / "twice"
    box.git(repo, "worktree", "add", "-q", "--force", twice, "main")
    assert refused(box, repo, [tree], name) == "BRANCH_CONFLICT"
    box.git(repo, "worktree", "remove", twice)
    session = Session(box, tree)
    session.prompt()
    assert refused(box, repo, [tree], name) == "IN_USE"
    session.finish_turn()

    # This refusal shows only once the target has moved, so the target goes forward again.
    landed = branches(box, repo)
    lock = write(repo / ".git/worktrees/w/index.lock", "")
    assert box.ctl(repo, "undo", name).code == "LOCKED"
    assert (branches(box, repo), status(box, repo)) == (landed, "")
    lock.unlink()

    write(tree / "f", "mine\n")
    undo(box, repo, name)
    assert (branches(box, repo), status(box, tree)) == (before, " M f")


def test_an_older_landing_waits_for_a_newer_one_that_is_refused(box, repo):
    a, b = task(box, repo, "a"), task(box, repo, "b")
    before = branches(box, repo)
    name = land(box, repo, "a", "b")["undo"]
    b.mkdir()
    assert refused(box, repo, [], name) == "WORKTREE_EXISTS"
    assert not a.exists()
    b.rmdir()
    undo(box, repo, name)
    assert branches(box, repo) == before


def test_a_stack_that_landed_from_the_top_comes_back(box, repo):
    parent = task(box, repo, "parent")
    child = box.ctl(repo, "create", "child", "--base", "parent").stdout.strip()
    box.commit(box.root / child, "child.txt")
    box.commit(parent, "more")
    box.commit(repo, "meanwhile")
    before = branches(box, repo)
    name = land(box, repo, "child", "parent")["undo"]
    preview = undo(box, repo, name, "--dry-run")
    assert undo(box, repo, name) == preview | {"dryRun": False}
    assert (branches(box, repo), status(box, parent)) == (before, "")


@pytest.mark.parametrize("since", ["undo ID", "trash empty", "a commit", "a repository move"])
def test_the_target_goes_back_whatever_became_of_the_worktree(box, repo, since):
    tree = box.root / box.ctl(repo, "create", "w").stdout.strip()
    head, before = box.commit(tree), box.commit(repo, "meanwhile")
    stays = since in ("a commit", "a repository move")
    name, landed = land(box, repo, "w", *["--keep"] * stays)["undo"], tip(box, repo)
    if since == "undo ID":
        undo(box, repo, "w")
        assert tip(box, repo) == landed
    elif since == "trash empty":
        box.ctl(repo, "trash", "empty")
    elif since == "a commit":
        head = box.commit(tree)
    else:
        repo = repo.rename(box.root / "moved")
        box.git(repo, "worktree", "repair", repo / ".claude/worktrees/w")
    box.git(repo, "branch", "built-on-it")
    collect_garbage(box, repo)
    warnings = "\n".join(undo(box, repo, name)["warnings"])
    assert (tip(box, repo), tip(box, repo, "w")) == (before, head)
    assert "still in built-on-it" in warnings
    assert ("only its branch w comes back" in warnings) == (since == "trash empty")
    assert ("w has moved on" in warnings) == (since == "a commit")


def test_a_worktree_comes_back_after_its_landing_was_reset_away_and_purged(box, repo):
    tree, before = task(box, repo), branches(box, repo)
    name = land(box, repo, "w")["undo"]
    box.git(repo, "reset", "-q", "--hard", "HEAD~")
    collect_garbage(box, repo)
    assert undo(box, repo, name)["leftAlone"] == []
    assert (branches(box, repo), status(box, tree)) == (before, "")


def test_a_landing_that_never_happened_takes_back_nothing(box, repo):
    tree, before = task(box, repo), tip(box, repo)
    killer = repo / ".git/hooks/reference-transaction"
    script(killer, f'[ "$1" = prepared ] || exit 0; kill -9 $(cat {box.root}/pid); exit 1')
    for _ in range(2):
        words = f"echo $$ > {box.root}/pid; exec worktreectl --no-daemon land w"
        assert box.run("sh", "-c", words, cwd=repo, check=False).status == -signal.SIGKILL
        wait_for_orphaned_gits(box)
    killer.unlink()
    assert undo(box, repo, "@2")["moved"] == []
    assert (tip(box, repo), status(box, repo), tree.exists()) == (before, "", True)
    assert land(box, repo, "w")["undo"] == "@3"
    assert refused(box, repo, [], "@1") == "UNDO_FAILED"


@every_fault("kill")
@pytest.mark.parametrize("keep", [(), pytest.param(("--keep",), marks=pytest.mark.soak)])
@pytest.mark.needs_posix_disk
def test_an_undo_that_is_interrupted_at_any_step_can_be_repeated(box, repo, client, fault, keep):
    tree = box.root / client.call("create", path=repo, branch="w")["path"]
    box.commit(tree, "w.txt")
    box.commit(repo, "meanwhile")
    write(repo / "f", "uncommitted\n")
    before = branches(box, repo), status(box, repo)
    name, landed = land(box, repo, "w", *keep)["undo"], tip(box, repo)
    for _ in at_each_step(box, client, repo, fault, "undo", name, before_recovery=lambda: None):
        again = box.ctl(repo, "undo", name)
        assert again.status == 0 or "undone already" in again.stderr, again
        assert (branches(box, repo), status(box, repo), status(box, tree)) == (*before, "")
        collect_garbage(box, repo)
        assert exists(box, repo, landed)


@needs_lfs
def test_the_lfs_content_of_replaced_commits_survives_a_prune(box):
    repo, _ = box.clone()
    track_with_lfs(box, repo)
    tree = box.worktree(repo)
    older = box.commit(tree, "big.bin", "older\n")
    box.commit(tree, "big.bin", "newer\n")
    name = land(box, repo, "w", "--squash", "--keep")["undo"]
    collect_garbage(box, repo)
    stored = len(list(repo.glob(".git/lfs/objects/*/*/*")))
    box.git(repo, "lfs", "prune")
    assert len(list(repo.glob(".git/lfs/objects/*/*/*"))) < stored
    undo(box, repo, name)
    assert box.git(tree, "cat-file", "--filters", f"{older}:big.bin") == "older"
    assert (repo / "big.bin").read_text() == "first version\n"
