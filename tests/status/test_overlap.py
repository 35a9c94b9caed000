"""`overlap`, with really committing and merging as the oracle."""

import contextlib
import itertools
import random
import shutil

import pytest

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.sandbox import GIT, spy_on_git, write
from tests.support.users import needs_ref_files


def numbered(name, **edits):
    return "".join(edits.get(f"line{n}", f"line {n} of {name}") + "\n" for n in range(12))


def with_numbered_files(box, repo):
    for name in ("a", "b", "d/c", "d/e"):
        write(repo / name, numbered(name))
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "files")
    return repo


@pytest.fixture
def repo(box, repo):
    return with_numbered_files(box, repo)


def overlaps(client, repo):
    result = client.call("overlap", path=repo)
    assert result["warnings"] == []
    return {each["file"]: (each["worktrees"], each["conflict"]) for each in result["overlaps"]}


def test_it_names_shared_files_and_which_pairs_conflict(box, repo, client):
    one, two, three = (box.worktree(repo, name) for name in ("w1", "w2", "w3"))
    assert box.ctl(repo, "overlap").stdout == "No two worktrees change the same file\n"
    box.commit(one, "a", numbered("a", line1="one"))
    write(two / "a", numbered("a", line1="two"))
    write(three / "a", numbered("a", line9="three"))
    write(one / "b", numbered("b", line1="one"))
    write(repo / "b", numbered("b", line9="main"))
    write(two / "only", "mine")
    before = oracle.contents(repo / ".git")

    assert overlaps(client, repo) == {"a": (["w1", "w2", "w3"], True), "b": (["repo", "w1"], False)}
    assert "w1, w2, w3 (w1 with w2)" in box.ctl(repo, "overlap").stdout
    assert box.ctl(repo, "overlap", "--json", "--no-daemon").json == client.call(
        "overlap", path=repo
    )
    assert (
        "Worktrees w1 and w2 will conflict in a. Take a look: worktreectl overlap"
        in box.ctl(repo, "list").stdout
    )
    assert oracle.contents(repo / ".git") == before

    write(two / "a", numbered("a", line1="one"))
    assert overlaps(client, repo)["a"][1] is False
    assert "overlap" not in box.ctl(repo, "list").stdout


def test_what_the_base_did_or_has_taken_is_no_overlap(box, repo, client):
    old, merged = box.worktree(repo, "old"), box.worktree(repo, "merged")
    box.commit(old, "a", "old\n")
    box.commit(repo, "a", "the base moved on\n")
    box.commit(merged, "b", "merged\n")
    box.git(repo, "merge", "-q", "--squash", "merged")
    box.git(repo, "commit", "-qm", "squash")
    new = box.worktree(repo, "new")
    box.commit(new, "b", "later\n")
    for tree in (old, new):
        write(tree / "same")
    assert overlaps(client, repo) == {"same": (["new", "old"], False)}


def test_a_merge_attribute_counts(box, repo, client):
    box.commit(repo, ".gitattributes", "a merge=union\n")
    for name in ("w1", "w2"):
        write(box.worktree(repo, name) / "a", numbered("a", line1=name))
    assert overlaps(client, repo) == {"a": (["w1", "w2"], False)}


def test_odd_names_nested_repositories_and_broken_worktrees(box, repo, client):
    for name in ("w1", "w2"):
        tree = box.worktree(repo, name)
        write(tree / "\x1b[31m\n\udcff", name)
        box.git(tree, "init", "-q", "unborn")
    shutil.rmtree(box.worktree(repo, "missing"))
    box.git(box.worktree(repo, "orphan"), "checkout", "-q", "--orphan", "none")
    assert overlaps(client, repo) == {"\x1b[31m\n\udcff": (["w1", "w2"], True)}
    assert "\\x1b[31m\\n\\xff" in box.ctl(repo, "overlap").stdout


def disturb(box, rng, tree):
    old, new = (
        tree / rng.choice(names) for names in (["a", "b", "d/c", "d/e"], ["n", "d/n", "n/x", "m"])
    )

    def edit():
        lines = old.read_text().splitlines(keepends=True)
        lines[rng.choice([1, 2, 9])] = rng.choice(["x\n", "y\n"])
        old.write_text("".join(lines))

    steps = [edit] * 5 + [
        old.unlink,
        lambda: old.rename(new),
        lambda: write(new, rng.choice(["x\n", "y\n"])),
        lambda: old.chmod(0o755),
        lambda: (tree / "d").rename(tree / rng.choice(["moved", "n"])),
        lambda: box.git(tree, "add", "-A"),
        lambda: box.git(tree, "commit", "-qam", "some", check=False),
    ]
    for _ in range(rng.randint(1, 4)):
        with contextlib.suppress(OSError, IndexError):
            rng.choice(steps)()


def test_conflict_agrees_with_really_committing_and_merging(box, repo, client):
    one, two = box.worktree(repo, "w1"), box.worktree(repo, "w2")
    outcomes = set()
    for case in range(longer(40)):
        rng = random.Random(f"{HUNT} {case}")
        for tree in (one, two):
            box.git(tree, "reset", "-q", "--hard", "main")
            box.git(tree, "clean", "-qfd")
            disturb(box, rng, tree)
        predicted = overlaps(client, repo)

        changed = []
        for tree in (one, two):
            box.git(tree, "add", "-A")
            box.git(tree, "commit", "-qm", "all", "--allow-empty")
            changed.append(
                set(box.git(tree, "diff", "--name-only", "--no-renames", "main").split())
            )
        merged = box.run("git", "merge", "--no-edit", "w2", cwd=one, check=False).status == 0
        unmerged = set(box.git(one, "diff", "--name-only", "--diff-filter=U").split())
        conflicting = {file for file, (_, conflict) in predicted.items() if conflict}
        assert bool(conflicting) != merged, (case, predicted)
        assert changed[0] & changed[1] <= predicted.keys(), case
        assert changed[0] & changed[1] & unmerged <= conflicting, case
        outcomes.add((merged, bool(predicted)))
    assert outcomes == {(True, True), (True, False), (False, True)}


def test_it_shows_no_filter_a_file_and_lists_a_clash_of_shapes(box, repo, client):
    box.commit(repo, ".gitattributes", "*.bin filter=store\n")
    box.git(repo, "config", "filter.store.clean", f"tee {box.root}/stored")
    for name, shape in (("w1", "x"), ("w2", "x/y")):
        tree = box.worktree(repo, name)
        for file in ("a", shape, f"{name}.bin"):
            write(tree / file, name)
    assert overlaps(client, repo) == dict.fromkeys(("a", "x"), (["w1", "w2"], True))
    assert not (box.root / "stored").exists()


@pytest.mark.parametrize("ignored", [False, True])
def test_a_folder_that_became_a_link_is_merged_like_any_change(box, repo, client, ignored):
    one, two, three = (box.worktree(repo, name) for name in ("w1", "w2", "w3"))
    for tree, edit in ((one, "line1"), (two, "line1"), (three, "line9")):
        write(tree / "a", numbered("a", **{edit: tree.name}))
    write(one / "d/c", numbered("d/c", line1="edited"))
    shutil.rmtree(three / "d")
    (three / "d").symlink_to(box.root)
    write(repo / ".git/info/exclude", "/d\n!/d/\n" * ignored)
    found = {each["file"]: each for each in client.call("overlap", path=repo)["overlaps"]}
    assert (found["a"]["conflicts"], found["a"]["untried"]) == ([["w1", "w2"]], [])
    assert found["d/c"]["conflicts"] == [["w1", "w3"]]


@pytest.mark.parametrize("fault", ["its files", "its commit"])
def test_one_worktrees_failure_leaves_only_its_own_pairs_unknown(box, repo, fault):
    # It comes first, so it is also where the merges would have been run.
    broken, one, two = (box.worktree(repo, name) for name in ("bad", "w1", "w2"))
    for tree, line in ((one, "line1"), (two, "line9")):
        write(tree / "a", numbered("a", line1=tree.name))
        write(tree / "b", numbered("b", **{line: tree.name}))
        write(tree / "d/c", numbered("d/c", **{line: tree.name}))
    box.commit(broken, "b", numbered("b", line5="bad"))
    if fault == "its files":
        write(broken / "b", numbered("b", line5="worse"))
        spy_on_git(
            box, 'case "$*" in *"/bad "*" update-index "*) test -e ~/mended || exit 128;; esac'
        )
    else:
        blob = box.git(broken, "rev-parse", "HEAD:b")
        lost = (repo / ".git/objects" / blob[:2] / blob[2:]).rename(box.root / "lost")
    client = box.serve()

    result = client.call("overlap", path=repo)
    assert {each["file"]: (each["conflict"], each["untried"]) for each in result["overlaps"]} == {
        "a": (True, []),
        "b": (None, [["bad", "w1"], ["bad", "w2"]]),
        "d/c": (False, []),
    }
    (warning,) = result["warnings"]
    assert warning.startswith("could not try merging bad with w1, bad with w2: git ")
    advice = box.ctl(repo, "list").stdout
    assert "Worktrees w1 and w2 will conflict in a." in advice
    assert "Some conflicts may be missing: could not try merging bad" in advice

    if fault == "its files":
        write(box.home / "mended")
    else:
        lost.rename(repo / ".git/objects" / blob[:2] / blob[2:])
    assert overlaps(client, repo)["b"] == (["bad", "w1", "w2"], False)


@pytest.mark.parametrize("way", ["started from its remote copy", "switched to its base"])
def test_a_branch_that_is_recorded_as_its_own_base_keeps_its_commits(box, client, way):
    clone, origin = box.clone()
    tree = clone / ".claude/worktrees/topic"
    if way == "started from its remote copy":
        box.git(origin, "branch", "topic")
        box.git(clone, "fetch", "-q")
        box.git(origin, "branch", "-D", "topic")
        client.call("create", path=clone, branch="topic", base="origin/topic")
    else:
        box.git(clone, "branch", "parent")
        client.call("create", path=clone, branch="topic", base="parent")
        box.git(tree, "switch", "-q", "parent")
    box.commit(tree, "f", "topic\n")
    box.commit(box.worktree(clone), "f", "other\n")
    ((names, conflict),) = overlaps(client, clone).values()
    assert (sorted(names), conflict) == (["topic", "w"], True)


def test_kept_outcomes_equal_new_ones_and_real_merges_after_every_edit(box, repo, client):
    trees = [box.worktree(repo, name) for name in ("w1", "w2", "w3")]
    seen = set()
    for case in range(longer(45)):
        rng = random.Random(f"{HUNT} {case}")
        tree = rng.choice(trees)
        if rng.random() < 0.4:
            box.git(tree, "reset", "-q", "--hard", "main")
            box.git(tree, "clean", "-qfd")
        disturb(box, rng, tree)
        kept = client.call("overlap", path=repo)
        assert kept == client.call("overlap", path=repo, fresh=True), case
        everything = {each.name: oracle.tree_of_everything(box, each) for each in trees}
        commits = {
            name: box.git(repo, "commit-tree", "-p", name, "-m", name, everything[name])
            for name in everything
        }
        real = {
            (one, other)
            for one, other in itertools.combinations(commits, 2)
            if box.run(
                "git", "merge-tree", commits[one], commits[other], cwd=repo, check=False
            ).status
        }
        assert {tuple(p) for each in kept["overlaps"] for p in each["conflicts"]} == real, case
        seen.add(len(real))
    assert len(seen) > 1


@needs_ref_files
def test_an_edit_redoes_only_the_merges_that_it_can_affect(box, repo):
    trees = [box.worktree(repo, f"w{number}") for number in range(5)]
    for number, tree in enumerate(trees):
        write(tree / "a", numbered("a", **{f"line{2 * number}": "edited"}))
    write(trees[1] / "b", numbered("b", line1="w1"))
    write(trees[2] / "d/new")
    merges = write(box.root / "merges", "")
    note_merges = f'case "$*" in *merge-tree*) tee -a {merges} | {GIT} "$@"; exit;; esac'
    calls = spy_on_git(box, note_merges)
    client = box.serve()

    def merges_after(change):
        for _ in range(2):
            overlaps(client, repo)
            client.call("daemon.settle")
        write(merges, "")
        write(calls, "")
        change(trees[0])
        overlaps(client, repo)
        return merges.read_text().count("\n")

    assert merges_after(lambda tree: write(tree / "d/c", "unrelated\n")) == 0
    assert merges_after(lambda tree: (tree / "d/e").rename(tree / "d/moved")) == 0
    assert merges_after(lambda tree: write(tree / "untracked")) == 0
    assert "update-index" not in calls.read_text()
    assert merges_after(lambda tree: write(tree / "b", numbered("b", line1="w0"))) == 1
    assert merges_after(lambda tree: write(tree / "a", numbered("a", line2="w0"))) == 4
    assert merges_after(lambda tree: write(tree / "a", numbered("a", line2="again"))) == 4
    assert calls.read_text().count(" update-index ") == 1
    found = client.call("overlap", path=repo)["overlaps"]
    assert [each["conflicts"] for each in found] == [[["w0", "w1"]]] * 2


@needs_ref_files
def test_an_unrelated_edit_costs_no_merge_and_no_git_in_59_other_worktrees(box, repo):
    calls = spy_on_git(box)
    client, trees = box.serve(), []
    for number in range(60):
        trees.append(tree := box.worktree(repo, f"w{number}"))
        write(tree / "a", numbered("a", line1=tree.name))
        # The cache is filled in parts, so that no request is long on a loaded machine.
        if number % 20 == 19:
            client.listed(repo)
            client.call("daemon.settle")
    client.listed(repo)
    client.call("daemon.settle")
    assert " merge-tree " in calls.read_text()
    write(calls, "")
    write(trees[0] / "b", "unrelated\n")
    client.listed(repo)
    (overlap,) = client.call("overlap", path=repo)["overlaps"]
    assert len(overlap["conflicts"]) == 60 * 59 // 2
    ran = calls.read_text()
    assert (" merge-tree " in ran, " update-index " in ran) == (False, False)
    assert [tree for tree in trees if f"--work-tree={tree} " in ran] == trees[:1]


@pytest.mark.parametrize("state", ["untracked", "tracked", "beside a rename", "in a clash"])
def test_a_large_file_that_one_worktree_changes_is_not_copied(box, repo, state):
    box.commit(repo, "tracked")
    noise = random.Random(0).randbytes(1 << 20).hex()
    one, two = box.worktree(repo, "w1"), box.worktree(repo, "w2")
    write(one / {"tracked": "tracked", "in a clash": "x/large"}.get(state, "large"), noise)
    write(one / "a", numbered("a", line1="w1"))
    write(two / "a", numbered("a", line9="w2"))
    write(two / "x")
    if state == "beside a rename":
        (one / "a").rename(one / "moved")
    sizes = write(box.root / "sizes", "")
    list_sizes = f'find "$GIT_OBJECT_DIRECTORY" -type f -printf "%s\\n" >> {sizes}'
    spy_on_git(box, f'case "$*" in *merge-tree*) {list_sizes};; esac')
    clash = {"x": (["w1", "w2"], True)} if state == "in a clash" else {}
    assert overlaps(box.serve(), repo) == {"a": (["w1", "w2"], False), **clash}
    assert max(map(int, sizes.read_text().split())) < 10_000
