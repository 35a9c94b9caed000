"""`remove` keeps a worktree that holds the only copy of something, and says what that is."""

import pytest

from tests.lifecycle.states import PAUSES, picture
from tests.support import oracle
from tests.support.sandbox import write
from tests.support.users import needs_program, needs_ref_files, needs_root


@pytest.fixture
def tree(box, repo):
    return box.worktree(repo, branch="t")


@pytest.fixture
def refused(box, repo, tree):
    def check(code, *named, options=()):
        before = oracle.contents(tree, times=True), oracle.contents(repo / ".git/worktrees")
        ran = box.ctl(repo, "remove", *options, tree)
        assert (ran.status, ran.code, ran.stdout) == (1, code, ""), ran
        assert all(str(word) in ran.stderr for word in (*named, "hint: ")), ran.stderr
        assert (
            oracle.contents(tree, times=True),
            oracle.contents(repo / ".git/worktrees"),
        ) == before

    return check


@pytest.fixture
def removed(box, repo, tree):
    def check(*options):
        ran = box.ctl(repo, "remove", *options, "--id", "w")
        assert (ran.status, ran.stdout) == (0, "Worktree 'w' removed\n"), ran
        assert not tree.exists()
        assert str(tree) not in box.git(repo, "worktree", "list")

    return check


def test_a_clean_worktree_goes_and_its_branch_stays(box, repo, tree, removed):
    commit = box.commit(tree)
    removed()
    assert box.git(repo, "rev-parse", "t") == commit
    assert box.ctl(repo, "remove", "w").code == "NOT_FOUND"


@pytest.mark.parametrize(
    "change", ["echo x >> f", "rm f", "touch new", "git mv f new", "chmod +x f"]
)
@pytest.mark.needs_posix_disk("chmod")
def test_uncommitted_changes(box, tree, refused, change):
    box.run("sh", "-c", change, cwd=tree)
    refused("WORKTREE_DIRTY", "1 uncommitted change", "--force")


def test_untracked_files_that_a_setting_hides(box, tree, refused):
    box.git(tree, "config", "status.showUntrackedFiles", "no")
    write(tree / "new")
    refused("WORKTREE_DIRTY", "new")


@pytest.mark.needs_posix_disk
def test_an_edit_that_the_cache_could_not_see(box, tree, client, refused):
    (box.root / "outside").hardlink_to(tree / "f")
    client.warm(tree)
    write(box.root / "outside", "written through a hard link\n")
    refused("WORKTREE_DIRTY")


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_edits_that_an_index_flag_hides(box, tree, refused, removed, flag):
    box.git(tree, "update-index", flag, "f")
    write(tree / "f", "two\n")
    refused("UNSAVED_WORK", "(f)")
    write(tree / "f", "one\n")
    removed()


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_files_left_out_by_sparse_checkout_are_no_edits(box, tree, removed, index):
    box.commit(tree, "a/f")
    box.commit(tree, "b/f")
    box.git(tree, "sparse-checkout", "set", index, "a")
    removed()


@pytest.mark.parametrize("pause", PAUSES)
def test_a_paused_operation(box, repo, tree, pause):
    pause(box, tree)
    operation = box.ctl(repo, "list", "--json").json["worktrees"][1]["operation"]
    before = picture(box, tree)
    ran = box.ctl(repo, "remove", "w")
    assert ran.code in ("UNSAVED_WORK", "WORKTREE_DIRTY")
    assert f"a paused {operation}" in ran.stderr
    assert picture(box, tree) == before


@pytest.mark.parametrize("where", ["HEAD", "left behind", "private ref"])
def test_commits_on_no_branch(box, tree, refused, removed, where):
    box.git(tree, "switch", "-q", "--detach")
    commit = box.commit(tree)
    if where == "private ref":
        commit = box.git(tree, "commit-tree", "-m", "kept aside", "HEAD^{tree}")
        box.git(tree, "update-ref", "refs/worktree/kept", commit)
        box.git(tree, "branch", "other")
    if where != "HEAD":
        box.git(tree, "switch", "-q", "t")
    refused("UNSAVED_WORK", commit[:10])
    box.git(tree, "branch", "saved", commit)
    removed()


@needs_ref_files
def test_commits_left_behind_before_its_branch_was_deleted(box, tree, refused, removed):
    box.git(tree, "switch", "-q", "--detach")
    commit = box.commit(tree)
    box.git(tree, "switch", "-q", "t")
    box.git(tree, "update-ref", "-d", "refs/heads/t")
    refused("UNSAVED_WORK", commit[:10])
    box.git(tree, "branch", "saved", commit)
    removed()


@needs_ref_files
def test_commits_whose_branch_was_deleted_under_it(box, repo, tree, refused):
    commit = box.commit(tree)
    box.git(repo, "update-ref", "-d", "refs/heads/t")
    refused("UNSAVED_WORK", commit[:10])


def test_amended_and_rebased_commits_are_not_unsaved(box, repo, tree, removed):
    box.commit(tree)
    box.git(tree, "commit", "-q", "--amend", "-m", "reworded")
    box.commit(repo, "elsewhere")
    box.git(tree, "rebase", "-q", "main")
    removed()


@pytest.mark.parametrize("bare", [False, True])
def test_a_repository_in_an_ignored_folder(box, tree, refused, bare):
    if bare:
        box.git(tree, "clone", "-q", "--bare", box.repo("lib"), "vendor/deep/lib")
    else:
        box.repo("w/vendor/deep/lib")
    refused("UNSAVED_WORK", "vendor/deep/lib")


@pytest.mark.parametrize(
    "work", ["touch new", "echo x > f; git stash", "git commit --allow-empty -m x"]
)
def test_a_nested_clone_blocks_only_with_work_of_its_own(box, repo, tree, refused, removed, work):
    box.git(tree, "clone", "-q", box.repo("lib"), "vendor/lib")
    removed()
    box.ctl(repo, "undo")
    box.run("sh", "-c", work, cwd=tree / "vendor/lib")
    refused("UNSAVED_WORK", "vendor/lib")


def test_an_untouched_clone_of_a_tag_does_not(box, repo, tree, refused, removed):
    box.git(lib := box.repo("lib"), "tag", "v1")
    box.git(tree, "clone", "-q", "--depth=1", "--branch=v1", f"file://{lib}", "vendor/lib")
    removed()
    box.ctl(repo, "undo")
    box.commit(tree / "vendor/lib")
    refused("UNSAVED_WORK", "vendor/lib")


@pytest.mark.parametrize("of", ["this", "another"])
def test_a_worktree_nested_in_it(box, repo, tree, refused, of):
    write(box.worktree(repo if of == "this" else box.repo("other"), "w/data/inner") / "new")
    refused("UNSAVED_WORK", "data/inner")


@pytest.fixture
def submodule(box, repo, tree):
    box.submodule(repo)
    box.git(tree, "merge", "-q", "main")
    box.git(tree, "submodule", "update", "-q", "--init")
    return tree / "sub"


def test_a_submodule_goes_once_its_commits_exist_elsewhere(box, tree, submodule, refused, removed):
    box.commit(submodule)
    box.git(tree, "commit", "-qam", "move the submodule")
    refused("UNSAVED_WORK", "submodule sub")
    box.git(submodule, "push", "-q", "origin", "HEAD:refs/heads/saved")
    removed()


def test_changes_in_a_submodule_that_a_setting_hides(box, tree, submodule, refused):
    box.git(tree, "config", "submodule.sub.ignore", "all")
    write(submodule / "new")
    refused("WORKTREE_DIRTY", "sub")


def test_untracked_files_that_a_submodules_own_setting_hides(box, tree, submodule, refused):
    box.git(tree, "config", "--global", "status.showUntrackedFiles", "no")
    write(submodule / "new")
    refused("WORKTREE_DIRTY", "sub")


def test_flagged_edits_in_a_submodule(box, submodule, refused):
    box.git(submodule, "update-index", "--assume-unchanged", "f")
    write(submodule / "f", "hidden\n")
    refused("UNSAVED_WORK", "sub/f")


def test_a_repository_that_a_submodule_ignores(box, submodule, refused):
    box.repo("w/sub/vendor/lib")
    refused("UNSAVED_WORK", "sub/vendor/lib")


def test_a_stash_in_a_submodule(box, submodule, refused):
    write(submodule / "f", "stashed\n")
    box.git(submodule, "stash")
    refused("UNSAVED_WORK", "submodule sub")


def test_files_in_the_folder_of_a_submodule_that_was_never_filled(box, repo, tree, refused):
    box.submodule(repo)
    box.git(tree, "merge", "-q", "main")
    write(tree / "sub/notes")
    assert box.git(tree, "status", "--porcelain", "-uall") == ""
    refused("UNSAVED_WORK", "sub")


def test_a_lock(box, repo, tree, refused, removed):
    box.git(repo, "worktree", "lock", "--reason", "on a\x1b[2J USB disk", tree)
    refused("LOCKED", "USB disk", f"git worktree unlock {tree}")
    assert "\x1b" not in box.ctl(repo, "remove", "w").stderr
    removed("--force")


def test_every_reason_is_named_at_once(box, repo, tree, refused):
    box.git(repo, "worktree", "lock", tree)
    box.git(tree, "bisect", "start")
    write(tree / "new")
    refused("LOCKED", "uncommitted change", "paused bisect")


def test_a_branch_is_deleted_only_if_its_commits_are_elsewhere(box, repo, tree, refused, removed):
    box.commit(tree)
    refused("UNSAVED_WORK", "1 commit neither merged nor pushed", options=["--delete-branch"])
    box.git(repo, "merge", "-q", "--squash", "t")
    box.git(repo, "commit", "-qm", "squashed")
    removed("--delete-branch")
    assert box.git(repo, "branch", "--list", "t") == ""


def test_a_base_branch_is_never_deleted(box, repo, tree, removed):
    box.git(tree, "switch", "-qc", "develop")
    removed("--delete-branch", "--force")
    assert box.git(repo, "branch", "--list", "develop")


def test_a_failing_git_is_not_read_as_clean(box, repo, tree):
    write(repo / ".git/worktrees/w/index", "rubbish, and long enough to be read as an index\n")
    assert box.ctl(repo, "remove", "w").status != 0
    assert (tree / "f").exists()


def test_force_removes_a_worktree_whose_index_is_damaged(box, repo, tree, removed):
    write(repo / ".git/worktrees/w/index", "rubbish, and long enough to be read as an index\n")
    write(tree / "new")
    removed("--force")
    assert box.ctl(repo, "undo").status == 0
    assert (tree / "new").exists()


def test_force_never_takes_the_main_checkout(box, repo, tree):
    for name in (repo, "main", "repo"):
        ran = box.ctl(tree, "remove", "--force", name)
        assert ran.code == "GIT_REMOVE_FAILED"
        assert "main checkout" in ran.stderr
    assert (repo / "f").exists()


def test_force_never_takes_a_worktree_that_holds_the_repository(box, repo, tree):
    inner = repo.rename(tree / "repo")
    box.git(inner, "worktree", "repair")
    assert "contains the main checkout" in box.ctl(inner, "remove", "--force", "w").stderr
    assert (inner / "f").exists()


@pytest.mark.parametrize("damage", ["rm .git", "rm .git; git init -q", "cp ../other/.git ."])
def test_force_never_takes_a_folder_that_is_not_that_worktree(box, repo, tree, refused, damage):
    box.worktree(repo, "other")
    box.run("sh", "-c", damage, cwd=tree)
    refused("GIT_REMOVE_FAILED", "git worktree repair", options=["--force"])


@needs_root
@needs_program("bindfs")
def test_force_never_takes_a_mounted_folder_along(box, tree, refused):
    write(box.root / "shared/dataset")
    (tree / "data").mkdir()
    box.run("bindfs", box.root / "shared", tree / "data")
    box.defer(box.run, "umount", "-l", tree / "data")
    refused("GIT_REMOVE_FAILED", "mounted", options=["--force"])


def test_only_the_named_missing_worktree_is_dropped(box, repo, tree, removed):
    unmounted = box.worktree(repo, "unmounted")
    away = unmounted.rename(box.root / "tmp/away")
    box.run("rm", "-rf", tree)
    removed()
    box.ctl(repo, "create", "another")
    box.ctl(repo, "cleanup", "--all")
    away.rename(unmounted)
    assert box.git(unmounted, "status", "--porcelain", "--branch") == "## unmounted"


def test_staged_work_of_a_missing_worktree(box, tree, refused):
    write(tree / "new")
    box.git(tree, "add", "new")
    box.run("rm", "-rf", tree)
    refused("WORKTREE_DIRTY", "new")


def test_a_moved_worktree_is_sent_to_repair(box, tree, refused):
    moved = tree.rename(box.root / "w2")
    refused("UNSAVED_WORK", f"git worktree repair {moved}")


def test_worktrees_wiped_by_a_clean_in_the_parent_are_missing(box, repo):
    box.ctl(repo, "create", "a")
    box.git(repo, "clean", "-ffdxq")
    assert box.ctl(repo, "list", "--json").json["worktrees"][1]["missing"]
    assert box.ctl(repo, "remove", "a").status == 0


def test_a_name_that_could_mean_two_means_neither(box, repo, tree):
    box.worktree(repo, "x/w", "u")
    assert "could mean" in box.ctl(repo, "remove", "w").stderr
    assert len(oracle.worktrees(box, repo)) == 3


def test_of_several_the_safe_ones_go(box, repo, tree):
    write(box.worktree(repo, "dirty") / "new")
    ran = box.ctl(repo, "remove", "w", "dirty", "typo", "--json")
    assert ran.status == 1
    assert [each["id"] for each in ran.json["removed"]] == ["w"]
    assert {e["id"]: e["code"] for e in ran.json["kept"]} == {
        "dirty": "WORKTREE_DIRTY",
        "typo": "NOT_FOUND",
    }


def test_no_command_runs_if_a_nested_worktree_cannot_be_moved(box, repo, tree, refused):
    (box.worktree(repo, "w/inner") / ".git").unlink()
    box.git(repo, "config", "worktreed.preRemove", "touch ran")
    refused("GIT_REMOVE_FAILED", "kept inner", options=["--force"])


def test_an_agent_that_only_its_variable_gives_away_is_not_offered_force(box, repo):
    write(box.worktree(repo) / "unsaved")
    assert "--force" in box.ctl(repo, "remove", "w").stderr
    refused = box.ctl(repo, "remove", "w", env={"CLAUDECODE": "1"})
    assert (refused.code, "--force" in refused.stderr) == ("WORKTREE_DIRTY", False)
