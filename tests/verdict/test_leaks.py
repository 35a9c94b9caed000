"""An untracked file that another worktree has too."""

import pytest

from tests.support.sandbox import write

pytestmark = pytest.mark.usefixtures("client")


def leaks(box, tree):
    ran = box.ctl(tree, "verdict")
    keys = (f"WORKTREE_LEAK_{key}" for key in ("PATH", "WORKTREE", "MATCH"))
    found = list(zip(*map(ran.values, keys), strict=True))
    assert ran.verdict == ("worktree_leak_suspected" if found else "clear")
    return found


@pytest.mark.parametrize("shown", ["normal", "no", "all"])
def test_a_file_written_to_both_is_named_once(box, repo, shown):
    box.git(repo, "config", "status.showUntrackedFiles", shown)
    trees = [box.worktree(repo, name) for name in "ab"]
    write(repo / "src/only-here")
    assert leaks(box, repo) == []
    for tree in (repo, *trees):
        write(tree / "src/new\n.py")
        write(tree / "app.db")
    assert leaks(box, repo) == [("src/new\\n.py", str(trees[0]), "working_tree")]
    (repo / "src/new\n.py").unlink()
    assert leaks(box, repo) == []


def test_the_other_copy_may_come_later_or_be_only_committed(box, repo):
    tree = box.worktree(repo)
    write(repo / "new")
    assert leaks(box, repo) == []
    box.commit(tree, "new")
    assert leaks(box, repo) == [("new", str(tree), "working_tree")]
    tree.rename(box.root / "tmp/away")
    assert leaks(box, repo) == [("new", str(tree), "head_commit")]


def test_a_file_from_before_the_worktree_is_no_leak_on_either_side(box, repo):
    write(repo / "settings.local")
    trees = [box.worktree(repo, name) for name in "ab"]
    for tree in trees:
        write(tree / "settings.local")
    assert [leaks(box, tree) for tree in (repo, *trees)] == [[], [], []]


def test_nor_is_it_once_it_has_been_edited(box, repo):
    if box.run("stat", "-c", "%W", write(repo / "settings.local")).stdout == "0\n":
        pytest.skip("this file system keeps no birth times")
    write(box.worktree(repo) / "settings.local")
    write(repo / "settings.local", "edited\n")
    assert leaks(box, repo) == []


def test_what_a_claim_found_there_is_accepted(box, repo):
    tree, me = box.worktree(repo), box.stand_in(repo)
    for name, verdict in (("PLAN.md", "clear"), ("later", "worktree_leak_suspected")):
        write(tree / name)
        write(repo / name)
        if name == "PLAN.md":
            me.ctl("claim")
        assert me.ctl("verdict").verdict == verdict
