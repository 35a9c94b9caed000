"""Snapshots that are taken while git is in the middle of its work."""

import pytest

from tests.support.sandbox import spy_on_git, write

COMMITTED = "a committed line\n" * 1000
WORK = COMMITTED + "my work\n"


@pytest.fixture
def lost(box, repo, client, settle):
    box.commit(repo, "f", COMMITTED)
    write(repo / "f", WORK)
    box.git(repo, "add", "f")
    settle()
    return lambda: box.ctl(repo, "verdict").values("LOST_FILE")


@pytest.mark.parametrize("written", [[0], [8192], [None], [0, 4096, None]], ids=str)
@pytest.mark.parametrize("reset_before", [False, True])
def test_a_wipe_seen_halfway_is_still_told_of_and_undone(
    box, repo, settle, lost, written, reset_before
):
    if reset_before:
        box.git(repo, "reset", "-q")
    for size in written:
        write(repo / "f", COMMITTED[:size])
        settle()
    box.git(repo, "reset", "-q", "--hard")
    assert lost() == ["f"]
    assert box.ctl(repo, "rescue", "restore", ".").status == 0
    assert (repo / "f").read_text() == WORK


@pytest.mark.parametrize("written", [[None], [0], [0, 4096, None]], ids=str)
def test_a_checkout_from_the_index_seen_halfway_is_told_of_and_undone(
    box, repo, settle, lost, written
):
    write(repo / "f", WORK + "not staged\n")
    settle()
    lock = write(repo / ".git/index.lock", "")
    for size in written:
        write(repo / "f", WORK[:size])
        settle()
    lock.unlink()
    box.git(repo, "checkout", "f")
    assert lost() == ["f"]
    assert box.ctl(repo, "rescue", "restore", "--lost").status == 0
    assert (repo / "f").read_text() == WORK + "not staged\n"


def test_a_checkout_from_the_index_just_after_the_scans_status_is_told_of(box, repo):
    box.stand_in(repo)
    write(repo / "f", WORK)
    box.git(repo, "add", "f")
    write(repo / "f", WORK + "not staged\n")
    assert box.ctl(repo, "rescue", "list", "--no-daemon").status == 0
    then_wipe = f'{box.real_git} "$@"; {box.real_git} -C {repo} checkout -q f; exit'
    spy_on_git(box, f'case "$*" in *" status "*) {then_wipe};; esac')
    assert box.ctl(repo, "rescue", "list", "--no-daemon").status == 0
    assert (repo / "f").read_text() == WORK
    assert box.ctl(repo, "verdict", "--no-daemon").values("LOST_FILE") == ["f"]


def test_a_line_removed_by_hand_and_then_staged_is_no_loss(box, repo, settle, lost):
    write(repo / "f", WORK + "one\ntwo\n")
    settle()
    write(repo / "f", WORK + "one\n")
    settle()
    box.run("sh", "-c", "touch f; git add f", cwd=repo)
    assert lost() == []


def test_a_stash_seen_halfway_is_no_loss(box, repo, settle, lost):
    box.git(repo, "stash", "store", box.git(repo, "stash", "create"))
    write(repo / "f", "")
    settle()
    box.git(repo, "reset", "-q", "--hard")
    assert lost() == []


@pytest.mark.parametrize(
    "keep",
    [
        "git commit -qam work",
        "git add f; git update-ref HEAD $(git commit-tree -p HEAD -m work $(git write-tree))",
        "git read-tree HEAD; git update-index --assume-unchanged f",
    ],
)
def test_a_second_edit_that_is_kept_is_no_glimpse(box, repo, settle, lost, keep):
    write(repo / "f", COMMITTED + "better work\n")
    settle()
    box.run("sh", "-c", keep, cwd=repo)
    assert lost() == []
    assert box.ctl(repo, "rescue", "show", "f").stdout.endswith("better work\n")
