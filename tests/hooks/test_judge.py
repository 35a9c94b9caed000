"""Whose work a stash entry or a nested repository holds, and what a subagent may do to it."""

import pytest

from tests.support.sandbox import days_ago, write
from tests.support.sessions import Session


def stash_unnamed(box, tree):
    """Stash an edit, long ago, under a message that names no branch."""
    write(tree / "f", "stashed\n")
    entry = box.git(tree, "stash", "create")
    box.git(tree, "stash", "store", "-m", "later", entry, env=days_ago(1))
    box.git(tree, "reset", "--hard")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("status", "status"),
        ("switch --detach", "status"),
        ("switch --detach", "switch w"),
        ("status", "switch -c next"),
        ("status", "branch -m renamed"),
    ],
)
def test_a_stash_entry_is_traced_to_its_worktree_without_its_message(box, repo, before, after):
    tree = box.worktree(repo)
    box.git(tree, *before.split())
    stash_unnamed(box, tree)
    box.git(tree, *after.split())
    outsider, insider = Session(box, repo), Session(box, tree)
    assert (outsider.asks("git stash pop"), insider.asks("git stash drop")) == ("deny", "none")


def test_an_entry_from_a_branch_that_was_left_is_not_taken_for_a_neighbours(box, repo):
    box.worktree(repo)
    stash_unnamed(box, repo)
    box.git(repo, "switch", "-c", "next")
    box.commit(repo)
    assert Session(box, repo).asks("git stash pop") == "none"


def test_in_a_shared_checkout_only_the_session_that_stashed_may_pop(box, repo):
    me, other = Session(box, repo), Session(box, repo)
    me.write(repo / "f")
    me.run("git stash")
    assert (me.asks("git stash pop"), other.asks("git stash pop")) == ("none", "deny")


def test_a_session_may_carry_its_stash_entry_to_its_new_worktree(box, repo):
    me, _ = Session(box, repo), Session(box, repo)
    me.write(repo / "f")
    me.run("git stash && git worktree add ../mine")
    assert me.asks("git stash pop", box.root / "mine") == "none"


def test_a_persons_stash_entry_may_be_popped_in_place_but_not_dropped(box, repo):
    stash_unnamed(box, tree := box.worktree(repo))
    me = Session(box, repo)
    assert [me.asks(f"git -C {tree} stash {each}") for each in ("drop", "pop")] == ["deny", "none"]


def test_a_session_is_alone_in_its_repository_inside_someone_elses(box, repo):
    inner = box.repo("repo/projects/app")
    write(inner / "f", "edited\n")
    Session(box, repo)
    assert Session(box, inner).asks("git reset --hard && git switch -c x") == "none"


def test_build_output_may_be_deleted_although_it_holds_a_clean_clone(box, repo):
    clone = box.repo("repo/vendor/dependency")
    me, _ = Session(box, repo), Session(box, repo)
    assert me.asks("rm -rf vendor") == "none"
    write(clone / "f", "patched\n")
    assert me.asks("rm -rf vendor") == "deny"


def test_git_clean_reaches_a_coworkers_new_folder_only_when_git_would_enter_it(box, repo):
    me, _ = Session(box, repo), Session(box, repo)
    write(repo / "folder/new", "theirs\n")
    for arguments in ("-f", "-fd", "-f ."):
        is_reached = box.git(repo, "clean", "--dry-run", *arguments.split())
        assert me.asks(f"git clean {arguments}") == ("deny" if is_reached else "none"), arguments


def test_deleting_a_repository_harms_the_sessions_in_its_worktrees(box, repo):
    me = Session(box, repo)
    assert me.asks("rm -rf .git") == "none"
    Session(box, box.worktree(repo))
    assert me.asks("rm -rf .git") == "deny"


def test_a_subagent_may_rewrite_its_parents_file_but_not_discard_it(box, repo):
    parent = Session(box, repo)
    parent.write(repo / "f")
    subagent = parent.subagent()
    subagent.write(repo / "new")
    commands = ("rm new", "echo x > f", "rm f", "git checkout f", "git stash")
    assert list(map(subagent.asks, commands)) == ["none", "warn", "deny", "deny", "deny"]
    assert list(map(parent.asks, ("git checkout f", "rm new"))) == ["none", "warn"]
