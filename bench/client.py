"""A warm `worktreectl precheck` and `statusline`, each as a whole process, beside `git status`."""

import json
from collections.abc import Iterator
from functools import partial

from bench import peers, trees
from bench.rig import CTL, STATUS, Rig, require
from bench.table import Row, at_most, in_turns
from bench.trees import Tree

_LARGE = 100_000
_ROUNDS = 21


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    for tree in [trees.generated(rig, size) for size in sizes] + (
        [trees.linux(rig)] if real else []
    ):
        with trees.borrowed(rig, tree), rig.new_daemon():
            (tree.path / "untracked").touch()
            yield from _warm(rig, tree)


def _warm(rig: Rig, tree: Tree) -> Iterator[Row]:
    rig.wait_for_reliable_timestamps()
    rig.warm("precheck", tree.path)
    rig.run(tree.path, CTL, "statusline", "--wait", "60")
    said, changes = rig.run(tree.path, CTL, "precheck"), rig.run(tree.path, *STATUS)
    require(json.loads(said) == rig.precheck_by_git(tree.path), "worktreectl precheck")
    line = rig.run(tree.path, CTL, "statusline")
    require(line.split()[1:] == [b"*%d" % rig.dirty_count(tree.path)], f"the status line {line!r}")
    is_large = len(tree.files) >= _LARGE
    precheck, statusline, git, shell = in_turns(
        _ROUNDS,
        partial(rig.time_command, tree.path, (CTL, "precheck"), said, 10),
        partial(rig.time_command, tree.path, (CTL, "statusline"), line, 10),
        partial(rig.time_command, tree.path, STATUS, changes, 1 if is_large else 10),
        partial(rig.time_command, tree.path, peers.SHELL_PRECHECK, changes),
    )
    yield at_most(f"warm `worktreectl precheck`, {tree}", precheck, "`git status`", git, 1)
    yield at_most("", precheck, "the shell script", shell, 1 / 15 if is_large else None)
    yield at_most(f"warm `worktreectl statusline`, {tree}", statusline, "`git status`", git, 1)
