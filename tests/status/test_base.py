"""The target rule and the `base` field, with plain git as the oracle."""

import random
import shutil

import pytest

from tests.status.test_overlap import disturb, numbered, with_numbered_files
from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import spy_on_git, write
from tests.support.users import needs_ref_files
from worktreed.status.line_counts import MAX_BYTES, MAX_FILES


@pytest.fixture
def repo(box, repo):
    return with_numbered_files(box, repo)


def base_of(client, tree):
    rows = client.call("list", path=tree)["worktrees"]
    (row,) = (row for row in rows if row["path"] == str(tree))
    assert row["problem"] is None
    if base := row["base"]:
        diff = client.call("diff", path=tree, stat=True)
        totals = diff["ref"], len(diff["files"]), diff["added"], diff["deleted"]
        assert totals == (base["ref"], base["files"], base["added"], base["deleted"])
    return base


def summary(client, tree):
    base = base_of(client, tree)
    return base["ref"], base["ahead"], base["files"], base["conflicts"]


def squash(box, into, branch):
    box.git(into, "merge", "-q", "--squash", branch)
    box.git(into, "commit", "-qm", f"squash {branch}")


def test_it_agrees_with_really_committing_and_merging(box, repo, client):
    tree, start = box.worktree(repo), box.git(repo, "rev-parse", "HEAD")
    outcomes = set()
    for case in range(longer(40)):
        rng = random.Random(f"{HUNT} {case}")
        for each in (repo, tree):
            box.git(each, "reset", "-q", "--hard", start)
            box.git(each, "clean", "-qfd")
        disturb(box, rng, repo)
        box.git(repo, "add", "-A")
        box.git(repo, "commit", "-qm", "theirs", "--allow-empty")
        # A commit that the base lacks keeps the worktree from counting as merged.
        for number in range(40 * (case % 2)):
            write(tree / f"committed/{number}")
        box.git(tree, "add", "-A")
        box.commit(tree, "own")
        for _ in range(2):
            disturb(box, rng, tree)
            predicted = base_of(client, tree)
            assert predicted == oracle.base(box, tree, "main"), case

        box.git(tree, "add", "-A")
        box.git(tree, "commit", "-qm", "all", "--allow-empty")
        merged = box.run("git", "merge", "--no-edit", "main", cwd=tree, check=False).status == 0
        assert bool(predicted["conflicts"]) != merged, case
        outcomes.add(merged)
    assert outcomes == {True, False}


@pytest.mark.parametrize("landing", ["merge", "fast-forward", "rebase", "squash"])
@pytest.mark.parametrize("maker", ["worktreed", "git", "git, from HEAD"])
def test_a_child_follows_its_parent_until_that_lands(box, repo, client, maker, landing):
    parent = box.worktree(repo, "parent")
    box.commit(parent, "a", numbered("a", line1="parent"))
    box.commit(parent, "p")
    if maker == "worktreed":
        client.call("create", path=repo, branch="child", base="parent")
        child = repo / ".claude/worktrees/child"
    else:
        box.worktree(parent, "a-sibling")
        child = box.worktree(parent, "child", start="parent" if maker == "git" else "HEAD")
    box.commit(child, "a", numbered("a", line1="child"))
    box.commit(parent, "later")
    assert base_of(client, child) == oracle.base(box, child, "parent")

    if landing == "squash":
        squash(box, repo, "parent")
    else:
        if landing == "rebase":
            box.commit(repo, "b")
            box.git(parent, "rebase", "-q", "main")
        option = "--no-ff" if landing == "merge" else "--ff-only"
        box.git(repo, "merge", "-q", "--no-edit", option, "parent")
    assert summary(client, child) == ("main", 1, 1, [])
    box.git(repo, "worktree", "remove", parent)
    box.git(repo, "branch", "-D", "parent")
    assert summary(client, child) == ("main", 1, 1, [])
    box.commit(repo, "a", numbered("a", line1="main"))
    assert summary(client, child) == ("main", 1, 1, ["a"])
    direct = box.ctl(repo, "list", "--json", "--no-daemon").json["worktrees"]
    assert [row["base"] for row in direct if row["id"] == "child"] == [base_of(client, child)]


def test_a_landed_parent_hands_over_to_its_own_parent(box, repo, client):
    trees = {}
    for name, start in (("one", "main"), ("two", "one"), ("three", "two")):
        box.commit(trees.setdefault(name, box.worktree(repo, name, start=start)), name)
    squash(box, trees["one"], "two")
    assert summary(client, trees["three"]) == ("one", 1, 1, [])
    squash(box, repo, "one")
    assert summary(client, trees["three"]) == ("main", 1, 1, [])
    box.git(trees["three"], "merge", "-q", "--no-edit", "main")
    assert summary(client, trees["three"]) == ("main", 2, 1, [])


@pytest.mark.parametrize("maker", ["worktreed", "git"])
def test_a_child_follows_its_parent_through_renames(box, repo, client, maker):
    box.git(repo, "branch", "parent")
    box.git(repo, "branch", "-m", "parent", "an-earlier-namesake")
    box.commit(parent := box.worktree(repo, "parent"), "p")
    if maker == "worktreed":
        client.call("create", path=repo, branch="child", base="parent")
        child = repo / ".claude/worktrees/child"
    else:
        child = box.worktree(repo, "child", start="parent")
    box.commit(child)
    box.commit(parent, "later")
    for name in ("second", "third"):
        box.git(parent, "branch", "-m", name)
        box.git(parent, "branch", "-c", f"{name}-copy")
        assert base_of(client, child) == oracle.base(box, child, name)
    squash(box, repo, "third")
    assert summary(client, child) == ("main", 1, 1, [])


def test_a_parent_without_a_commit_has_not_landed(box, repo, client):
    box.git(repo, "branch", "parent")
    box.commit(child := box.worktree(repo, "child", start="parent"))
    box.commit(repo, "b")
    assert base_of(client, child) == oracle.base(box, child, "parent")


@pytest.mark.parametrize("fate", ["abandoned", "revised and squashed", "rebased onto"])
def test_the_commits_of_a_deleted_parent_count_unless_they_landed(box, repo, client, fate):
    box.commit(parent := box.worktree(repo, "parent"), "p", "draft\n")
    box.commit(child := box.worktree(repo, "child", start="parent"))
    if fate == "rebased onto":
        box.commit(parent, "q")
        box.git(child, "rebase", "-q", "parent")
    else:
        box.commit(parent, "p", "final\n")
    if fate != "abandoned":
        squash(box, repo, "parent")
    box.git(repo, "worktree", "remove", parent)
    box.git(repo, "branch", "-D", "parent")
    count = 2 if fate == "abandoned" else 1
    assert summary(client, child) == ("main", count, count, [])


@pytest.mark.parametrize("start", ["v1", "side~0", "origin/topic"])
def test_a_start_that_is_no_other_branch_gives_the_default_base(box, client, start):
    clone, _ = box.clone()
    box.commit(side := box.worktree(clone, "side"), "f", "side\n")
    box.git(side, "tag", "v1")
    box.git(side, "push", "-q", "origin", "side:topic")
    box.commit(clone, "f", "main\n")
    box.commit(tree := box.worktree(clone, "topic", start=start))
    assert summary(client, tree) == ("main", 2, 2, ["f"])


@pytest.mark.parametrize("start", ["origin/main", "origin/HEAD", "origin", None])
def test_what_upstream_has_is_not_the_worktrees_work(box, client, start):
    clone, origin = box.clone()
    box.commit(seed := box.root / "clone-seed", "upstream")
    box.git(seed, "push", "-q", origin, "main")
    box.git(clone, "fetch", "-q")
    if start:
        tree = box.worktree(clone, start=start)
    else:
        client.call("create", path=clone, branch="w")
        tree = clone / ".claude/worktrees/w"
    assert summary(client, tree) == ("main", 0, 0, [])
    box.commit(tree, "f", "ours\n")
    assert summary(client, tree) == ("main", 1, 1, [])
    box.commit(clone, "f", "local\n")
    assert base_of(client, tree) == oracle.base(box, tree, "main", "origin/main")
    assert summary(client, tree) == ("main", 1, 1, ["f"])


def test_a_remote_branch_is_the_target_until_it_has_a_local_copy(box, client):
    clone, origin = box.clone()
    box.git(origin, "branch", "release")
    box.git(clone, "fetch", "-q")
    box.commit(tree := box.worktree(clone, start="origin/release"))
    assert base_of(client, tree) == oracle.base(box, tree, "origin/release")
    box.git(clone, "branch", "release", "origin/release")
    assert base_of(client, tree) == oracle.base(box, tree, "release")


def test_a_checkout_of_a_base_counts_only_uncommitted_work(box, client):
    clone, _ = box.clone()
    develop = box.worktree(clone, "develop")
    box.worktree(clone, "clone/nested")
    for tree, name in ((clone, "main"), (develop, "develop")):
        box.commit(tree, name)
        write(tree / "new")
        assert summary(client, tree) == (name, 0, 1, [])


def test_a_squashed_worktree_counts_only_what_came_later(box, repo, client):
    box.commit(tree := box.worktree(repo), "a", numbered("a", line1="first"))
    squash(box, repo, "w")
    assert summary(client, tree) == ("main", 0, 0, [])
    write(tree / "a", numbered("a", line1="second"))
    assert summary(client, tree) == ("main", 0, 1, [])


def test_a_paused_rebase_keeps_its_target_and_a_detached_head_has_the_default(box, repo, client):
    parent = box.worktree(repo, "parent")
    box.commit(child := box.worktree(repo, "child", start="parent"), "a", "child\n")
    box.commit(parent, "a", "parent\n")
    box.git(child, "rebase", "parent", check=False)
    assert base_of(client, child) == oracle.base(box, child, "parent")
    box.git(child, "rebase", "--abort")
    box.git(child, "switch", "-q", "--detach")
    assert base_of(client, child) == oracle.base(box, child, "main")


def test_several_merge_bases_are_merged_as_git_does(box, repo, client):
    ours = box.commit(tree := box.worktree(repo), "a", numbered("a", line1="ours"))
    theirs = box.commit(repo, "b", numbered("b", line1="theirs"))
    box.git(tree, "merge", "-q", "--no-edit", theirs)
    box.git(repo, "merge", "-q", "--no-edit", ours)
    box.commit(tree, "own")
    box.commit(repo, "b", numbered("b", line1="again"))
    for name in ("a", "b"):
        write(tree / name, numbered(name, line1="edited"))
    assert base_of(client, tree) == oracle.base(box, tree, "main")
    assert base_of(client, tree)["conflicts"] == ["b"]


def test_it_is_null_without_a_common_commit(box, repo, client):
    orphan = box.worktree(repo)
    box.git(orphan, "switch", "-q", "--orphan", "alone")
    assert base_of(client, orphan) is None
    box.commit(orphan)
    assert base_of(client, orphan) is None

    box.commit(box.worktree(repo, "side"), "side")
    box.commit(repo)
    box.git(box.root, "clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo}", "shallow")
    tree = box.worktree(box.root / "shallow", "there", "side", "origin/side")
    assert base_of(client, tree) is None
    box.git(tree, "fetch", "-q", "--unshallow")
    assert base_of(client, tree) == oracle.base(box, tree, "main")


def test_a_submodule_counts_when_it_moves(box, repo, client):
    sub = box.submodule(repo)
    write(sub / "f", "edited inside\n")
    assert base_of(client, repo)["files"] == 0
    box.commit(sub)
    assert base_of(client, repo) == oracle.base(box, repo, "main")
    assert base_of(client, repo)["files"] == 1


def test_line_endings_and_modes_are_read_as_git_reads_them(box, repo, client):
    box.commit(repo, "old", numbered("old").replace("\n", "\r\n"))
    box.commit(repo, ".gitattributes", "* text=auto\n")
    box.git(repo, "config", "core.fileMode", "false")
    tree = box.worktree(repo)
    for each, line in ((repo, "line1"), (tree, "line9")):
        for name in ("old", "a"):
            write(each / name, numbered(name, **{line: "x"}).replace("\n", "\r\n")).chmod(0o755)
    box.git(repo, "commit", "-qam", "theirs")
    assert base_of(client, tree) == oracle.base(box, tree, "main")
    assert (base_of(client, tree)["added"], base_of(client, tree)["conflicts"]) == (2, [])


def test_more_paths_than_git_is_told_one_by_one(box, repo, client):
    tree = box.worktree(repo)
    for number in range(250):
        for each in (repo, tree):
            write(each / f"many/{number}/f", each.name if number == 7 else "same\n")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "many")
    (tree / "a").rename(tree / "moved")
    assert base_of(client, tree) == oracle.base(box, tree, "main")
    assert base_of(client, tree)["conflicts"] == ["many/7/f"]


@needs_lfs
def test_an_lfs_file_counts_as_its_pointer_and_is_not_stored(box, repo, client):
    track_with_lfs(box, repo)
    tree = box.worktree(repo)
    box.commit(repo, "big.bin", "same on both\n" * 50)
    write(tree / "big.bin", "same on both\n" * 50)
    write(tree / "new.bin", "new\n" * 50)
    before = oracle.contents(repo / ".git")
    found = base_of(client, tree)
    assert oracle.contents(repo / ".git") == before
    assert found == oracle.base(box, tree, "main")
    assert (found["added"], found["conflicts"]) == (5, [])


def test_too_much_to_read_gives_null_but_a_large_binary_does_not(box, repo, client):
    with open(repo / "huge", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert summary(client, repo) == ("main", 0, 1, [])
    with open(repo / "huge", "r+b") as file:
        file.write(b"text\n" * 2000)
    assert base_of(client, repo) is None
    (repo / "huge").unlink()
    for number in range(MAX_FILES + 1):
        write(repo / f"generated/f{number}", "")
    assert base_of(client, repo) is None
    shutil.rmtree(repo / "generated")
    assert summary(client, repo) == ("main", 0, 0, [])


def test_a_large_file_that_was_moved_is_a_rename(box, repo, client):
    box.commit(repo, "large", "a long line of text\n" * 60_000)
    tree = box.worktree(repo)
    box.commit(repo, "large")
    (tree / "large").rename(tree / "moved")
    assert summary(client, tree) == ("main", 0, 1, [])


@needs_ref_files
def test_git_runs_only_for_what_a_change_can_affect(box, repo):
    tree, other = box.worktree(repo), box.worktree(repo, "other")
    for number in range(40):
        write(tree / f"committed/{number}")
    box.git(tree, "add", ".")
    box.commit(tree, "own")
    box.commit(repo, "a", numbered("a", line1="main"))
    write(tree / "a", numbered("a", line9="edited"))
    write(tree / "large", "a line\n" * 200_000)
    calls = spy_on_git(box)
    client = box.serve()

    def commands_after(change):
        for _ in range(2):
            client.listed(repo)
            client.call("daemon.settle")
        write(calls, "")
        change()
        client.listed(repo)
        ours = [line for line in calls.read_text().splitlines() if f"--work-tree={tree} " in line]
        commands = ("diff", "update-index", "merge-tree")
        return [name for line in ours for name in commands if f" {name} " in line]

    assert commands_after(lambda: None) == []
    assert commands_after(lambda: box.commit(other, "elsewhere")) == []
    assert box.git(tree, "rev-parse", "HEAD") not in calls.read_text()
    assert commands_after(lambda: write(tree / "b", "unrelated\n")) == ["diff"]
    assert "large" not in calls.read_text()
    assert "committed" not in calls.read_text()
    contested = commands_after(lambda: write(tree / "a", numbered("a", line1="edited")))
    assert sorted(contested) == ["diff", "merge-tree", "update-index"]
    assert base_of(client, tree) == oracle.base(box, tree, "main")
