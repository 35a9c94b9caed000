"""MERGED means what users mean by it, and is never said of work that the base lacks."""

import pytest

from tests.support import oracle
from tests.support.sandbox import days_ago, script, spy_on_git, write
from tests.support.users import needs_ref_files

LINES = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def status(client):
    def of(tree):
        cached = client.listed(tree)[tree.name]
        fresh = client.call("list", path=tree, fresh=True)["worktrees"]
        assert [e["status"] for e in fresh if e["id"] == tree.name] == [cached["status"]]
        return cached["status"]

    return of


@pytest.fixture
def tree(box, repo):
    """With two commits of its own."""
    tree = box.worktree(repo, branch="t")
    box.commit(tree, "f")
    box.commit(tree, "g")
    return tree


def squash(box, repo, branch="t"):
    box.git(repo, "merge", "-q", "--squash", branch)
    box.git(repo, "commit", "-qm", "squashed")


def rebase_merge(box, repo):
    box.commit(repo, "elsewhere", "unrelated\n")
    box.git(repo, "cherry-pick", "main..t")


MERGES = {
    "fast-forward": lambda box, repo: box.git(repo, "merge", "-q", "--ff-only", "t"),
    "merge commit": lambda box, repo: box.git(repo, "merge", "-q", "--no-ff", "-m", "m", "t"),
    "squash": squash,
    "rebase": rebase_merge,
}


@pytest.mark.parametrize("how", MERGES)
def test_each_kind_of_merge_is_seen_and_outlasts_edits_of_the_same_lines(
    box, repo, tree, status, how
):
    assert status(tree) == "ACTIVE"
    MERGES[how](box, repo)
    assert status(tree) == "MERGED"
    box.commit(repo, "f", "rewritten\n")
    box.commit(repo, "f", "rewritten again\n")
    assert status(tree) == "MERGED"


@pytest.mark.parametrize("how", MERGES)
def test_a_commit_after_the_merge_is_unmerged(box, repo, tree, status, how):
    MERGES[how](box, repo)
    box.commit(tree, "g")
    assert status(tree) == "ACTIVE"


def test_a_squash_is_seen_when_the_base_had_edited_the_same_file_first(box, repo, status):
    box.commit(repo, "f", LINES)
    tree = box.worktree(repo, branch="t")
    box.commit(tree, "f", LINES.replace("line 18", "ours"))
    box.commit(repo, "f", LINES.replace("line 1\n", "theirs\n"))
    assert status(tree) == "ACTIVE"
    squash(box, repo)
    box.commit(repo, "f", (repo / "f").read_text().replace("line 9", "later"))
    assert status(tree) == "MERGED"


@pytest.mark.parametrize("then_edited", [False, True])
def test_a_reverted_squash_is_not_merged(box, repo, tree, status, then_edited):
    squash(box, repo)
    box.git(repo, "revert", "--no-edit", "HEAD")
    if then_edited:
        box.commit(repo, "f", "rewritten\n")
    assert status(tree) == "ACTIVE"


@pytest.mark.parametrize("by_hand", [False, True])
def test_nor_is_one_reverted_after_its_neighbouring_lines_changed(box, repo, status, by_hand):
    tree = box.worktree(repo, branch="t")
    box.commit(tree, "f", "one\nfeature\n")
    squash(box, repo)
    squashed = box.git(repo, "rev-parse", "HEAD")
    box.commit(repo, "f", "one\nfeature\nother\n")
    assert status(tree) == "MERGED"
    if by_hand:
        box.commit(repo, "f", "one\nother\n")
    else:
        box.commit(repo, "f", "one\nresolved\n", message=f"This reverts commit {squashed}.")
    assert status(tree) == "ACTIVE"


@pytest.mark.parametrize("how", ["squash", "rebase"])
@pytest.mark.parametrize("added_in", ["f", "debug"])
@pytest.mark.parametrize("taken_back", ["before", "after"])
def test_taking_part_of_it_back_is_work_too(box, repo, status, how, added_in, taken_back):
    box.commit(repo, "f", LINES)
    tree = box.worktree(repo, branch="t")
    box.commit(tree, "f", "feature\n" + LINES)
    box.commit(tree, added_in)
    steps = [lambda: box.git(tree, "revert", "--no-edit", "HEAD"), lambda: MERGES[how](box, repo)]
    for step in steps if taken_back == "before" else reversed(steps):
        step()
    expected = "MERGED" if taken_back == "before" else "ACTIVE"
    assert status(tree) == expected
    box.commit(repo, "f", (repo / "f").read_text().replace("feature", "edited"))
    assert status(tree) == expected


def test_a_squash_of_a_branch_that_had_merged_the_base(box, repo, tree, status):
    box.commit(repo, "elsewhere")
    box.git(tree, "merge", "-q", "--no-edit", "main")
    box.commit(tree, "g")
    box.commit(tree, "g", "reworked\n")
    box.commit(repo, "elsewhere")
    squash(box, repo)
    assert status(tree) == "MERGED"


def test_detached_work_that_was_given_a_branch(box, repo, status):
    box.git(repo, "worktree", "add", "-q", "--detach", tree := box.root / "w")
    box.commit(tree)
    box.git(tree, "switch", "-qc", "t")
    squash(box, repo)
    assert status(tree) == "MERGED"


def test_trying_a_branch_out_in_the_main_checkout_merges_nothing(box, repo, tree, status):
    box.git(repo, "branch", "-m", "stable")
    box.git(repo, "switch", "-qc", "try", "t")
    assert status(tree) == "ACTIVE"
    box.git(repo, "switch", "-q", "stable")
    squash(box, repo)
    assert status(tree) == "MERGED"


def test_a_partial_clone_sees_a_squash_once_it_has_the_files(box, repo, status):
    box.commit(repo, "f", LINES)
    box.git(repo, "config", "uploadpack.allowFilter", "true")
    box.git(box.root, "clone", "-q", "--filter=blob:none", f"file://{repo}", "partial")
    tree = box.worktree(clone := box.root / "partial", branch="t")
    box.commit(tree, "f", "ours\n" + LINES)
    box.commit(repo, "f", "ours\n" + LINES + "theirs\n")
    box.git(clone, "fetch", "-q")
    status(tree)
    box.git(clone, "pull", "-q")
    assert status(tree) == "MERGED"


def test_some_of_its_commits_are_not_all(box, repo, tree, status):
    box.git(repo, "cherry-pick", "t~1")
    assert status(tree) == "ACTIVE"


def test_the_same_line_indented_differently_is_not_merged(box, repo, status):
    tree = box.worktree(repo)
    box.commit(tree, "f", "one\n  two\n")
    box.commit(repo, "f", "one\n\ttwo\n")
    assert box.git(repo, "cherry", "main", "w").startswith("-")
    assert status(tree) == "ACTIVE"


def test_a_change_of_mode_alone_is_work(box, repo, tree, status):
    squash(box, repo)
    (tree / "g").chmod(0o755)
    box.git(tree, "commit", "-qam", "executable")
    assert status(tree) == "ACTIVE"


def test_commits_that_cancel_out_are_not_merged(box, repo, status):
    tree = box.worktree(repo)
    box.commit(tree)
    box.git(tree, "revert", "--no-edit", "HEAD")
    box.commit(repo, "elsewhere")
    assert status(tree) == "ACTIVE"


@pytest.mark.parametrize("driver", ["keep-ours", "union"])
def test_a_merge_driver_cannot_make_work_look_merged(box, repo, status, driver):
    box.git(repo, "config", "merge.keep-ours.driver", "true")
    write(repo / ".git/info/attributes", f"f merge={driver}\n")
    tree = box.worktree(repo)
    box.commit(tree, "f", "ours\n")
    box.commit(repo, "f", "theirs\n")
    assert status(tree) == "ACTIVE"


def test_a_new_worktree_on_an_old_base_is_neither_merged_nor_stale(box, repo, client):
    box.commit(repo, env=days_ago(900))
    by_git = box.worktree(repo)
    ours = client.call("create", path=repo, branch="ours")["id"]
    box.commit(repo)
    for entry in map(client.listed(repo).get, (by_git.name, ours)):
        assert (entry["status"], entry["stale"]) == ("ACTIVE", False)
        assert entry["ageSeconds"] < 3600


@pytest.mark.parametrize("update", [("merge", "main"), ("rebase", "main"), ("reset", "main")])
def test_catching_up_with_the_base_is_no_work_of_its_own(box, repo, status, update):
    tree = box.worktree(repo)
    box.commit(repo)
    box.git(tree, *update)
    assert status(tree) == "ACTIVE"


def test_a_worktree_stacked_on_a_merged_branch_is_new(box, repo, tree, status):
    stacked = box.worktree(repo, "stacked", start="t")
    MERGES["merge commit"](box, repo)
    assert (status(tree), status(stacked)) == ("MERGED", "ACTIVE")


def test_a_new_branch_in_a_merged_worktree_is_new(box, repo, tree, status):
    MERGES["merge commit"](box, repo)
    box.git(tree, "switch", "-qc", "next-task", "main")
    assert status(tree) == "ACTIVE"


def test_a_merged_branch_that_is_started_again_is_new(box, repo, tree, status, client):
    MERGES["merge commit"](box, repo)
    box.git(repo, "worktree", "remove", tree)
    again = client.call("create", path=repo, branch="t")
    assert client.listed(repo)[again["id"]]["status"] == "ACTIVE"
    box.git(repo, "worktree", "remove", again["path"])
    box.git(repo, "worktree", "add", "-q", "-B", "t", tree, "main")
    assert status(tree) == "ACTIVE"


def test_commits_dropped_by_a_reset_are_not_merged(box, repo, tree, status):
    box.git(tree, "reset", "-q", "--hard", "main")
    assert status(tree) == "ACTIVE"


def test_a_branch_made_elsewhere_is_merged_once_the_base_has_it(box, client):
    clone, origin = box.clone()
    seed = box.root / "clone-seed"
    box.git(seed, "switch", "-qc", "theirs")
    box.commit(seed)
    box.git(seed, "push", "-q", origin, "theirs")
    client.call("create", path=clone, branch="theirs")
    assert client.listed(clone)["theirs"]["status"] == "ACTIVE"
    squash(box, clone, "theirs")
    assert client.listed(clone)["theirs"]["status"] == "MERGED"


def test_a_branch_is_merged_into_the_base_that_it_was_created_from(box, repo, client):
    box.git(repo, "branch", "release")
    made = client.call("create", path=repo, branch="t", base="release")
    box.git(made["path"], "commit", "-q", "--allow-empty", "-m", "work")
    box.git(repo, "branch", "-f", "release", "t")
    assert client.listed(repo)["t"]["mergedInto"] == "release"


def test_the_remote_base_counts_and_is_named(box, client):
    clone, _origin = box.clone()
    tree = box.worktree(clone, branch="t")
    box.commit(tree)
    box.git(tree, "push", "-q", "origin", "t:main")
    assert client.listed(clone)["w"]["mergedInto"] == "origin/main"


def test_unpushed_work_and_a_gone_upstream_are_both_active(box, client):
    clone, origin = box.clone()
    tree = box.worktree(clone, branch="t")
    box.commit(tree)
    entry = client.listed(clone)["w"]
    assert (entry["status"], entry["upstream"]) == ("ACTIVE", None)
    box.git(tree, "push", "-qu", "origin", "t")
    box.git(origin, "branch", "-D", "t")
    box.git(clone, "fetch", "-qp")
    entry = client.listed(clone)["w"]
    assert (entry["status"], entry["upstreamGone"]) == ("ACTIVE", True)
    assert "gone" in box.ctl(clone, "list").stdout


def test_a_shallow_clone_that_cannot_tell_keeps_the_worktree(box, repo, tree, status):
    MERGES["merge commit"](box, repo)
    box.commit(repo)
    box.commit(repo)
    box.git(box.root, "clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo}", "shallow")
    box.git(box.root / "shallow", "worktree", "add", "-q", "../s", "t")
    assert status(box.root / "s") == "ACTIVE"
    box.git(box.root / "shallow", "fetch", "-q", "--unshallow")
    assert status(box.root / "s") == "MERGED"


def test_a_bare_repository_tells_new_from_fast_forwarded(box, client):
    bare = box.clone()[1]
    new, used = (client.call("create", path=bare, branch=name) for name in ("new", "used"))
    box.git(used["path"], "commit", "-q", "--allow-empty", "-m", "work")
    box.git(bare, "branch", "-f", "main", "used")
    listed = client.listed(bare)
    assert [listed[each["id"]]["status"] for each in (new, used)] == ["ACTIVE", "MERGED"]


def test_a_merge_that_cannot_be_run_is_not_merged(box, repo, tree):
    squash(box, repo)
    box.commit(repo, "f", "rewritten\n")
    spy_on_git(box, 'case "$*" in *merge-tree*) exit 128;; esac')
    assert box.ctl(repo, "list", "--json").json["worktrees"][1]["status"] == "ACTIVE"


def test_finding_a_squash_writes_nothing_and_runs_no_driver(box, repo, tree, status):
    squash(box, repo)
    box.commit(repo, "f", "rewritten\n")
    driver = script(box.root / "driver", f"touch {repo}/driver-ran")
    box.git(repo, "config", "merge.mine.driver", driver)
    write(repo / ".git/info/attributes", "f merge=mine\n")
    before = oracle.contents(repo)
    assert status(tree) == "MERGED"
    assert oracle.contents(repo) == before


@needs_ref_files
def test_the_comparison_is_not_repeated_while_the_commits_stay(box, repo, tree):
    squash(box, repo)
    box.commit(repo, "f", "rewritten\n")
    calls = spy_on_git(box)
    client = box.serve()
    client.warm(tree)
    assert client.listed(repo)["w"]["status"] == "MERGED"
    assert "merge-tree" in calls.read_text()
    calls.write_text("")
    box.git(repo, "branch", "unrelated")
    assert client.listed(repo)["w"]["status"] == "MERGED"
    assert "merge-" not in calls.read_text()
