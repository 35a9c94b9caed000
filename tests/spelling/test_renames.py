"""Files and branches whose names differ only in letter case or Unicode form lose no work."""

from pathlib import Path

import pytest

from tests.landing.scene import everything, land, refused, status, task, tip
from tests.rewind.turns import Scene, files_in
from tests.support.sandbox import script, write
from tests.support.sessions import Session
from worktreed.base.spelling import fold_name

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
RENAMES = {
    "staged": "git mv f F; echo edited > F",
    "unknown to git": "mv f x; mv x F; echo edited > F",
    "of a folder": "git mv sub other; git mv other SUB; echo edited > SUB/file",
}


def contents(tree):
    """Without the names' spelling, which git does not track unless it is told of a rename."""
    return {fold_name(path): found for path, found in files_in(tree).items()}


@pytest.fixture
def repo(box, disk):
    repo = box.repo()
    write(repo / COMPOSED)
    box.git(repo, "add", ".")
    box.commit(repo, "sub/file")
    box.git(repo, "config", "worktreed.root", "../trees")
    return repo


@pytest.mark.parametrize("rename", RENAMES)
def test_a_carry_moves_a_rename(box, repo, rename):
    clean = files_in(repo)
    box.run("sh", "-ec", RENAMES[rename], cwd=repo)
    before = files_in(repo), status(box, repo), box.git(repo, "ls-files", "--stage")
    ran = box.ctl(repo, "create", "t", "--carry")
    assert ran.status == 0, ran
    tree = Path(ran.stdout.strip())
    assert (files_in(tree), status(box, tree), box.git(tree, "ls-files", "--stage")) == before
    assert (files_in(repo), box.git(repo, "status", "--porcelain")) == (clean, "")


@pytest.mark.parametrize("rename", RENAMES)
def test_a_rewind_undoes_a_rename_and_can_be_taken_back(box, repo, rename):
    scene, start = Scene(box, repo), contents(repo)
    scene.turn(RENAMES[rename])
    later = contents(repo)
    ran = scene.ctl("rewind")
    assert (ran.status, contents(repo), scene.status()) == (0, start, []), ran
    scene.follow_hint(ran)
    assert contents(repo) == later


@pytest.mark.parametrize("rename", RENAMES)
def test_an_edit_under_a_new_case_is_guarded_and_rescued(box, repo, rename):
    box.stand_in(repo, "aider")
    box.run("sh", "-ec", RENAMES[rename], cwd=repo)
    work, me = contents(repo), Session(box, repo)
    assert [me.asks(f"rm -r {names}") for names in ("f sub", "F SUB")] == ["deny", "deny"]
    box.git(repo, "reset", "--hard")
    ran = box.ctl(repo, "rescue", "restore", "--lost")
    assert (ran.status, contents(repo)) == (0, work), ran


def test_a_file_that_only_changed_case_is_not_lost(box, repo):
    agent = box.stand_in(repo)
    write(repo / "notes", "work\n")
    agent.ctl("rescue", "list")
    (repo / "notes").rename(repo / "NOTES")
    assert agent.ctl("verdict").values("LOST_FILE") == []


def test_a_rename_keeps_a_file_the_sessions_own_and_never_makes_it_so(box, repo):
    box.stand_in(repo, "aider")
    me = Session(box, repo)
    me.write(repo / "mine")
    me.use("Bash", {"command": "mv mine MINE"}, lambda: (repo / "mine").rename(repo / "MINE"))
    assert me.asks("git clean -f") == "none"
    (repo / "f").rename(repo / "F")
    write(repo / "F", "one\ntheirs\n")
    me.edit(repo / "F", "one", "two")
    assert [me.asks(command) for command in ("git checkout f", "rm F")] == ["deny", "deny"]


@pytest.mark.parametrize("rename", ["staged", "of a folder"])
def test_a_landing_renames_in_the_targets_checkout_and_is_undone(box, repo, rename):
    tree, start = box.worktree(repo), files_in(repo)
    box.run("sh", "-ec", RENAMES[rename] + "; git commit -qam rename", cwd=tree)
    renamed = files_in(tree)
    land(box, repo, "w")
    assert (files_in(repo), status(box, repo)) == (renamed, "")
    assert box.ctl(repo, "undo", "@1").status == 0
    assert (files_in(repo), status(box, repo)) == (start, "")


@pytest.mark.parametrize(("landed", "work"), [("\u00e9.db", "E\u0301.DB"), ("d/new", "D")])
def test_a_landing_overwrites_no_untracked_file_of_another_spelling(box, repo, landed, work):
    tree = task(box, repo, **{landed: "landed\n"})
    write(repo / work, "work\n")
    assert refused(box, repo, [tree], "w").code == "TARGET_DIRTY"


def test_a_landing_of_two_names_for_one_file_overwrites_no_work(box, repo):
    tree = box.worktree(repo)
    blob = box.git(tree, "rev-parse", "HEAD:f")
    box.git(tree, "update-index", "--add", "--cacheinfo", f"100644,{blob},F")
    box.git(tree, "commit", "-qm", "as on Linux")
    write(repo / "f", "work\n")
    before = files_in(repo)
    assert (box.ctl(repo, "land", "w").code, files_in(repo)) == ("TARGET_DIRTY", before)


def test_a_branch_checked_out_under_another_case_is_not_moved_behind_its_back(box, repo):
    task(box, repo)
    box.git(repo, "switch", "-q", "MAIN")
    ran = box.ctl(repo, "land", "w")
    assert (ran.status, status(box, repo), (repo / "w.txt").exists()) == (0, "", True), ran


def test_a_killed_move_of_a_branch_checked_out_under_another_case_is_undone(box, repo):
    task(box, repo)
    box.git(repo, "switch", "-q", "MAIN")
    # When git locks the branch, the files have been written and the index has not.
    kill = 'grep -q refs/heads/main || exit 0; kill -9 "$LANDING"; exit 1'
    hook = script(repo / ".git/hooks/reference-transaction", kill)
    box.run("sh", "-c", "LANDING=$$ exec worktreectl --no-daemon land w", cwd=repo, check=False)
    assert (repo / "w.txt").exists()
    assert (repo / ".git/index.lock").exists()
    hook.unlink()
    ran = box.ctl(repo, "land", "w")
    assert (ran.status, status(box, repo), (repo / "w.txt").exists()) == (0, "", True), ran
    assert "was undone" in ran.stderr


def test_a_branch_checked_out_under_another_case_is_in_use(box, repo):
    box.git(repo, "branch", "topic")
    box.git(repo, "worktree", "add", "-q", "../w", "TOPIC")
    assert box.ctl(repo, "create", "topic").code == "BRANCH_CONFLICT"


def test_a_target_typed_in_another_case_is_refused(box, repo):
    tree = task(box, repo)
    before = everything(box, repo, tree), tip(box, repo)
    assert box.ctl(repo, "land", "w", "--into", "MAIN").status != 0
    assert (everything(box, repo, tree), tip(box, repo)) == before


def test_a_worktree_and_a_trashed_one_do_not_share_a_folder_or_a_branch(box, disk, repo):
    write(box.worktree(repo) / "work")
    assert box.ctl(repo, "remove", "w", "--force", "--delete-branch").status == 0
    twin = box.worktree(repo, "W")
    before = everything(box, twin)
    assert box.ctl(repo, "undo", "w").code == "WORKTREE_EXISTS"
    assert everything(box, twin) == before
    box.git(repo, "worktree", "remove", twin)
    box.git(repo, "branch", "-D", "W")
    assert box.ctl(repo, "undo", "w").status == 0
    assert (disk / "w/work").exists()


def test_a_file_is_guarded_owned_and_rescued_in_either_form_of_its_accent(box, repo):
    box.stand_in(repo, "aider")
    me = Session(box, repo)
    me.edit(repo / DECOMPOSED, "content", "mine")
    assert me.asks("git reset --hard") == "none"
    write(repo / COMPOSED, "theirs\n")
    assert me.asks(f"rm {DECOMPOSED}") == "deny"
    (repo / COMPOSED).unlink()
    assert box.ctl(repo, "rescue", "restore", DECOMPOSED.upper()).status == 0
    assert files_in(repo)[COMPOSED][1] == b"theirs\n"


def test_a_branch_in_another_unicode_form_is_refused(box, repo):
    box.git(repo, "branch", COMPOSED)
    assert box.ctl(repo, "create", DECOMPOSED, "--id", "new").code == "INVALID_NAME"
