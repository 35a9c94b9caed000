"""precheck: warm over the socket, warm from the command line, and straight after an edit."""

import itertools
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.rig import BIN, Rig, Row, at_most, file_name, medians, require, timed

_WARM_LIMIT_MS = 1
# "The same at every size" allows for this much noise.
_SAME = 1.2


def measure(rig: Rig, repos: dict[int, Path]) -> Iterator[Row]:
    for repo in repos.values():
        (repo / "untracked").touch()
        rig.call("precheck", path=str(repo))
    rig.call("daemon.settle")
    expected = {repo: rig.dirty_count(repo) for repo in repos.values()}

    def over_socket(repo: Path) -> None:
        answer = rig.call("precheck", path=str(repo))
        require(answer["dirtyCount"] == expected[repo], f"precheck in {repo.name}")

    def from_shell(repo: Path) -> None:
        answer = json.loads(rig.run(repo, BIN / "worktreectl", "precheck"))
        require(answer["dirtyCount"] == expected[repo], f"worktreectl precheck in {repo.name}")

    warm = medians(2000, *(partial(timed, partial(over_socket, repo)) for repo in repos.values()))
    for (files, repo), ours in zip(repos.items(), warm, strict=True):
        (git,) = medians(11, partial(timed, partial(rig.dirty_count, repo)))
        work = f"warm precheck, socket, {files:,} files"
        yield Row(work, ours, "`git status`", git, "under 1 ms", ours < _WARM_LIMIT_MS)
    yield at_most(
        "warm precheck, socket, slowest size", max(warm), "quickest size", min(warm), _SAME
    )

    for files, repo in repos.items():
        bare = partial(rig.run, repo, sys.executable, "-c", "pass")
        ours, python = medians(200, partial(timed, partial(from_shell, repo)), partial(timed, bare))
        work = f"warm `worktreectl precheck`, {files:,} files"
        yield at_most(work, ours, "`python -c pass`", python, 1.25)

    for files, repo in repos.items():
        yield _after_an_edit(rig, repo, files)
        (repo / "untracked").unlink()
        rig.run(repo, "git", "reset", "-q", "--hard")


def _after_an_edit(rig: Rig, repo: Path, files: int) -> Row:
    edits = itertools.count()
    git_ms = []

    def edit_and_ask() -> float:
        rig.call("daemon.settle")
        (repo / file_name(next(edits) * 7 % files)).write_text("edited\n")
        counts = []
        ours = timed(lambda: counts.append(rig.call("precheck", path=str(repo))["dirtyCount"]))
        git_ms.append(timed(lambda: counts.append(rig.dirty_count(repo))))
        require(counts[0] == counts[1], f"precheck after an edit in {repo.name}")
        return ours

    (ours,) = medians(rounds := 21, edit_and_ask)
    work = f"precheck after one edit, socket, {files:,} files"
    return Row(work, ours, "`git status`", sorted(git_ms)[rounds // 2])
