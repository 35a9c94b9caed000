"""Work that has moved is not lost, and snapshots follow a checkout that has moved."""

import os
import shutil

import pytest

from tests.support.sandbox import write
from tests.support.snapshots import lost, saved

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.mark.parametrize("has_diverged", [False, True], ids=["same base", "merged in"])
@pytest.mark.parametrize("is_committed_there", [False, True], ids=["dirty", "committed"])
@pytest.mark.needs_posix_disk
def test_a_stash_popped_in_another_worktree_is_not_lost(
    box, repo, has_diverged, is_committed_there
):
    # With no daemon, no snapshot can be taken while the stash entry exists.
    box.env["WORKTREED_NO_DAEMON"] = "1"
    box.commit(repo, "f", LINES)
    other = box.worktree(repo, "other")
    if has_diverged:
        box.commit(other, "f", "theirs\n" + LINES)
    write(repo / "f", LINES + "mine\n")
    write(repo / "d/new", "new\n")
    box.stand_in(repo)
    assert saved(box, repo / "d/new") == "new\n"
    box.run("sh", "-c", "git stash -u && git -C ../other stash pop", cwd=repo)
    if is_committed_there:
        box.run("sh", "-c", "git add -A && git commit -qm moved", cwd=other)
    assert lost(box, repo) == []
    assert box.ctl(repo, "rescue", "restore", "--lost").code == "NOT_FOUND"
    assert box.git(repo, "status", "--porcelain") == ""
    assert saved(box, repo / "f") == LINES + "mine\n"


@pytest.mark.needs_posix_disk
def test_the_daemon_takes_a_popped_stash_for_no_loss(box, repo, settle):
    box.worktree(repo, "other")
    write(repo / "f", "edited\n")
    write(repo / "new", "new\n")
    settle()
    box.run("sh", "-c", "git stash -u && git -C ../other stash pop", cwd=repo)
    assert lost(box, repo) == []


def test_other_work_at_the_same_path_elsewhere_hides_no_loss(box, repo, settle):
    other = box.worktree(repo, "other")
    write(repo / "f", "one\nmine\n")
    settle()
    write(other / "f", "one\ntheirs\n")
    box.git(repo, "reset", "--hard")
    assert lost(box, repo) == ["f"]


def test_the_same_work_that_another_worktree_already_had_hides_no_loss(box, repo):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    write(box.worktree(repo, "other") / "f", "same\n")
    box.stand_in(repo)
    assert lost(box, repo) == []
    write(repo / "f", "same\n")
    assert saved(box, repo / "f") == "same\n"
    box.git(repo, "reset", "--hard")
    assert lost(box, repo) == ["f"]
    assert box.ctl(repo, "rescue", "restore", ".").status == 0
    assert (repo / "f").read_text() == "same\n"


@pytest.fixture
def wiped(box, repo, settle):
    write(repo / "f", "work\n")
    settle()
    box.git(repo, "reset", "--hard")
    assert lost(box, repo) == ["f"]


@pytest.mark.parametrize("where", ["renamed", "another parent", "another file system"])
def test_snapshots_follow_a_moved_repository(box, repo, wiped, where):
    if where == "another file system":
        moved = box.other_file_system() / "repo"
    else:
        moved = box.root / ("renamed" if where == "renamed" else "parent/repo")
    moved.parent.mkdir(exist_ok=True)
    box.run("mv", repo, moved)
    listed = box.ctl(moved, "rescue", "list", "--json").json
    assert [each["changed"] for each in listed["snapshots"]] == [["f"]]
    assert box.ctl(moved, "rescue", "restore", "--lost").status == 0
    assert (moved / "f").read_text() == "work\n"
    assert not repo.exists()


@pytest.mark.needs_posix_disk
def test_a_new_repository_at_the_old_path_takes_none_of_them(box, repo, wiped):
    moved = repo.rename(box.root / "moved")
    box.repo()
    assert saved(box, moved / "f") == "work\n"
    assert saved(box, repo / "f") is None


@pytest.mark.parametrize("place", ["beside", "repo/vendor/inside"])
def test_a_repository_made_in_the_same_second_takes_none_of_a_deleted_ones(box, repo, place):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    deleted = box.repo(place)
    for each in (repo, deleted):
        os.utime(each / ".git/description", (1_700_000_000, 1_700_000_000))
    if place == "beside":
        write(repo / "other")
        box.stand_in(repo).ctl("rescue", "list")
    write(deleted / "f", "work\n")
    box.stand_in(deleted).ctl("rescue", "list")
    shutil.rmtree(deleted)
    assert (saved(box, repo / "f"), saved(box, deleted / "f")) == (None, "work\n")


def test_a_copy_takes_nothing_from_its_original(box, repo, wiped):
    box.run("cp", "-a", repo, box.root / "copy")
    assert saved(box, box.root / "copy/f") is None
    assert saved(box, repo / "f") == "work\n"


@pytest.mark.parametrize("name", ["w", "not-utf-8-\udcff"], ids=ascii)
@pytest.mark.needs_posix_disk("not-utf-8")
def test_snapshots_follow_a_moved_worktree(box, repo, name):
    tree, moved = box.worktree(repo, name, "w"), box.root / "moved"
    write(tree / "f", "work\n")
    box.stand_in(tree).ctl("rescue", "list")
    box.git(repo, "worktree", "move", tree, moved)
    box.git(moved, "reset", "--hard")
    assert lost(box, moved) == ["f"]


def test_those_of_a_deleted_worktree_move_with_the_repository_around_it(box, repo, wiped):
    tree = box.worktree(repo, "repo/inner")
    write(tree / "f", "inner work\n")
    box.stand_in(tree).ctl("rescue", "list")
    shutil.rmtree(tree)
    moved = repo.rename(box.root / "moved")
    assert saved(box, moved / "inner/f") == "inner work\n"


def test_they_follow_where_only_a_deleted_inner_worktree_had_any(box, repo):
    tree = box.worktree(repo, "repo/inner")
    write(tree / "f", "inner work\n")
    box.stand_in(tree).ctl("rescue", "list")
    shutil.rmtree(tree)
    moved = repo.rename(box.root / "moved")
    assert saved(box, moved / "inner/f") == "inner work\n"
