"""provision, beside `git worktree add` followed by the slowest of its installs."""

import itertools
import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.rig import CTL, Rig, require
from bench.table import Row, Samples, beside, in_turns, p50, timed

# Each project's install only waits, for this many seconds.
_INSTALLS_S = {"api": 1.0, "web": 0.7, "worker": 0.4}
_MAX_EXTRA_MS = 300
_ROUNDS = 9
# With more files than this, the time of a checkout varies by more than the target allows.
_LARGEST = 10_000


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    (installers := rig.root / "installers").mkdir()
    (installers / "npm").write_text('#!/bin/sh\nmkdir node_modules\nexec sleep "$(cat wait)"\n')
    (installers / "npm").chmod(0o755)
    usual = rig.env["PATH"]
    rig.env["PATH"] = f"{installers}:{usual}"
    for files in (files for files in sizes if files <= _LARGEST):
        with rig.new_daemon():
            yield _measure_one(rig, _monorepo(rig, trees.generated(rig, files).path), files)
    rig.env["PATH"] = usual


def _monorepo(rig: Rig, source: Path) -> Path:
    repo = rig.root / f"mono{source.name}"
    rig.run(rig.root, "git", "clone", "-q", source, repo)
    files = {
        ".gitignore": ".env\ndata/\nnode_modules/\n",
        ".worktree.yml": "assets: {copy: [.env], symlink: [data]}\n",
        ".env": "SECRET=1\n",
        "data/big": "",
    }
    for name, seconds in _INSTALLS_S.items():
        files |= {f"{name}/package.json": "{}", f"{name}/wait": str(seconds)}
    for name, content in files.items():
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_text(content)
    rig.run(repo, "git", "add", ".")
    rig.run(repo, "git", "commit", "-qm", "projects")
    rig.refresh_index(repo)
    return repo


def _measure_one(rig: Rig, repo: Path, files: int) -> Row:
    names, slowest = itertools.count(), max(_INSTALLS_S, key=_INSTALLS_S.__getitem__)
    has_direnv = bool(shutil.which("direnv"))

    def ours() -> Samples:
        said: list[bytes] = []
        os.sync()
        argv = CTL, "provision", "task", "--json"
        took = timed(lambda: said.append(rig.run(repo, *argv)))
        result = json.loads(said[0])
        statuses = [each["status"] for each in result["environments"]]
        require(statuses == ["success"] * len(_INSTALLS_S), "the installs")
        require(len(result["assets"]) == 2 and result["setupCommit"], "the assets and the commit")
        require({each["allowed"] for each in result["direnv"]} == {has_direnv}, "direnv")
        require(rig.dirty_count(Path(result["path"])) == 0, "the provisioned worktree's status")
        return took

    def by_hand() -> Samples:
        tree = repo / f"trees/w{next(names)}"
        os.sync()
        added = timed(partial(rig.run, repo, "git", "worktree", "add", "-q", tree))
        return [sum(added + timed(partial(rig.run, tree / slowest, "npm")))]

    ours_ms, peer_ms = in_turns(_ROUNDS, ours, by_hand)
    return beside(
        f"`provision`, {len(_INSTALLS_S)} installs{', direnv' * has_direnv}, {files:,} files",
        ours_ms,
        "`git worktree add`, then the slowest",
        peer_ms,
        f"+{_MAX_EXTRA_MS} ms",
        p50(ours_ms) - p50(peer_ms) <= _MAX_EXTRA_MS,
    )
