"""A query, and all the background work behind it, leaves a repository exactly as it was."""

import os
import shutil

import pytest

from tests.support import oracle
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import script, write

QUERIES = [
    command.split()
    for command in ("precheck", "detect-context", "list", "verdict", "trash list", "overlap")
]


@pytest.mark.parametrize(
    "tuning",
    [{}, {"partial_files": 0}, {"watcher": "watchfiles"}, None],
    ids=["inotify", "partial", "watchfiles", "in-process"],
)
def test_queries_change_no_byte_and_no_time(box, repo, tuning):
    tree = box.worktree(repo, "repo/.claude/worktrees/w")
    box.commit(tree, "f", "conflicting\n")
    box.commit(repo, "f", "with this\n")
    # Each of these would make a plain `git status` rewrite the index.
    box.git(repo, "config", "core.untrackedCache", "true")
    for checkout in (repo, tree):
        os.utime(checkout / "f", (1, 1))
    write(repo / "new")
    before = oracle.contents(repo, times=True)

    client = box.serve(**tuning) if tuning is not None else None
    for _ in range(2 if client else 1):
        for query in QUERIES:
            flags = [] if client else ["--no-daemon"]
            assert box.ctl(tree, *query, *flags).status == 0
        if client:
            client.call("register", path=repo)
            client.call("daemon.settle")
    assert oracle.contents(repo, times=True) == before
    box.git(repo, "status")
    assert oracle.contents(repo) != {name: (*seen[:2], None) for name, seen in before.items()}


def without_object_times(contents):
    """A trial merge may renew the time of an object that it finds already there."""
    return {name: seen[:2] if "/objects/" in name else seen for name, seen in contents.items()}


@needs_lfs
@pytest.mark.parametrize("partial_files", [0, 1000], ids=["partial", "full"])
@pytest.mark.parametrize("place", ["repository", "submodule"])
def test_lfs_stores_nothing_and_installs_no_hook(box, repo, place, partial_files):
    holder = box.submodule(repo) if place == "submodule" else repo
    big = track_with_lfs(box, holder, "--local")
    box.git(repo, "commit", "-qam", "the submodule's commit", "--allow-empty")
    shutil.rmtree(box.git(holder, "rev-parse", "--path-format=absolute", "--git-path", "hooks"))
    tree = box.worktree(repo, env={"GIT_CONFIG_PARAMETERS": "'core.hooksPath=../hooks'"})
    for checkout in (repo, tree):
        write(checkout / "f", checkout.name)
    box.stand_in(repo)
    client = box.serve(partial_files=partial_files)
    client.warm(repo)
    before = without_object_times(oracle.contents(repo / ".git", times=True))

    write(big, "other version\n")
    client.call("daemon.settle")
    assert client.precheck(repo)["dirtyCount"] == 2
    for query in QUERIES:
        for flags in ([], ["--no-daemon"]):
            assert box.ctl(repo, *query, *flags).status == 0
    client.call("daemon.settle")
    assert without_object_times(oracle.contents(repo / ".git", times=True)) == before
    assert not list((box.root / "tmp").glob("worktreed-lfs-*"))
    box.git(repo, "--no-optional-locks", "status")
    assert oracle.contents(repo / ".git").keys() > before.keys()


@needs_lfs
def test_lfs_uses_its_own_store_where_the_temporary_folder_is_unusable(box, repo):
    os.utime(track_with_lfs(box, repo), (1, 1))
    env = {"TMPDIR": write(box.root / "a-file")}
    assert box.ctl(repo, "precheck", "--no-daemon", env=env).json["state"] == "CLEAN"


def test_overlap_leaves_a_submodules_index_alone(box, repo, client):
    submodule = box.submodule(repo)
    for checkout in (repo, box.worktree(repo), submodule):
        write(checkout / "f", checkout.name)
    os.utime(submodule / ".gitignore", (1, 1))
    before = without_object_times(oracle.contents(repo, times=True))
    (overlap,) = client.call("overlap", path=repo)["overlaps"]
    assert (overlap["file"], overlap["conflict"]) == ("f", True)
    assert without_object_times(oracle.contents(repo, times=True)) == before


def test_anothers_index_lock_is_neither_in_the_way_nor_removed(box, repo):
    client = box.serve(partial_files=0)
    lock = write(repo / ".git/index.lock", "someone else's")
    write(repo / "f", "edited\n")
    assert client.warm(repo)["dirtyCount"] == 1
    assert lock.read_text() == "someone else's"


def test_the_repositorys_fsmonitor_and_index_hook_are_never_run(box, repo):
    ran = box.root / "ran"
    box.git(repo, "config", "core.fsmonitor", script(box.root / "monitor", f"touch {ran}"))
    script(repo / ".git/hooks/post-index-change", f"touch {ran}")
    client = box.serve(partial_files=0)
    client.warm(repo)
    write(repo / "f", "edited\n")
    assert client.listed(repo)["repo"]["dirtyCount"] == 1
    assert not ran.exists()
    box.git(repo, "status")
    assert ran.exists()


def test_only_repositories_that_were_asked_about_are_watched(box, repo, client):
    box.repo("neighbour")
    box.repo("repo/vendor/inner")
    client.warm(repo)
    assert [found["path"] for found in client.call("daemon.status")["repos"]] == [str(repo)]
