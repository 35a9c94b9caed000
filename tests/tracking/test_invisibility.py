"""A query, and all the background work behind it, leaves a repository exactly as it was."""

import os

import pytest

from tests.support import oracle
from tests.support.sandbox import script, write

QUERIES = [("precheck",), ("detect-context",), ("list",), ("verdict",), ("trash", "list")]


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
