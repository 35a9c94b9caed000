"""create and remove, beside `git worktree add` and `git worktree remove`."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.rig import CTL, Rig, require
from bench.table import Row, at_most, timed

_ROUNDS = 5
# A small checkout varies more, and costs less to repeat.
_FILES_IN_ALL = 150_000
_SMALLEST = 10_000
_REMOVE_TARGET_FROM = 100_000


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    for files in (files for files in sizes if files >= _SMALLEST):
        repo = rig.root / f"lifecycle-{files}"
        rig.run(rig.root, "git", "clone", "-q", trees.generated(rig, files).path, repo)
        with rig.new_daemon():
            yield from _measure_one(rig, repo, files)


def _measure_one(rig: Rig, repo: Path, files: int) -> Iterator[Row]:
    samples = defaultdict(list)
    names = itertools.count()
    made = []
    # All the creates come first: a file system is slow to reuse what has just been deleted.
    for number in range(max(_ROUNDS, _FILES_IN_ALL // files)):
        for who in ("ours", "git")[:: -1 if number % 2 else 1]:
            name = f"w{next(names)}"
            tree = repo / ".claude/worktrees" / name
            argv = {
                "ours": (CTL, "create", name, "--no-fetch"),
                "git": ("git", "worktree", "add", "-q", "-b", name, tree, "main"),
            }[who]
            os.sync()
            samples["create", who] += timed(partial(rig.run, repo, *argv))
            rig.refresh_index(tree)
            require(rig.dirty_count(tree) == 0, f"the checkout of {name}")
            made.append((who, tree))
    for who, tree in made:
        argv = (CTL, "remove", tree) if who == "ours" else ("git", "worktree", "remove", tree)
        os.sync()
        samples["remove", who] += timed(partial(rig.run, repo, *argv))
        require(not tree.exists(), f"the removal of {tree.name}")
    rig.run(repo, CTL, "trash", "empty")

    for work, command, peer, ratio in (
        ("create", "create --no-fetch", "add", 1.2),
        ("remove", "remove", "remove", 0.5 if files >= _REMOVE_TARGET_FROM else None),
    ):
        ours, git = samples[work, "ours"], samples[work, "git"]
        yield at_most(f"`{command}`, {files:,} files", ours, f"`git worktree {peer}`", git, ratio)
