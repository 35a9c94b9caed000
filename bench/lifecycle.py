"""create and remove, beside `git worktree add` and `git worktree remove`."""

import itertools
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.rig import BIN, Rig, Row, at_most, require, timed

_ROUNDS = 5
# A small checkout varies more, and costs less to repeat.
_FILES_IN_ALL = 150_000
_SMALLEST = 10_000
_REMOVE_TARGET_FROM = 100_000


def measure(rig: Rig, repos: dict[int, Path]) -> Iterator[Row]:
    for files, repo in repos.items():
        if files >= _SMALLEST:
            yield from _measure_one(rig, repo, files)


def _measure_one(rig: Rig, repo: Path, files: int) -> Iterator[Row]:
    samples = defaultdict(list)
    ctl, names = BIN / "worktreectl", itertools.count()
    made = []
    # All the creates come first: a file system is slow to reuse what has just been deleted.
    for number in range(max(_ROUNDS, _FILES_IN_ALL // files)):
        for who in ("ours", "git")[:: -1 if number % 2 else 1]:
            name = f"w{next(names)}"
            tree = repo / ".claude/worktrees" / name
            argv = {
                "ours": (ctl, "create", name, "--no-fetch"),
                "git": ("git", "worktree", "add", "-q", "-b", name, tree, "main"),
            }[who]
            os.sync()
            samples["create", who].append(timed(partial(rig.run, repo, *argv)))
            rig.refresh_index(tree)
            require(rig.dirty_count(tree) == 0, f"the checkout of {name}")
            made.append((who, tree))
    for who, tree in made:
        argv = (ctl, "remove", tree) if who == "ours" else ("git", "worktree", "remove", tree)
        os.sync()
        samples["remove", who].append(timed(partial(rig.run, repo, *argv)))
        require(not tree.exists(), f"the removal of {tree.name}")
    rig.run(repo, ctl, "trash", "empty")

    ms = {key: statistics.median(taken) for key, taken in samples.items()}
    work = f"`create --no-fetch`, {files:,} files"
    yield at_most(work, ms["create", "ours"], "`git worktree add`", ms["create", "git"], 1.2)
    removal = f"`remove`, {files:,} files", ms["remove", "ours"], "`git worktree remove`"
    if files >= _REMOVE_TARGET_FROM:
        yield at_most(*removal, ms["remove", "git"], 0.5)
    else:
        yield Row(*removal, ms["remove", "git"])
