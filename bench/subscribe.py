"""From a write to its notification, beside `git status`."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.rig import Rig, Row, file_name, require, timed

_LIMIT_MS = 100
_TARGET_AT = 10_000
# Longer than the daemon rests after a look, so that no write is merged with the one before.
_APART_S = 0.6


def measure(rig: Rig, repos: dict[int, Path]) -> Iterator[Row]:
    for files, repo in repos.items():
        if files <= _TARGET_AT:
            yield _measure_one(rig, repo, files)


def _measure_one(rig: Rig, repo: Path, files: int) -> Row:
    rig.refresh_index(repo)
    rig.call("precheck", path=str(repo))
    rig.call("daemon.settle")
    rig.call("subscribe", path=str(repo))
    ours, git = [], []
    for number in range(15):
        time.sleep(_APART_S)
        began = time.perf_counter()
        (repo / file_name(number)).write_text("edited\n")
        told = rig.receive()["params"]["worktrees"][0]["dirtyCount"]
        ours.append((time.perf_counter() - began) * 1000)
        git.append(timed(partial(rig.dirty_count, repo)))
        require(told == rig.dirty_count(repo), "the notification")
    rig.call("unsubscribe")
    rig.run(repo, "git", "reset", "-q", "--hard")
    ms, work = statistics.median(ours), f"a write to its notification, {files:,} files"
    return Row(
        work, ms, "`git status`", statistics.median(git), f"under {_LIMIT_MS} ms", ms < _LIMIT_MS
    )
