"""Noticing that work has gone, and bringing it back."""

import shutil

import pytest

from tests.support.sandbox import write
from tests.support.snapshots import lost
from tests.support.terminal import Terminal


def rescue(box, tree, *args):
    ran = box.ctl(tree, "rescue", *args)
    assert ran.status == 0, ran
    return ran


@pytest.fixture
def work(box, repo, settle):
    box.commit(box.worktree(repo, "other"), "f", "theirs\n")
    box.commit(repo, "f", "committed a moment ago\n")
    write(repo / "f", "edited\n")
    write(repo / "d/new", "new\n")
    settle()


@pytest.mark.parametrize(
    ("command", "gone"),
    [
        ("git reset --hard", ["f"]),
        ("git add -A; git reset --hard", ["d/new", "f"]),
        ("git clean -fd", ["d/new"]),
        ("git checkout -f --detach other", ["f"]),
        ("git reset --hard other", ["f"]),
        ("git show HEAD:f > f", ["f"]),
        ("rm f", ["f"]),
        ("git reset --hard; echo mine >> f", ["f"]),
        ("git checkout other -- f", ["f"]),
        ("git reset --hard; git cherry-pick -Xtheirs other", ["f"]),
        ("echo later >> f; git add f", []),
        ("git reset; echo later >> f", []),
        ("rm f; mkdir f", ["f"]),
        ("git stash -u; git stash drop", ["d/new", "f"]),
        ("git stash; git clean -fd", ["d/new"]),
        ("git commit -am x; git clean -fd", ["d/new"]),
        ("git -C ../other rm f; git -C ../other stash; git checkout f", ["f"]),
        ("git add -A; git commit -m x", []),
        ("echo later >> f; git commit -am x", []),
        ("git add -A; git commit -m x; git checkout --detach other", []),
        ("git stash -u", []),
        ("echo later >> d/new; git stash -u", []),
        ("git rebase --autostash other", []),
        ("mv d e", []),
        ("mv d e; git add e; git commit -m x", []),
        ("echo d > .gitignore", []),
        ("echo later >> f", []),
    ],
)
def test_the_next_verdict_tells_of_work_that_was_neither_committed_nor_stashed(
    box, repo, work, command, gone
):
    box.run("sh", "-c", command, cwd=repo, check=False)
    assert lost(box, repo) == gone


@pytest.mark.parametrize("edited_since", [False, True])
def test_the_line_that_it_gives_brings_them_back(box, repo, client, work, settle, edited_since):
    write(repo / "-it's odd", "odd\n")
    settle()
    box.run("sh", "-c", "git reset --hard; git clean -fd", cwd=repo)
    settle()
    if edited_since:
        write(repo / "f", "someone else's\n")
    (line,) = box.ctl(repo, "verdict").values("LOST_RESTORE")
    assert line in box.ctl(repo, "verdict", "--format", "summary").stdout
    assert client.call("verdict", path=repo)["lost"]["restore"] == line
    assert "d/new (snapshot" in rescue(box, repo, "list").stdout
    box.run("sh", "-c", line)
    assert [(repo / n).read_text() for n in ("f", "d/new", "-it's odd")] == [
        "edited\n",
        "new\n",
        "odd\n",
    ]
    assert lost(box, repo) == []


def test_a_sha256_repository_tells_a_committed_rename_from_a_loss(box, client):
    repo = box.repo("long", "--object-format=sha256")
    box.stand_in(repo)
    for name in ("renamed", "wiped"):
        write(repo / name, name)
    client.call("rescue.list", path=repo)
    box.run("sh", "-c", "mv renamed g; git add g; git commit -m g; rm wiped", cwd=repo)
    assert lost(box, repo) == ["wiped"]


def test_work_that_comes_back_by_itself_is_lost_no_longer(box, repo, work):
    (repo / "d").rename(box.root / "aside")
    assert lost(box, repo) == ["d/new"]
    (box.root / "aside").rename(repo / "d")
    assert lost(box, repo) == []


def test_an_earlier_version_and_the_way_back_from_it(box, repo, work, settle):
    first = rescue(box, repo, "list", "--json").json["snapshots"][0]["id"]
    write(repo / "f", "second\n")
    write(repo / "later", "later\n")
    settle()
    assert rescue(box, repo, "show", "f").stdout == "second\n"
    assert rescue(box, repo, "show", "--at", str(first), "f").stdout == "edited\n"
    shown = rescue(box, repo, "show", "--at", str(first), "--json").json
    assert [file["path"] for file in shown["files"]] == ["d/new", "f"]

    box.git(repo, "config", "worktreed.snapshots", "false")
    write(repo / "f", "in no snapshot\n")
    saved_as = rescue(box, repo / "d", "restore", "--at", str(first), "..", "--json").json[
        "savedAs"
    ]
    assert [(repo / name).read_text() for name in ("f", "later")] == ["edited\n", "later\n"]
    rescue(box, repo, "restore", "f", "--at", str(saved_as))
    assert (repo / "f").read_text() == "in no snapshot\n"


def test_a_folder_leaves_out_what_was_committed_and_a_repeat_changes_nothing(box, repo, work):
    box.git(repo, "commit", "-qam", "saved")
    box.commit(repo, "f", "moved on\n")
    shutil.rmtree(repo / "d")
    assert rescue(box, repo, "restore", ".").stdout.startswith("Restored d/new from snapshot")
    assert rescue(box, repo, "restore", ".").stdout == "1 file had that content already\n"
    assert (repo / "f").read_text() == "moved on\n"
    for _ in range(2):
        rescue(box, repo, "restore", "f")
        assert (repo / "f").read_text() == "edited\n"


@pytest.mark.parametrize("obstacle", ["link", "folder", "large"])
@pytest.mark.needs_posix_disk("link")
def test_it_overwrites_nothing_that_it_cannot_save_and_follows_no_link(box, repo, work, obstacle):
    box.run("sh", "-c", "git reset --hard; git clean -fd", cwd=repo)
    assert lost(box, repo) == ["d/new", "f"]
    if obstacle == "link":
        (repo / "d").symlink_to(box.home)
    elif obstacle == "folder":
        write(repo / "d/new/mine")
    else:
        write(repo / "d/new", "x" * (11 << 20))
    ran = box.ctl(repo, "rescue", "restore", "--lost")
    assert (ran.status, ran.code) == (1, "RESTORE_FAILED")
    assert (repo / "f").read_text() == "edited\n"
    assert not (box.home / "new").exists()
    assert lost(box, repo) == ["d/new"]


def test_snapshots_outlive_a_wiped_checkout(box, repo, work):
    shutil.rmtree(repo)
    assert rescue(box, box.root, "list", "-C", repo, "--json").json["snapshots"]
    rescue(box, box.root, "restore", "repo")
    assert [(repo / name).read_text() for name in ("f", "d/new")] == ["edited\n", "new\n"]


@pytest.mark.needs_posix_disk
def test_a_removed_worktrees_work_is_no_loss_to_the_next_at_its_path(box, repo, client):
    tree = box.worktree(repo, "repo/.claude/worktrees/w")
    write(tree / "new", "new\n")
    box.stand_in(tree).ctl("rescue", "list")
    box.git(repo, "worktree", "remove", "--force", tree)
    assert rescue(box, repo, "show", tree / "new").stdout == "new\n"
    box.worktree(repo, "repo/.claude/worktrees/w", "again")
    assert lost(box, tree) == []
    assert rescue(box, tree, "show", "new").stdout == "new\n"


def test_a_damaged_version_is_refused(box, repo, work):
    box.git(repo, "checkout", "f")
    for path in box.state.glob("snapshots/objects/??/*"):
        path.write_bytes(path.read_bytes()[:-3])
    assert "damaged" in box.ctl(repo, "rescue", "restore", "f").stderr
    assert (repo / "f").read_text() == "committed a moment ago\n"


def test_a_secret_that_was_saved_before_it_was_ignored_can_be_forgotten(box, repo, work):
    write(repo / ".git/info/exclude", "d\n")
    rescue(box, repo, "forget", "d")
    assert box.ctl(repo, "rescue", "show", "d/new").code == "NOT_FOUND"
    assert len(list(box.state.glob("snapshots/objects/??/*"))) == 1


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["restore"], 2),
        (["restore", ""], 2),
        (["restore", "absent"], 1),
        (["restore", "f", "absent"], 1),
        (["restore", "f", "../outside"], 2),
        (["restore", "f", "--at", "99"], 1),
        (["restore", "f", "--at", "yesterday"], 2),
        (["restore", "--lost", "--at", "1"], 2),
        (["list", "-C", "/"], 2),
    ],
)
def test_bad_input_changes_nothing(box, repo, work, args, status):
    box.git(repo, "checkout", "f")
    ran = box.ctl(repo, "rescue", *args)
    assert (ran.status, ran.stdout) == (status, "")
    assert ran.code
    assert (repo / "f").read_text() == "committed a moment ago\n"


def test_content_is_exact_in_a_pipe_and_only_text_on_a_terminal(box, repo, settle):
    content = "\x1b]0;title\x07 \udcff\r\nend"
    write(repo / "odd", content)
    settle()
    assert rescue(box, repo, "show", "odd").stdout == content
    terminal = Terminal(box, repo, "worktreectl", "rescue", "show", "odd")
    assert terminal.finish() == 0
    assert terminal.shown == "\\x1b]0;title\\x07 \\xff\r\nend\r\n"


def test_a_checkout_from_the_index_loses_what_was_not_staged(box, repo, work, settle):
    box.git(repo, "add", "f")
    write(repo / "f", "edited\nprecious\n")
    settle()
    box.git(repo, "checkout", "f")
    assert lost(box, repo) == ["f"]
    assert "`--lost` restores that" in rescue(box, repo, "restore", ".").stdout


def test_another_commits_files_seen_in_mid_checkout_are_no_work(box, repo, work, settle):
    box.git(repo, "stash", "-u")
    box.run("sh", "-c", "git checkout --detach other; git checkout main", cwd=repo)
    write(repo / "f", "theirs\n")
    settle()
    box.git(repo, "checkout", "f")
    assert lost(box, repo) == []


@pytest.mark.needs_posix_disk
def test_a_folder_leaves_out_a_stashed_file_that_has_moved_on(box, repo, work, settle):
    box.git(repo, "stash")
    settle()
    box.git(repo, "merge", "-q", "-Xtheirs", "--no-edit", "other")
    box.git(repo, "clean", "-fd")
    rescue(box, repo, "restore", ".")
    assert [(repo / name).read_text() for name in ("f", "d/new")] == ["theirs\n", "new\n"]


@pytest.mark.parametrize("is_committed", [True, False])
def test_each_edit_of_a_tracked_file_named_like_an_editors_backup_is_saved(
    box, repo, settle, is_committed
):
    file = write(repo / "notes~", "old\n")
    box.git(repo, "add", "notes~")
    if is_committed:
        box.git(repo, "commit", "-m", "notes")
    settle()
    settle()
    write(file, "work\n")
    write(repo / "untracked~", "a backup\n")
    settle()
    box.run("sh", "-c", "git reset --hard; git clean -f", cwd=repo)
    assert lost(box, repo) == ["notes~"]
    assert rescue(box, repo, "show", "notes~").stdout == "work\n"
