"""From a write to its notification, beside `git status`."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench import trees
from bench.rig import STATUS, Rig, require
from bench.table import Row, beside, p50
from bench.trees import file_name

_LIMIT_MS = 100
_FILES = 10_000
# Writes are further apart than the daemon's pause between two readings, so none are merged.
_APART_S = 0.6


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    with trees.borrowed(rig, trees.generated(rig, _FILES)) as repo, rig.new_daemon():
        yield _measure_one(rig, repo)


def _measure_one(rig: Rig, repo: Path) -> Row:
    rig.warm("precheck", repo)
    rig.call("subscribe", path=str(repo))
    ours, git = [], []
    for number in range(15):
        time.sleep(_APART_S)
        began = time.perf_counter()
        (repo / file_name(number)).write_text("edited\n")
        told = rig.line.receive()["params"]["worktrees"][0]["dirtyCount"]
        ours.append((time.perf_counter() - began) * 1000)
        git += rig.hyperfine(repo, STATUS, 1)[0]
        require(told == rig.dirty_count(repo), "the notification")
    rig.call("unsubscribe")
    work = f"a write to its notification, {_FILES:,} files"
    return beside(work, ours, "`git status`", git, f"{_LIMIT_MS} ms", p50(ours) < _LIMIT_MS)
