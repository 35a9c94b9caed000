"""Changes that are easy to miss. Each lands on a warm cache, and must alter the next answer."""

import mmap
import os
import shutil
from pathlib import Path

import pytest

from tests.support import oracle
from tests.support.client import RpcError
from tests.support.processes import stopped
from tests.support.sandbox import write


@pytest.fixture(params=[2000, 0], ids=["plain", "partial"])
def client(box, request):
    return box.serve(partial_files=request.param)


@pytest.fixture
def noticed(box, client):
    def check(tree, change):
        before = client.warm(tree)
        change()
        answer = client.precheck(tree)
        assert answer == oracle.precheck(box, tree)
        assert answer != before, "the change made no difference, so this proves nothing"

    return check


HIDE_UNTRACKED = "[status]\nshowUntrackedFiles = no\n"


def test_config_and_rules_outside_the_tree(box, repo, noticed):
    tree = box.worktree(repo)
    write(tree / "new")
    box.git(repo, "config", "include.path", "../../later/included")
    box.git(repo, "config", "includeIf.onbranch:w.path", "~/on-branch")
    for file, content in [
        (box.home / "system-gitconfig", HIDE_UNTRACKED),
        (box.home / "config/git/config", HIDE_UNTRACKED),
        (box.root / "later/included", HIDE_UNTRACKED),
        (box.home / "on-branch", HIDE_UNTRACKED),
        (box.home / "config/git/ignore", "new\n"),
        (repo / ".git/info/exclude", "new\n"),
    ]:
        noticed(tree, lambda: write(file, content))  # noqa: B023
        noticed(tree, file.unlink)
    global_config = ("config", "--global", "status.showUntrackedFiles", "no")
    noticed(tree, lambda: box.git(repo, *global_config))


def test_an_excludes_file_behind_a_link_rewritten_at_the_same_size(box, repo, noticed):
    write(repo / "new")
    target = write(box.root / "dotfiles/ignore", "old\n")
    (box.home / "ignore").symlink_to(target)
    box.git(repo, "config", "core.excludesFile", "~/ignore")
    noticed(repo, lambda: write(target, "new\n"))


def test_shared_attributes(box, repo, noticed):
    tree = box.worktree(repo)
    box.git(repo, "config", "filter.shout.clean", "tr a-z A-Z")
    os.utime(tree / "f", (1, 1))
    noticed(tree, lambda: write(repo / ".git/info/attributes", "f filter=shout\n"))


def test_config_that_applies_only_after_a_switch(box, repo, noticed):
    write(repo / "new")
    write(box.home / "quiet", HIDE_UNTRACKED)
    box.git(repo, "config", "includeIf.onbranch:quiet.path", "~/quiet")
    noticed(repo, lambda: box.git(repo, "switch", "-qc", "quiet"))


def test_a_branch_moved_from_outside_whether_loose_or_packed(box, repo, noticed):
    tree = box.worktree(repo, branch="deep/ly/t")
    first, second = box.git(repo, "rev-parse", "HEAD"), box.commit(repo)
    noticed(tree, lambda: box.git(repo, "update-ref", "refs/heads/deep/ly/t", second))
    box.git(repo, "pack-refs", "--all")
    noticed(tree, lambda: box.git(repo, "update-ref", "refs/heads/deep/ly/t", first))
    box.git(repo, "pack-refs", "--all")
    noticed(tree, lambda: box.git(repo, "update-ref", "-d", "refs/heads/deep/ly/t"))


def test_the_far_end_of_a_symbolic_upstream(box, noticed):
    clone, _ = box.clone()
    box.git(clone, "config", "branch.main.merge", "refs/heads/HEAD")
    ahead = box.commit(clone)
    noticed(clone, lambda: box.git(clone, "update-ref", "refs/remotes/origin/main", ahead))


def test_a_replaced_commit(box, repo, noticed):
    box.commit(repo)
    noticed(repo, lambda: box.git(repo, "replace", "HEAD", "HEAD~"))


def test_submodules(box, repo, noticed):
    sub = box.submodule(repo)
    noticed(repo, lambda: write(sub / "deep/new"))
    noticed(repo, lambda: write(repo / ".git/modules/sub/info/exclude", "deep\n"))
    noticed(repo, lambda: box.git(sub, "commit", "-q", "--allow-empty", "-m", "empty"))
    noticed(repo, lambda: box.git(repo, "config", "diff.ignoreSubmodules", "all"))
    noticed(repo, lambda: box.git(repo, "config", "--unset", "diff.ignoreSubmodules"))
    noticed(repo, lambda: box.git(repo, "submodule", "-q", "deinit", "-f", "sub"))
    box.git(repo, "submodule", "-q", "update", "--init")
    noticed(repo, lambda: write(sub / "f", "edited\n"))


def test_sparse_checkout(box, repo, client, noticed):
    for name in ("in/f", "out/f"):
        box.commit(repo, name)
    client.warm(repo)
    box.git(repo, "sparse-checkout", "set", "in")
    assert client.precheck(repo)["state"] == "CLEAN"
    noticed(repo, lambda: write(repo / "out/f", "edited\n"))


def test_an_ignored_folder_once_it_holds_a_tracked_file_or_stops_being_ignored(box, repo, noticed):
    write(repo / "vendor/deep/lib")
    write(repo / "data/deep/old")
    noticed(repo, lambda: box.git(repo, "add", "-f", "vendor/deep/lib"))
    box.git(repo, "commit", "-qm", "vendor")
    noticed(repo, lambda: write(repo / "vendor/deep/lib", "edited\n"))
    noticed(repo, lambda: write(repo / ".gitignore", "vendor/\n"))
    noticed(repo, (repo / "data/deep/old").unlink)


def test_a_folder_that_becomes_a_repository_and_stops_being_one(box, repo, noticed):
    (repo / "inner").mkdir()
    noticed(repo, lambda: box.git(repo / "inner", "init", "-q"))
    noticed(repo, (repo / "inner/.git/HEAD").unlink)
    noticed(repo, lambda: write(repo / "inner/file"))


def test_a_file_deep_in_folders_that_were_just_made(repo, noticed):
    deep = repo / "a/b/c/d"
    noticed(repo, lambda: write(deep / "file"))
    noticed(repo, (deep / "file").unlink)


@pytest.mark.linux_only
def test_a_write_through_a_mapping_once_it_is_closed(repo, noticed):
    def write_mapped():
        with open(repo / "f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:3] = b"two"

    noticed(repo, write_mapped)


@pytest.mark.linux_only
def test_events_lost_when_the_kernels_queue_overflows(box, repo):
    daemon = box.start_daemon(partial_files=0)
    client = box.connect()
    box.commit(repo, "quiet/f")
    client.warm(repo)
    with stopped(daemon):
        # In the git directory, where they change nothing and so suspend no watch.
        for count in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 10):
            (repo / f".git/noise{count % 2}").touch()
        write(repo / "quiet/f", "its event is dropped\n")
        (repo / "unseen").mkdir()
    assert client.warm(repo)["dirtyCount"] == 1
    assert box.log("watch.overflow")
    write(repo / "unseen/file")
    assert client.precheck(repo)["dirtyCount"] == 2


def test_another_repository_put_in_its_place_by_renaming_an_ancestor(box, noticed):
    first, second = box.repo("one/repo"), box.repo("two/repo")
    write(second / "new")

    def swap():
        first.parent.rename(box.root / "away")
        second.parent.rename(first.parent)

    noticed(first, swap)
    noticed(first, (first / "new").unlink)


def test_a_repository_deleted_and_made_again(box, repo, client, noticed):
    client.warm(repo)
    shutil.rmtree(repo)
    with pytest.raises(RpcError, match="not a git repository"):
        client.precheck(repo)
    box.repo()
    noticed(repo, lambda: write(repo / "new"))


def test_a_subfolder_that_becomes_a_repository_answers_for_itself(box, repo, client):
    box.commit(repo, "inner/f")
    client.warm(repo)
    for _ in range(3):
        assert client.precheck(repo / "inner")["state"] == "CLEAN"
    box.git(repo / "inner", "init", "-q")
    assert client.precheck(repo / "inner")["state"] == "DIRTY"


def test_a_corrupt_index_is_an_error_until_it_is_mended(box, repo, client):
    client.warm(repo)
    index = repo / ".git/index"
    sound = index.read_bytes()
    index.write_bytes(b"rubbish" * 20)
    for _ in range(2):
        with pytest.raises(RpcError, match="git status failed"):
            client.precheck(repo)
    index.write_bytes(sound)
    assert client.precheck(repo)["state"] == "CLEAN"


def test_a_write_through_an_outside_hard_link_is_seen_by_fresh_and_then_stays_seen(
    box, repo, client
):
    os.link(repo / "f", box.root / "link")
    client.warm(repo)
    write(box.root / "link", "silent\n")
    assert box.ctl(repo, "precheck", "--fresh").json["dirtyCount"] == 1
    assert client.precheck(repo)["dirtyCount"] == 1


@pytest.mark.parametrize("fewest_files", [2000, 0])
def test_an_old_answer_starts_a_recheck_that_finds_a_silent_write(box, repo, fewest_files):
    client = box.serve(recheck_seconds=0, partial_files=fewest_files)
    os.link(repo / "f", box.root / "link")
    client.precheck(repo)
    client.call("daemon.settle")
    write(box.root / "link", "silent\n")
    client.precheck(repo)
    client.call("daemon.settle")
    assert client.precheck(repo)["dirtyCount"] == 1
