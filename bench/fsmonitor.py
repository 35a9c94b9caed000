"""precheck on the code that a Mac runs: git's fsmonitor, and a repository that ignores case."""

import contextlib
import sys
import time
from collections.abc import Iterator
from functools import partial
from unittest import mock

from bench import trees
from bench.precheck import edit, if_large, time_status
from bench.rig import BIN, Rig, request, require
from bench.table import Row, at_most, in_turns
from bench.trees import Tree

_ROUNDS = 21
_BRANCHES = 1000
# `make test-tools` installs a git here that has the fsmonitor daemon on Linux.
_NEW_GIT_FOLDER = BIN.parent / "git/bin"


def measure(rig: Rig, sizes: list[int], _real: bool) -> Iterator[Row]:
    for tree in [trees.generated(rig, size) for size in sizes]:
        with trees.borrowed(rig, tree), _as_on_a_mac(rig), rig.new_daemon():
            (tree.path / "untracked").write_text(f"{time.time()}\n")
            rig.warm("precheck", tree.path)
            _require_monitor(rig)
            yield _warm(rig, tree, "warm, socket", if_large(tree, 1 / 100))
            yield _after_an_edit(rig, tree)
            with _many_branches(rig, tree):
                rig.warm("precheck", tree.path)
                yield _warm(rig, tree, f"warm, {_BRANCHES:,} loose branches", None)
            _require_monitor(rig)


@contextlib.contextmanager
def _as_on_a_mac(rig: Rig) -> Iterator[None]:
    """The daemon and the `git status` beside it get the same git and the same settings."""
    env = {
        "PATH": f"{_NEW_GIT_FOLDER}:{rig.env['PATH']}",
        "WORKTREED_SYSTEM": "portable",
        "WORKTREED_WATCHER": "fsmonitor",
        "GIT_CONFIG_PARAMETERS": "'core.ignoreCase=true' 'core.precomposeUnicode=true'",
    }
    with mock.patch.dict(rig.env, env):
        if b"fsmonitor--daemon" not in rig.run(rig.root, "git", "version", "--build-options"):
            sys.exit("git has no fsmonitor daemon; `make test-tools` installs one that has")
        yield


def _require_monitor(rig: Rig) -> None:
    (repo,) = rig.call("daemon.status")["repos"]
    require(repo["watcher"] == "fsmonitor" and repo["worktrees"][0]["cached"], f"the cache: {repo}")


@contextlib.contextmanager
def _many_branches(rig: Rig, tree: Tree) -> Iterator[None]:
    """Add many branches. The daemon checks the file and the reflog of each before every answer."""

    def update(line: bytes) -> None:
        lines = b"".join(line % number for number in range(_BRANCHES))
        rig.run(tree.path, "git", "update-ref", "--stdin", stdin=lines)

    update(b"update refs/heads/many/%d HEAD\n")
    try:
        yield
    finally:
        update(b"delete refs/heads/many/%d\n")


def _warm(rig: Rig, tree: Tree, name: str, target: float | None) -> Row:
    expected, asked = rig.precheck_by_git(tree.path), request("precheck", path=tree.path)
    ours, git = in_turns(
        _ROUNDS,
        partial(rig.line.time, asked, lambda reply: reply["result"] == expected, 50),
        partial(time_status, rig, tree),
    )
    return at_most(f"fsmonitor: {name}, {tree}", ours, "`git status`", git, target)


def _after_an_edit(rig: Rig, tree: Tree) -> Row:
    ours, git = [], []
    for number in range(_ROUNDS):
        rig.call("daemon.settle")
        edit(tree, number)
        ours += rig.time_precheck(tree.path)
        git += time_status(rig, tree)
    work = f"fsmonitor: after an edit, {tree}"
    return at_most(work, ours, "`git status`", git, if_large(tree, 1 / 8))
