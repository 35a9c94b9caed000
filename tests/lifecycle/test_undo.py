"""The trash gives back everything, overwrites nothing, and deletes only its own."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.lifecycle.states import (
    PAUSES,
    a_bit_of_everything,
    collect_garbage,
    pause_rebase,
    picture,
)
from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import write
from tests.support.users import needs_ref_files, without_privileges


@pytest.fixture
def tree(box, repo):
    tree = box.worktree(repo, branch="t")
    a_bit_of_everything(box, tree)
    return tree


def succeed(box, cwd, *words):
    ran = box.ctl(cwd, *words)
    assert ran.status == 0, ran
    return ran


def trash(box, repo):
    return succeed(box, repo, "trash", "list", "--json").json["entries"]


def round_trip(box, repo, tree):
    before = picture(box, tree)
    removal = succeed(box, repo, "remove", "--force", "--delete-branch", "--json", tree).json
    assert not tree.exists()
    collect_garbage(box, repo)
    succeed(box, repo, "undo")
    assert picture(box, tree) == before
    box.git(repo, "fsck", "--no-dangling")
    assert trash(box, repo) == []
    return removal["removed"][0]


NAMES = st.sampled_from(["f", "a b", "d/e/f", "-x", "new\nline", "\udcff", ".env", "vendor/lib"])
STEPS = st.sampled_from(
    [
        'echo "$2" >> "$1"',
        'echo "$2" > "$1"; git add -f -- "$1"',
        'echo "$2" > "$1"; git add -f -- "$1"; echo later > "$1"',
        'echo "$2" > "$1"; git add -fN -- "$1"',
        'echo "$2" > "$1"; git add -f -- "$1"; git commit -m "$2"',
        'echo "$2" > "$1"; git add -f -- "$1"; git commit -m "$2"; git reset --hard HEAD~',
        'echo "$2" >> "$1"; chmod 751 -- "$1"',
        'ln -sf "nowhere $2" "./$1"',
        'rm -f -- "$1"',
        'git rm --cached -- "$1"',
        'git mv -- "$1" "moved $2"',
        'git update-index --skip-worktree -- "$1"; echo "$2" >> "$1"',
        'git update-index --assume-unchanged -- "$1"; echo "$2" >> "$1"',
        'git update-ref refs/worktree/kept $(git commit-tree -m "$2" $(git write-tree))',
        "git update-index --split-index",
        "git switch --detach",
        'mkdir -p "empty $2"',
    ]
)


@seed(HUNT)
@settings(max_examples=longer(15))
@given(
    pause=st.sampled_from([None, *PAUSES]),
    steps=st.lists(st.tuples(STEPS, NAMES), min_size=2, max_size=8),
)
def test_any_state_survives_a_forced_removal_and_a_garbage_collection(box, pause, steps):
    home = Path(tempfile.mkdtemp(dir=box.root)).name
    repo = box.repo(f"{home}/repo")
    tree = box.worktree(repo, f"{home}/w")
    if pause:
        pause(box, tree)
    for number, (step, name) in enumerate(steps):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        box.run("sh", "-c", step, "sh", name, f"step {number}", cwd=tree, check=False)
    round_trip(box, repo, tree)


@pytest.mark.parametrize("pause", PAUSES)
def test_a_paused_operation_can_be_ended_afterwards(box, repo, pause):
    tree = box.worktree(repo)
    pause(box, tree)
    assert round_trip(box, repo, tree)["branchDeleted"]
    command = pause.__name__.removeprefix("pause_").partition("_with")[0].replace("_", "-")
    if command in ("merge", "cherry-pick", "am"):
        write(tree / "contested", "resolved\n")
        box.git(tree, "add", "contested")
    ending = "reset" if command == "bisect" else "--continue"
    box.git(tree, command, ending, env={"GIT_EDITOR": "true"})
    assert box.git(tree, "branch", "--show-current") == "w"
    if "autostash" in pause.__name__:
        assert (tree / "rebased").read_text() == "only in the autostash\n"


def test_a_conflict_can_be_brought_back_after_it_was_resolved_and_committed(box, repo):
    tree = box.worktree(repo)
    box.commit(repo, "f", "theirs\n")
    write(tree / "f", "stashed, and dropped\n")
    box.git(tree, "stash")
    box.git(tree, "merge", "-q", "main")
    box.git(tree, "stash", "pop", check=False)
    box.git(tree, "stash", "drop")
    write(tree / "f", "resolved\n")
    box.git(tree, "add", "f")
    round_trip(box, repo, tree)
    box.git(tree, "checkout", "-m", "f")
    assert "stashed, and dropped" in (tree / "f").read_text()


def test_an_unforced_removal_keeps_ignored_files_too(box, repo):
    tree = box.worktree(repo)
    write(tree / ".env", "SECRET=1\n")
    assert "worktreectl undo @1\n" in succeed(box, repo, "remove", "w").stderr
    succeed(box, repo, "undo", "w")
    assert (tree / ".env").read_text() == "SECRET=1\n"


@needs_ref_files
def test_a_deleted_branch_comes_back_with_its_upstream_and_reflog(box, repo, tree):
    box.git(tree, "branch", "-u", "main")
    reflog = box.git(repo, "reflog", "--format=%H %gs", "t")
    round_trip(box, repo, tree)
    assert box.git(tree, "rev-parse", "--abbrev-ref", "@{u}") == "main"
    assert box.git(repo, "reflog", "--format=%H %gs", "t").endswith(reflog)


def test_commits_whose_branch_was_deleted_under_it_survive(box, repo, tree):
    commit = box.commit(tree, "stranded")
    box.git(repo, "update-ref", "-d", "refs/heads/t")
    succeed(box, repo, "remove", "--force", "w")
    collect_garbage(box, repo)
    succeed(box, repo, "undo")
    assert box.git(repo, "show", f"{commit}:stranded") == "more"


def test_the_trash_adds_no_ref_for_a_mirror_to_push(box, repo, tree):
    succeed(box, repo, "remove", "--force", "--delete-branch", "w")
    assert box.git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


@pytest.mark.parametrize("purged", [False, True])
def test_a_rewritten_base_is_no_obstacle_until_its_old_commits_are_purged(box, repo, purged):
    box.commit(repo)
    tree = box.worktree(repo)
    a_bit_of_everything(box, tree)
    before = picture(box, tree)
    succeed(box, repo, "remove", "--force", "--delete-branch", "w")
    box.git(repo, "commit", "-q", "--amend", "-m", "reworded")
    if purged:
        collect_garbage(box, repo)
        ran, (entry,) = box.ctl(repo, "undo"), trash(box, repo)
        assert ran.code == "UNDO_FAILED"
        assert entry["files"] in ran.stderr
        assert Path(entry["files"], "f").read_text() == "edited\n"
    else:
        box.git(repo, "gc", "-q", "--prune=now")
        succeed(box, repo, "undo")
        assert picture(box, tree) == before


def test_a_branch_with_no_commit_yet(box, repo):
    tree = box.worktree(repo)
    box.git(tree, "switch", "-q", "--orphan", "fresh")
    write(tree / "new", "staged\n")
    box.git(tree, "add", "new")
    succeed(box, repo, "remove", "--force", "w")
    collect_garbage(box, repo)
    succeed(box, repo, "undo")
    assert box.git(tree, "show", ":new") == "staged"


def test_nested_worktrees_and_repositories_come_back(box, repo, tree):
    inner, nested = box.worktree(repo, "w/data/inner"), box.repo("w/vendor/lib")
    a_bit_of_everything(box, inner)
    before = picture(box, inner), oracle.contents(nested)
    succeed(box, repo, "remove", "--force", "w")
    assert len(oracle.worktrees(box, repo)) == 1
    collect_garbage(box, repo)
    succeed(box, repo, "undo")
    assert (picture(box, inner), oracle.contents(nested)) == before


@pytest.mark.parametrize("name_taken", [False, True])
def test_submodule_work_comes_back(box, repo, name_taken):
    box.submodule(repo)
    tree = box.worktree(repo)
    box.git(tree, "submodule", "update", "-q", "--init")
    a_bit_of_everything(box, tree / "sub")
    before = box.git(tree / "sub", "status", "--porcelain=v2", "--branch")
    succeed(box, repo, "remove", "--force", "w")
    if name_taken:
        box.worktree(repo, "x/w", "namesake")
    succeed(box, repo, "undo")
    assert box.git(tree / "sub", "status", "--porcelain=v2", "--branch") == before
    assert box.git(tree, "status", "--porcelain", "--branch") == "## w\n M sub"


@pytest.fixture
def other_disk(box):
    return box.other_file_system()


@pytest.mark.needs_posix_disk
def test_a_worktree_on_another_file_system(box, repo, other_disk):
    tree = box.worktree(repo, other_disk / "w")
    a_bit_of_everything(box, tree)
    round_trip(box, repo, tree)
    assert list(other_disk.iterdir()) == [tree]
    succeed(box, repo, "remove", "--force", "w")
    succeed(box, repo, "trash", "empty")
    assert list(other_disk.iterdir()) == []


def test_the_trash_moves_with_the_repository(box, repo):
    write(Path(succeed(box, repo, "create", "a").stdout.strip()) / "new")
    succeed(box, repo, "remove", "--force", "a")
    moved = repo.rename(box.root / "moved")
    succeed(box, moved, "undo")
    assert box.git(moved / ".claude/worktrees/a", "status", "--porcelain") == "?? new"
    assert not repo.exists()


@pytest.mark.parametrize("root", ["absolute", "beside"])
def test_a_worktree_outside_returns_where_it_was_after_the_repository_moved(box, repo, root):
    box.git(repo, "config", "worktreed.root", box.root / "far" if root == "absolute" else "../far")
    write((tree := Path(succeed(box, repo, "create", "a").stdout.strip())) / "new")
    succeed(box, repo, "remove", "--force", "a")
    (box.root / "deeper").mkdir()
    moved = repo.rename(box.root / "deeper/moved")
    assert succeed(box, moved, "trash", "list", "--json").json["entries"][0]["path"] == str(tree)
    succeed(box, moved, "undo")
    assert box.git(tree, "status", "--porcelain") == "?? new"


def test_a_worktree_beside_the_repository_follows_a_move_of_the_folder_that_has_both(box):
    repo = box.repo("project/repo")
    write(box.worktree(repo, "project/w") / "new")
    succeed(box, repo, "remove", "--force", "w")
    moved = repo.parent.rename(box.root / "moved")
    succeed(box, moved / "repo", "undo")
    assert box.git(moved / "w", "status", "--porcelain") == "?? new"


@pytest.mark.parametrize("order", [("copy", "project"), ("project", "copy")], ids=" then ".join)
def test_a_copy_of_the_folder_that_has_both_restores_into_itself(box, order):
    repo = box.repo("project/repo")
    write(box.worktree(repo, "project/w") / "new")
    succeed(box, repo, "remove", "--force", "w")
    box.run("cp", "-a", repo.parent, box.root / "copy")
    for folder in (box.root / name for name in order):
        succeed(box, folder / "repo", "undo")
        assert box.git(folder / "w", "status", "--porcelain") == "?? new"
        assert box.git(folder / "w", "rev-parse", "--git-common-dir") == f"{folder}/repo/.git"


@needs_lfs
@pytest.mark.parametrize("storage", ["usual", "on another disk"])
def test_lfs_content_survives_a_prune(box, storage):
    repo, _ = box.clone()
    if storage != "usual":
        box.git(repo, "config", "lfs.storage", box.other_file_system())
    track_with_lfs(box, repo)
    tree = box.worktree(repo)
    older = box.commit(tree, "big.bin", "older\n")
    box.commit(tree, "big.bin", "newer\n")
    write(tree / "big.bin", "staged\n")
    box.git(tree, "add", "big.bin")
    write(tree / "big.bin", "edited\n")
    succeed(box, repo, "remove", "--force", "--delete-branch", "w")
    collect_garbage(box, repo)
    assert ", 1 retained" in box.git(repo, "lfs", "prune")
    succeed(box, repo, "undo")
    for revision, content in {older: "older", "HEAD": "newer", "": "staged"}.items():
        assert box.git(tree, "cat-file", "--filters", f"{revision}:big.bin") == content


@pytest.mark.needs_posix_disk
def test_a_failure_after_a_nested_worktree_has_gone_reports_that_too(box, repo):
    outer, inner = box.worktree(repo, "parent/outer"), box.worktree(repo, "parent/outer/inner")
    outer.parent.chmod(0o555)
    words = "worktreectl", "--no-daemon", "remove", "--force", "outer", "--json"
    ran = box.run(*without_privileges(*words), cwd=repo, check=False)
    outer.parent.chmod(0o755)
    assert ran.status == 1
    assert [each["id"] for each in ran.json["removed"]] == ["inner"]
    assert [each["id"] for each in ran.json["kept"]] == ["outer"]
    succeed(box, repo, "undo")
    assert box.git(inner, "branch", "--show-current") == "inner"


def test_undo_takes_all_of_the_last_command_then_the_one_before(box, repo):
    trees = [box.worktree(repo, name) for name in "abc"]
    succeed(box, repo, "remove", "a")
    succeed(box, repo, "remove", "b", "c")
    succeed(box, repo, "undo")
    assert [tree.exists() for tree in trees] == [False, True, True]
    succeed(box, repo, "undo")
    assert trees[0].exists()
    assert box.ctl(repo, "undo").code == "NOT_FOUND"


def test_each_removal_of_one_name_can_be_chosen(box, repo):
    for content in ("older", "newer"):
        write(box.worktree(repo, "w", content) / ".env", content)
        succeed(box, repo, "remove", "w")
    succeed(box, repo, "undo", trash(box, repo)[1]["name"])
    assert (box.root / "w/.env").read_text() == "older"


@pytest.mark.parametrize("made", ["mkdir ../w", "ln -s x ../w", "git worktree add -b new ../w"])
@pytest.mark.needs_posix_disk("ln -s")
def test_a_path_taken_since_is_not_overwritten(box, repo, tree, made):
    succeed(box, repo, "remove", "--force", "w")
    box.run("sh", "-c", made, cwd=repo)
    before = oracle.contents(tree)
    assert box.ctl(repo, "undo").code == "WORKTREE_EXISTS"
    assert oracle.contents(tree) == before
    assert len(trash(box, repo)) == 1


@pytest.mark.parametrize(
    "since", ["git branch t", "git branch t/x", "git worktree add -b t ../x/w $0"]
)
def test_a_branch_made_since_is_not_moved(box, repo, tree, since):
    before, head = picture(box, tree), box.git(tree, "rev-parse", "HEAD")
    succeed(box, repo, "remove", "--force", "--delete-branch", "w")
    box.run("sh", "-c", since, head, cwd=repo)
    refs = box.git(repo, "for-each-ref")
    assert "detached" in succeed(box, repo, "undo").stderr
    assert box.git(repo, "for-each-ref") == refs
    assert (str(tree), head, None) in oracle.worktrees(box, repo)
    assert picture(box, tree)["staged"] == before["staged"]


@pytest.mark.parametrize("ending", ["--abort", "--continue"])
def test_a_restored_rebase_cannot_drop_what_its_branch_gained_since(box, repo, ending):
    tree = box.worktree(repo, branch="t")
    pause_rebase(box, tree)
    succeed(box, repo, "remove", "--force", "t")
    box.git(repo, "worktree", "add", "-q", "../again", "t")
    since = box.commit(box.root / "again")
    assert "detached" in succeed(box, repo, "undo").stderr
    box.git(tree, "rebase", ending)
    assert box.git(repo, "rev-parse", "t") == since
    assert box.git(tree, "branch", "--show-current") == ""


def test_git_in_a_trashed_tree_reaches_no_repository(box, repo, tree):
    succeed(box, repo, "remove", "--force", "w")
    box.worktree(repo, "w", "namesake")
    (entry,) = trash(box, repo)
    assert box.run("git", "rev-parse", "--git-dir", cwd=entry["files"], check=False).status


def backdate(repo, name, days):
    file = repo / ".git/worktreed/trash" / name.rpartition("@")[2] / "entry.json"
    entry = json.loads(file.read_text())
    file.write_text(json.dumps({**entry, "removedAt": entry["removedAt"] - int(days * 86400)}))


def test_the_next_removal_expires_what_is_over_seven_days_old(box, repo):
    for name in "abcd":
        box.worktree(repo, name)
    succeed(box, repo, "remove", "a", "b")
    for entry in trash(box, repo):
        backdate(repo, entry["name"], {"a": 7.1, "b": 6.9}[entry["id"]])
    succeed(box, repo, "cleanup", "--dry-run")
    assert len(trash(box, repo)) == 2
    succeed(box, repo, "remove", "c")
    assert [entry["id"] for entry in trash(box, repo)] == ["c", "b"]
    box.git(repo, "config", "worktreed.trashDays", "a week")
    assert "worktreed.trashDays" in box.ctl(repo, "remove", "d").stderr
    box.git(repo, "config", "worktreed.trashDays", "1")
    succeed(box, repo, "cleanup")
    assert [entry["id"] for entry in trash(box, repo)] == ["c"]


@pytest.mark.needs_posix_disk
def test_emptying_follows_no_link_and_passes_read_only_folders(box, repo, tree):
    shared = write(box.root / "shared/dataset", "precious\n").parent
    (tree / "data").symlink_to(shared)
    write(tree / "vendor/module/file").parent.joinpath("link").symlink_to(shared)
    (tree / "vendor/module").chmod(0o555)
    shared.chmod(0o555)
    box.worktree(repo, "other")
    succeed(box, repo, "remove", "--force", "w", "other")
    emptied = box.run(
        *without_privileges("worktreectl", "--no-daemon", "trash", "empty", "w"), cwd=repo
    )
    assert emptied.stderr == ""
    assert ((shared / "dataset").read_text(), shared.stat().st_mode & 0o777) == (
        "precious\n",
        0o555,
    )
    assert [entry["id"] for entry in trash(box, repo)] == ["other"]
    assert len(list((repo / ".git/worktreed/trash").iterdir())) == 1


def test_the_size_shown_is_that_on_disk(box, repo, tree):
    (tree / "big.db").write_bytes(os.urandom(3_000_000))
    succeed(box, repo, "remove", "--force", "w")
    on_disk = int(box.run("du", "-sB1", repo / ".git/worktreed/trash").stdout.split()[0])
    assert trash(box, repo)[0]["bytes"] == pytest.approx(on_disk, rel=0.01)


@pytest.mark.parametrize("change", [{"format": 99}, {"holder": "/"}, {"id": None}])
def test_an_entry_that_is_damaged_or_newer_is_never_deleted(box, repo, tree, change):
    succeed(box, repo, "remove", "--force", "w")
    file = repo / ".git/worktreed/trash/1/entry.json"
    if "holder" in change:
        change = {"holder": str(box.repo("innocent"))}
    file.write_text(json.dumps({**json.loads(file.read_text()), **change}))
    before = oracle.contents(file.parent)
    succeed(box, repo, "trash", "empty")
    assert "left alone" in succeed(box, repo, "trash", "list").stderr
    assert oracle.contents(file.parent) == before
