"""A warm list of 50 worktrees, beside a shell loop."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import peers, trees
from bench.rig import CTL, Rig, request, require
from bench.table import Row, Samples, at_most, in_turns

WORKTREES, FILES = 50, 10_000


def agreement_with_git(rig: Rig, paths: list[Path]) -> Callable[[Any], bool]:
    expected = {
        str(path): (rig.run(path, "git", "rev-parse", "HEAD").decode()[:-1], rig.dirty_count(path))
        for path in paths
    }
    return lambda listing: (
        expected
        == {entry["path"]: (entry["head"], entry["dirtyCount"]) for entry in listing["worktrees"]}
    )


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    paths = trees.with_worktrees(rig, WORKTREES, FILES)
    repo, is_right = paths[0], agreement_with_git(rig, paths)

    def from_shell() -> Samples:
        samples, said = rig.hyperfine(repo, (CTL, "list", "--json"), 10)
        answers = list(map(json.loads, said.splitlines()))
        require(len(answers) == 10 and all(map(is_right, answers)), "worktreectl list")
        return samples

    with rig.new_daemon():
        rig.warm("list", repo)
        socket, command, shell = in_turns(
            11,
            partial(rig.line.time, request("list", path=repo), lambda r: is_right(r["result"]), 20),
            from_shell,
            lambda: rig.hyperfine(repo, peers.SHELL_LIST, 1)[0],
        )
    work, peer = f"{WORKTREES} worktrees of {FILES:,} files", "four gits a worktree"
    yield at_most(f"warm `list`, socket, {work}", socket, peer, shell, 1 / 50)
    yield at_most("warm `worktreectl list` of those", command, peer, shell, 1 / 10)
