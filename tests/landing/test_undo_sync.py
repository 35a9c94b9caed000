"""`undo @N` takes back a sync, and the commits that a sync replaces outlast `git gc`."""

import pytest

from tests.landing.scene import land, status, subjects, task, tip
from tests.landing.test_undo_landing import branches, exists, refused, undo
from tests.lifecycle.states import collect_garbage
from tests.support.sandbox import write


def sync(box, repo, *words):
    ran = box.ctl(repo, "sync", "--json", *words)
    assert ran.status == 0, ran
    return ran.json["undo"]


def stack(box, repo):
    parent = task(box, repo, "parent")
    child = task(box, repo, "child", start="parent")
    box.commit(repo, "meanwhile")
    return parent, child


@pytest.mark.parametrize("how", [(), ("--merge",)])
def test_a_stack_goes_back_with_its_uncommitted_work_and_can_be_synced_again(box, repo, how):
    parent, child = stack(box, repo)
    write(child / "f", "uncommitted\n")
    before = branches(box, repo)
    name = sync(box, repo, "--all", *how)
    collect_garbage(box, repo)
    assert box.ctl(repo, "undo").code == "NOT_FOUND"
    done = undo(box, repo, name)
    assert ([each["id"] for each in done["moved"]], done["warnings"]) == (["child", "parent"], [])
    assert (branches(box, repo), status(box, parent), status(box, child)) == (before, "", " M f")
    assert "undone already" in box.ctl(repo, "undo", name).stderr
    sync(box, repo, "--all")
    assert subjects(box, repo, "main..child") == ["change child.txt", "change parent.txt"]


def test_a_branch_that_has_moved_is_skipped_until_that_is_undone_too(box, repo):
    _, child = stack(box, repo)
    old_parent, old_child = tip(box, repo, "parent"), tip(box, repo, "child")
    name = sync(box, repo, "--all")
    later = box.commit(child, "later")
    ran = box.ctl(repo, "undo", name)
    assert (ran.status, tip(box, repo, "parent"), tip(box, repo, "child")) == (1, old_parent, later)
    assert "child has moved since" in ran.stderr
    box.run("sh", "-c", ran.stderr.partition("run this in each: ")[2].split("\n")[0], cwd=child)
    assert subjects(box, repo, "parent..child") == ["change later", "change child.txt"]
    box.git(child, "reset", "-q", "--hard", f"{later}~")
    undo(box, repo, name)
    assert tip(box, repo, "child") == old_child


def test_a_landing_and_the_sync_before_it_go_back_in_turn(box, repo):
    tree = task(box, repo)
    box.git(tree, "switch", "-q", "--detach")
    head, main = tip(box, tree, "HEAD"), box.commit(repo, "meanwhile")
    synced, landed = sync(box, repo, "w"), land(box, repo, "w")["undo"]
    assert refused(box, repo, [], synced) == "UNDO_FAILED"
    undo(box, repo, landed)
    agent = box.stand_in(tree)
    assert refused(box, repo, [tree], synced) == "IN_USE"
    agent.kill()
    undo(box, repo, synced)
    assert (tip(box, tree, "HEAD"), tip(box, repo), status(box, tree)) == (head, main, "")


def test_many_changes_share_few_packs_and_lose_no_replaced_commit(box, repo, client):
    tree, replaced = task(box, repo), []
    foreign = write(repo / ".git/objects/pack/pack-theirs.keep", "someone else's\n")
    for number in range(26):
        replaced.append(tip(box, repo, "w"))
        box.git(repo, "commit", "-q", "--allow-empty", "-m", str(number))
        client.call("sync", path=repo, ids=["w"])
        if number == 10:
            # From here on, the kept packs have the only copy of the branch's file.
            collect_garbage(box, repo)
    assert len(list(repo.glob(".git/objects/pack/*.pack"))) <= 3
    box.git(repo, "fsck", "--no-dangling")
    box.git(tree, "reset", "-q", "--hard", "main")
    collect_garbage(box, repo)
    box.git(repo, "rev-list", "--objects", *replaced)
    assert box.git(repo, "for-each-ref", "--format=%(refname:short)").split() == ["main", "w"]

    box.git(repo, "config", "worktreed.trashDays", "0")
    box.commit(repo)
    assert sync(box, repo, "w") == "@27"
    collect_garbage(box, repo)
    assert not exists(box, repo, replaced[-1])
    assert list(repo.glob(".git/objects/pack/*.keep")) == [foreign]
