"""`sync`, with plain git as the oracle."""

import shutil

import pytest

from tests.landing.scene import land
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import script, spy_on_git, write
from tests.support.sessions import Session


def sync(box, cwd, *args, status=0):
    ran = box.ctl(cwd, "sync", "--json", *args)
    assert ran.status == status, ran
    return ran.json


def synced(result):
    return [each["id"] for each in result["synced"]]


def skipped(result):
    return {each["id"]: each["code"] for each in result["skipped"]}


def tip(box, tree, name="HEAD"):
    return box.git(tree, "rev-parse", name)


def subjects(box, tree, base="main"):
    return box.git(tree, "log", "--reverse", "--format=%s", f"{base}..HEAD").splitlines()


def state(box, tree):
    files = {path: path.read_bytes() for path in tree.iterdir() if path.is_file()}
    return files, box.git(tree, "status", "--porcelain=2", "--branch", "--ignored")


def with_commit(box, repo, name, start="main"):
    tree = box.worktree(repo, name, start=start)
    box.commit(tree, name, message=name)
    return tree


def stack(box, repo):
    """The parent's second commit revises its first, so replaying either would conflict."""
    parent = with_commit(box, repo, "parent")
    child = with_commit(box, repo, "child", "parent")
    box.commit(parent, "parent", "revised\n", message="revise")
    return parent, child


@pytest.mark.parametrize("options", [[], ["--no-daemon"]], ids=["daemon", "in-process"])
def test_it_rebases_as_git_does_and_carries_uncommitted_work(box, repo, options):
    box.env["GIT_COMMITTER_DATE"] = "1700000000 +0000"
    tree = with_commit(box, repo, "w")
    box.commit(repo, "incoming")
    oracle = box.worktree(repo, "oracle", start="w")
    box.git(oracle, "rebase", "main")
    write(tree / "f", "staged\n")
    box.git(tree, "add", "f")
    for name in ("f", "w", "untracked", ".env"):
        write(tree / name, "unstaged\n")
    before, changes = state(box, tree), box.git(tree, "status", "--short", "--ignored")

    assert box.ctl(tree, *options, "sync", "--dry-run").stdout == (
        "Would rebase w onto main (1 commit)\n"
    )
    assert state(box, tree) == before
    ran = box.ctl(tree, *options, "sync")
    assert (ran.status, ran.stdout) == (0, "Rebased w onto main (1 commit)\n")
    assert "worktreectl undo @1\n" in ran.stderr
    assert tip(box, tree) == tip(box, oracle)
    assert state(box, tree)[0] == {**before[0], tree / "incoming": b"more\n"}
    assert box.git(tree, "status", "--short", "--ignored") == changes
    assert (box.git(tree, "show", ":f"), box.git(tree, "stash", "list")) == ("staged", "")
    again = sync(box, tree)
    assert (again["upToDate"], again["undo"]) == (["w"], None)


def test_a_skipped_worktree_is_left_as_it_was_and_the_others_are_synced(box, repo):
    names = ("fine", "conflict", "edited", "untracked", "ignored", "paused", "detached", "gone")
    trees = {name: with_commit(box, repo, name) for name in names}
    box.commit(trees["conflict"], "f", "mine\n")
    for name, file in (("edited", "f"), ("untracked", "new"), ("ignored", ".env")):
        write(trees[name] / file, "mine\n")
    for file in ("f", "new", ".env"):
        box.commit(repo, file, "theirs\n")
    box.git(trees["paused"], "merge", "--no-commit", "fine")
    box.git(trees["detached"], "checkout", "--detach")
    shutil.rmtree(trees.pop("gone"))
    fine = trees.pop("fine")
    before = {name: state(box, tree) for name, tree in trees.items()}

    for options in (["--dry-run"], []):
        result = sync(box, repo, "--all", *options)
        assert (synced(result), result["upToDate"]) == (["fine"], ["repo"])
        assert skipped(result) == {
            **dict.fromkeys(("edited", "untracked", "ignored"), "WORKTREE_DIRTY"),
            "conflict": "MERGE_CONFLICT",
            "paused": "UNSAVED_WORK",
            "detached": "PROTECTED_BRANCH",
            "gone": "NOT_FOUND",
        }
        assert {name: state(box, tree) for name, tree in trees.items()} == before
    assert tip(box, fine, "HEAD~") == tip(box, repo)

    ran = box.ctl(repo, "sync", "conflict", "detached")
    assert (ran.status, ran.stdout) == (1, "Rebased detached onto main (1 commit)\n"), ran
    assert "MERGE_CONFLICT: skipped conflict: commit " in ran.stderr
    assert f" in f\nhint: resolve it there: git -C {trees['conflict']} rebase main\n" in ran.stderr
    assert tip(box, trees["detached"], "HEAD~") == tip(box, repo)
    assert sync(box, repo, "edited", status=1)["undo"] is None
    assert sync(box, repo, "fien", status=1)["error"]["code"] == "NOT_FOUND"
    assert sync(box, repo, "fine", "--all", status=2)["error"]["code"] == "INVALID_PARAMS"


def test_a_busy_session_is_left_alone_and_an_idle_one_is_told(box, repo):
    trees = {name: with_commit(box, repo, name) for name in ("working", "waiting", "mute", "done")}
    box.commit(repo, "incoming")
    box.stand_in(trees["mute"], "codex")
    working, waiting, done = (Session(box, trees[name]) for name in ("working", "waiting", "done"))
    for session in (working, waiting, done):
        session.prompt()
    waiting.ask_permission()
    done.finish_turn()

    result = sync(box, repo, "--all")
    assert skipped(result) == dict.fromkeys(("working", "waiting", "mute"), "IN_USE")
    assert [name for name, tree in trees.items() if (tree / "incoming").exists()] == ["done"]
    assert r"It changed \"incoming" in done.send("UserPromptSubmit", prompt="go on")
    working.run("worktreectl sync")
    assert (trees["working"] / "incoming").exists()


@pytest.mark.parametrize("act", ["prompt", "edit", "commit"])
def test_what_happens_during_the_build_is_not_overrun(box, repo, act):
    tree, gate = with_commit(box, repo, "w"), box.gate()
    box.commit(repo, "f", "incoming\n")
    script(repo / ".git/hooks/commit-msg", gate.shell)
    session = Session(box, tree)
    process = box.popen("worktreectl", "sync", "--merge", "w", cwd=repo)
    gate.wait()
    if act == "prompt":
        session.prompt()
    elif act == "edit":
        write(tree / "f", "mine\n")
    else:
        box.git(tree, "commit", "--no-verify", "--allow-empty", "-m", "meanwhile")
    before = state(box, tree)
    gate.open()
    _, said = process.communicate()
    assert (process.returncode, b"skipped w" in said, b"undo" in said) == (1, True, False)
    assert state(box, tree) == before


def test_pushed_commits_are_rewritten_only_on_request(box):
    clone, origin = box.clone()
    trees = {name: with_commit(box, clone, name) for name in ("merged", "rewritten", "unseen")}
    box.git(clone, "push", "-u", "origin", *trees)
    box.git(clone, "update-ref", "-d", "refs/remotes/origin/unseen")
    box.commit(trees["merged"], message="not pushed")
    box.commit(clone, "incoming")
    remote_refs, head = box.git(origin, "show-ref"), tip(box, trees["merged"])

    assert skipped(sync(box, clone, "--all")) == dict.fromkeys(trees, "PROTECTED_BRANCH")
    assert sync(box, clone, "merged", "--merge")["synced"][0]["how"] == "merge"
    assert box.git(clone, "log", "-1", "--format=%P", "merged") == f"{head} {tip(box, clone)}"
    assert synced(sync(box, clone, "rewritten", "--rewrite")) == ["rewritten"]
    assert tip(box, clone, "rewritten~") == tip(box, clone)
    assert box.git(origin, "show-ref") == remote_refs


def test_all_worktrees_share_one_fetch_and_a_base_is_only_fast_forwarded(box):
    calls = spy_on_git(box)
    clone, origin = box.clone()
    trees = [with_commit(box, clone, f"w{number}") for number in range(3)]
    seed = box.root / "clone-seed"
    upstream = box.commit(seed, "incoming")
    box.git(seed, "push", origin, "main")
    assert synced(sync(box, clone, "--all", "--no-fetch")) == []

    result = sync(box, clone, "--all")
    assert [each["target"] for each in result["synced"]] == ["origin/main", *["main"] * 3]
    assert [tip(box, clone), *(tip(box, tree, "HEAD~") for tree in trees)] == [upstream] * 4
    assert calls.read_text().count(" fetch ") == calls.read_text().count(" ls-remote ") == 1

    local = box.commit(clone, "local")
    box.commit(seed, "incoming")
    box.git(seed, "push", origin, "main")
    result = sync(box, clone, "--all", "--rewrite")
    assert skipped(result) == {"clone": "TARGET_DIVERGED"}
    assert "have diverged" in result["warnings"][0]
    assert [tip(box, clone), *(tip(box, tree, "HEAD~") for tree in trees)] == [local] * 4


def test_all_moves_the_main_checkouts_feature_branch_only_from_inside(box, repo):
    base = box.root / "base"
    box.git(repo, "switch", "-c", "feature")
    box.git(repo, "worktree", "add", base, "main")
    box.commit(base)
    assert skipped(sync(box, base, "--all")) == {"repo": "PROTECTED_BRANCH"}
    assert sync(box, repo, "--all")["synced"][0]["how"] == "fast-forward"


def test_parents_move_before_their_children(box, repo):
    parent, child = stack(box, repo)
    grandchild = with_commit(box, repo, "a-grandchild", "child")
    for _ in range(2):
        box.commit(repo, "incoming")
        for options in (["--dry-run"], []):
            assert synced(sync(box, repo, "--all", *options)) == ["parent", "child", "a-grandchild"]
        assert subjects(box, grandchild) == ["parent", "revise", "child", "a-grandchild"]
        assert box.git(repo, "rev-parse", *(f"a-grandchild~{n}" for n in (1, 2, 4))).split() == [
            tip(box, each) for each in (child, parent, repo)
        ]

    box.commit(repo, "incoming")
    write(parent / "incoming", "in the way\n")
    result = sync(box, repo, "--all")
    assert (skipped(result), synced(result)) == ({"parent": "WORKTREE_DIRTY"}, [])


def own_commits(box, tree):
    (row,) = (row for row in box.ctl(tree, "status", "--json").json["worktrees"] if row["current"])
    return row["base"]["ref"], row["base"]["ahead"], row["base"]["files"], row["base"]["conflicts"]


@pytest.mark.parametrize("rewrite", ["sync", "amend", "squash"])
def test_a_child_replays_only_its_own_commits_onto_a_rewritten_parent(box, repo, rewrite):
    box.commit(repo, "f", "1\n2\n3\n4\n")
    parent = box.worktree(repo, "parent", start="main")
    box.commit(parent, "f", "parent\n2\n3\n4\n")
    child = with_commit(box, repo, "child", "parent")
    write(parent / "f", "revised\n2\n3\n4\n")
    box.git(
        parent, "commit", "-a", "--amend" if rewrite == "amend" else "--fixup=HEAD", "--no-edit"
    )
    box.commit(repo, "f", "1\n2\n3\nmain\n")
    if rewrite == "sync":
        sync(box, parent)
    elif rewrite == "squash":
        box.git(parent, "-c", "sequence.editor=:", "rebase", "-i", "--autosquash", "main")
    assert own_commits(box, child) == ("parent", 1, 1, [])
    assert synced(sync(box, child)) == ["child"]
    assert tip(box, child, "HEAD~") == tip(box, parent)


@pytest.mark.parametrize("how", ["reset", "rebase"])
def test_commits_that_a_parent_gave_up_stay_with_the_child(box, repo, how):
    parent = with_commit(box, repo, "parent")
    box.commit(parent, "given", message="given")
    child = with_commit(box, repo, "child", "parent")
    drop = {"reset": ("reset", "--hard", "HEAD~"), "rebase": ("rebase", "--onto", "HEAD~", "HEAD")}
    box.git(parent, *drop[how])
    box.commit(parent, "later")
    sync(box, child)
    assert subjects(box, child, "parent") == ["given", "child"]


@pytest.mark.parametrize("options", [["--keep"], []], ids=["kept", "removed"])
def test_commits_that_a_parent_gave_up_stay_with_the_child_after_it_lands(box, repo, options):
    parent = with_commit(box, repo, "parent")
    box.commit(parent, "parent", "given\n", message="given")
    child = with_commit(box, repo, "child", "parent")
    box.git(parent, "reset", "--hard", "HEAD~")
    assert box.ctl(repo, "land", "--squash", "-m", "landed", "parent", *options).status == 0
    sync(box, child)
    assert subjects(box, child) == ["given", "child"]


@pytest.mark.parametrize("line", ["1", "4"], ids=["another version", "other work"])
def test_a_deleted_parents_commits_are_never_left_out_in_silence(box, repo, line):
    box.commit(repo, "f", "1\n2\n3\n4\n")
    draft = box.commit(parent := box.worktree(repo, "parent"), "f", "a\n2\n3\n4\n", message="draft")
    child = with_commit(box, repo, "child", "parent")
    box.git(repo, "worktree", "remove", parent)
    box.git(repo, "branch", "-D", "parent")
    box.commit(repo, "f", "1\n2\n3\n4\n".replace(line, "main"))
    warnings = sync(box, child)["warnings"]
    assert subjects(box, child) == (["child"] if line == "1" else ["draft", "child"])
    assert (f"up to {draft[:12]} are left out" in str(warnings)) == (line == "1")


@pytest.mark.parametrize("is_synced", [False, True], ids=["as it is", "synced"])
def test_a_child_follows_a_parent_that_landed_in_the_middle_of_a_stack(box, repo, is_synced):
    with_commit(box, repo, "bottom")
    with_commit(box, repo, "middle", "bottom")
    top = with_commit(box, repo, "top", "middle")
    for name, target in (("middle", "bottom"), ("bottom", "main")):
        assert box.ctl(repo, "land", "--squash", name).status == 0
        if is_synced:
            box.commit(repo, f"after-{name}")
            sync(box, repo, "--all")
        assert own_commits(box, top) == (target, 1, 1, [])
    sync(box, top)
    assert subjects(box, top) == ["top"]


def test_a_commit_that_a_branch_was_rebased_onto_is_still_its_own(box, repo):
    parent = with_commit(box, repo, "parent")
    child = box.worktree(repo, "child", start="parent")
    box.commit(child, "parent", "first\n", message="first")
    box.commit(child, "second", message="second")
    box.commit(parent, "later")
    sync(box, child)
    box.git(child, "rebase", "--signoff", "HEAD~")
    box.git(repo, "merge", "--squash", "parent")
    box.git(repo, "commit", "-m", "squashed")
    box.git(repo, "worktree", "remove", parent)
    box.git(repo, "branch", "-D", "parent")
    sync(box, child)
    assert subjects(box, child) == ["first", "second"]


@pytest.mark.parametrize("fate", ["kept", "deleted"])
@pytest.mark.parametrize("options", [[], ["--merge"]], ids=["rebase", "merge"])
def test_a_child_does_not_replay_a_parent_that_was_squashed(box, repo, fate, options):
    parent, child = stack(box, repo)
    box.git(repo, "merge", "--squash", "parent")
    box.git(repo, "commit", "-m", "squashed")
    if fate == "deleted":
        box.git(repo, "worktree", "remove", parent)
        box.git(repo, "branch", "-D", "parent")
    expected = {"parent": "NOTHING_TO_LAND"} if options and fate == "kept" else {}
    assert skipped(sync(box, repo, "--all", *options)) == expected
    assert box.git(child, "diff", "--name-only", "main") == "child"
    assert own_commits(box, child)[::2] == ("main", 1)
    if not options:
        assert subjects(box, child) == ["child"]
        assert fate == "deleted" or tip(box, parent) == tip(box, repo)


def test_the_hint_for_a_conflict_leaves_out_the_parents_commits(box, repo):
    _, child = stack(box, repo)
    box.git(repo, "merge", "--squash", "parent")
    box.commit(repo, "child", "theirs\n")
    hint = sync(box, child, status=1)["skipped"][0]["hint"]
    box.run(*hint.partition(": ")[2].split(), cwd=child, check=False)
    assert box.git(child, "status", "--short") == "AA child"


@needs_lfs
def test_lfs_files_and_a_sparse_checkout_in_a_bare_layout(box, repo):
    track_with_lfs(box, repo)
    box.git(box.root, "clone", "--bare", repo, "bare.git")
    bare = box.root / "bare.git"
    tree = with_commit(box, bare, "w")
    box.git(tree, "sparse-checkout", "set", "wanted")
    for name in ("big.bin", "wanted/file", "other/file"):
        box.commit(repo, name, "new\n")
    assert sync(box, bare, status=1)["error"]["code"] == "NOT_FOUND"
    assert synced(sync(box, bare, "--all")) == ["w"]
    assert tip(box, tree, "HEAD~") == tip(box, repo)
    assert (tree / "big.bin").read_text() == (tree / "wanted/file").read_text() == "new\n"
    assert (box.git(tree, "status", "--short"), (tree / "other").exists()) == ("", False)


def test_a_worktree_in_the_landing_queue_is_left_alone(box, repo):
    tree, gate = with_commit(box, repo, "w"), box.gate()
    box.commit(repo, "incoming")
    box.git(repo, "config", "worktreed.check", gate.shell)
    landing = box.popen("worktreectl", "land", "--keep", "w", cwd=repo)
    gate.wait()
    before = state(box, tree)
    assert (
        sync(box, repo, "w", status=1)["skipped"][0]["reason"] == "it is being checked for landing"
    )
    assert state(box, tree) == before
    gate.open()
    assert landing.wait() == 0


@pytest.mark.parametrize("options", [[], ["--squash"]], ids=["fast-forward", "squash"])
def test_a_parent_that_goes_on_after_landing_is_the_target_of_new_children_only(box, repo, options):
    parent, child = stack(box, repo)
    land(box, repo, "parent", "--keep", *options)
    box.commit(parent, "later")
    late_child = with_commit(box, repo, "late-child", "parent")
    box.commit(repo, "incoming")
    for _ in range(2):
        assert own_commits(box, child) == ("main", 1, 1, [])
        assert own_commits(box, late_child) == ("parent", 1, 1, [])
        assert sync(box, repo, "--all")["skipped"] == []
    assert subjects(box, child) == ["child"]
    assert subjects(box, late_child) == ["change later", "late-child"]


def test_a_new_branch_with_a_landed_ones_name_has_not_landed(box, repo):
    with_commit(box, repo, "parent")
    land(box, repo, "parent")
    parent = box.worktree(repo, "parent", start="main")
    child = with_commit(box, repo, "child", "parent")
    box.commit(parent, "later")
    assert own_commits(box, child) == ("parent", 1, 1, [])


def test_a_child_follows_a_parent_that_was_synced_and_then_landed(box, repo):
    """The parent deletes a file that the child took, so only the change log shows its landing."""
    parent, child = stack(box, repo)
    box.git(parent, "mv", "parent", "renamed")
    box.git(parent, "commit", "-m", "rename")
    box.commit(repo, "incoming")
    sync(box, parent)
    land(box, repo, "parent", "--squash")
    assert own_commits(box, child) == ("main", 1, 1, [])
    sync(box, child)
    assert subjects(box, child) == ["child"]


def test_a_commit_made_during_a_squash_landing_is_all_that_is_left(box, repo):
    tree = with_commit(box, repo, "w")
    box.commit(tree, "w", "revised\n")
    commit = f"cd {tree} && echo again > w && git commit -qam meanwhile"
    box.git(repo, "config", "worktreed.check", commit)
    land(box, repo, "w", "--squash")
    assert own_commits(box, tree) == ("main", 1, 1, [])
    sync(box, tree)
    assert subjects(box, tree) == ["meanwhile"]

    box.commit(repo, "incoming")
    write(repo / ".git/worktreed/changes.json", "damaged")
    assert own_commits(box, tree) == ("main", 1, 1, [])
    before = state(box, tree)
    assert "is damaged" in sync(box, tree, status=1)["skipped"][0]["reason"]
    assert state(box, tree) == before


def test_a_parents_commits_have_not_landed_with_a_child_that_went_past_it(box, repo):
    parent = with_commit(box, repo, "parent")
    head = tip(box, with_commit(box, repo, "child", "parent"))
    land(box, repo, "child", "--into", "main")
    box.git(parent, "merge", head)
    sync(box, parent)
    assert subjects(box, parent) == ["parent"]


def test_a_stack_that_was_synced_and_undone_syncs_again(box, repo):
    parent, child = stack(box, repo)
    box.commit(repo, "incoming")
    before = state(box, parent), state(box, child)
    assert box.ctl(repo, "undo", sync(box, repo, "--all")["undo"]).status == 0
    assert (state(box, parent), state(box, child)) == before
    land(box, repo, "parent", "--squash")
    sync(box, child)
    assert subjects(box, child) == ["child"]


def test_work_that_only_a_merge_attribute_combines_is_merged_once_it_lands(box, repo):
    def stage():
        return box.ctl(tree, "list", "--json").json["worktrees"][1]["status"]

    box.commit(repo, ".gitattributes", "f merge=union\n")
    tree = box.worktree(repo)
    for by_land in (False, True):
        for each in (tree, repo):
            box.commit(each, "f", f"{(each / 'f').read_text()}{each.name} {by_land}\n")
        if by_land:
            land(box, tree, "--keep")
        else:
            sync(box, tree)
            assert stage() == "ACTIVE"
            box.git(repo, "merge", "--ff-only", "w")
        assert stage() == "MERGED"


def test_a_worktree_that_signs_by_its_own_settings_gets_no_unsigned_commit(box, repo):
    tree = with_commit(box, repo, "w")
    box.commit(repo, "incoming")
    box.git(repo, "config", "extensions.worktreeConfig", "true")
    for setting in (("commit.gpgSign", "true"), ("gpg.program", "false")):
        box.git(tree, "config", "--worktree", *setting)
    assert "could not sign" in sync(box, repo, "w", status=1)["skipped"][0]["reason"]
