"""A removed worktree's files that stay on another file system than the git directory."""

import shutil
from pathlib import Path

import pytest

from tests.lifecycle.states import a_bit_of_everything, picture
from tests.support.sandbox import write


def entries(box, repo):
    return {each["id"]: each for each in box.ctl(repo, "trash", "list", "--json").json["entries"]}


def removed_from(box, repo, place):
    """Returns the picture of it from before."""
    a_bit_of_everything(box, box.worktree(repo, place))
    before = picture(box, place)
    assert box.ctl(repo, "remove", "--force", place).status == 0
    return before


@pytest.fixture
def far(box):
    return box.other_file_system()


@pytest.mark.parametrize("around", ["a worktree", "another repository"])
@pytest.mark.needs_posix_disk
def test_git_clean_in_the_checkout_around_them_spares_them(box, repo, far, around):
    outer = box.worktree(repo, far / "outer") if around == "a worktree" else box.repo(far / "outer")
    before = removed_from(box, repo, tree := outer / "trees/w")
    assert box.git(outer, "status", "--porcelain") == ""
    box.git(outer, "clean", "-fdx")
    assert box.ctl(repo, "undo").status == 0
    assert picture(box, tree) == before


@pytest.mark.needs_posix_disk
def test_they_survive_the_deletion_of_the_worktree_that_they_were_in(box, repo, far):
    outer = box.worktree(repo, far / "outer")
    before = removed_from(box, repo, tree := outer / "w")
    assert box.ctl(repo, "remove", "--force", "outer").status == 0
    assert box.ctl(repo, "trash", "empty", "outer").status == 0
    assert list(entries(box, repo)) == ["w"]
    assert box.ctl(repo, "undo").status == 0
    assert picture(box, tree) == before


@pytest.mark.needs_posix_disk
def test_another_repository_does_not_delete_them_with_its_own_worktree(box, repo, far):
    outer = box.worktree(other := box.repo("other"), far / "outer")
    before = removed_from(box, repo, tree := outer / "w")
    assert box.ctl(other, "remove", "--force", "outer").status == 0
    assert "another" in box.ctl(other, "trash", "empty").stderr
    assert box.ctl(other, "undo").status == box.ctl(repo, "undo").status == 0
    assert picture(box, tree) == before


@pytest.mark.needs_posix_disk
def test_a_copy_of_the_repository_neither_deletes_nor_takes_them(box, repo, far):
    before = removed_from(box, repo, tree := far / "w")
    box.run("cp", "-a", repo, copy := box.root / "copy")
    assert str(repo) in entries(box, copy)["w"]["problem"]
    assert box.ctl(copy, "undo").code == "UNDO_FAILED"
    assert "kept the files" in box.ctl(copy, "trash", "empty").stderr
    assert box.ctl(repo, "undo").status == 0
    assert picture(box, tree) == before


def test_a_moved_repository_still_owns_them(box, repo, far):
    removed_from(box, repo, far / "a")
    removed_from(box, repo, far / "b")
    (box.root / "deeper").mkdir()
    moved = repo.rename(box.root / "deeper/moved")
    assert box.ctl(moved, "undo").status == box.ctl(moved, "trash", "empty").status == 0
    assert [path.name for path in far.iterdir()] == ["b"]
    assert (far / "b/f").read_text() == "edited\n"


def test_the_list_says_when_they_are_gone(box, repo, far):
    removed_from(box, repo, far / "w")
    shutil.rmtree(Path(entries(box, repo)["w"]["files"]).parent)
    entry = entries(box, repo)["w"]
    assert (entry["files"], "is missing" in entry["problem"]) == (None, True)
    assert "cannot be restored" in box.ctl(repo, "trash", "list").stdout


def test_they_say_whose_they_are(box, repo, far):
    removed_from(box, repo, far / "w")
    (label,) = far.glob(".worktreed-trash/*/owner.json")
    assert f"{repo}/.git" in label.read_text()
    assert "worktreectl undo" in label.read_text()


def test_emptying_the_trash_leaves_nothing_of_ours_on_that_disk(box, repo, far):
    write(far / "unrelated")
    removed_from(box, repo, far / "w")
    assert box.ctl(repo, "trash", "empty").status == 0
    assert [path.name for path in far.iterdir()] == ["unrelated"]
