"""A warm verdict among 500 processes, beside one full sweep of them with psutil."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from bench.rig import Rig, Row, at_most, medians, require, timed

_PROCESSES = 500
_IN_THE_CHECKOUT = 20
_DIRTY_FILES = 20
_LARGEST = 10_000


def measure(rig: Rig, repos: dict[int, Path]) -> Iterator[Row]:
    """With all that a verdict can look at: a claim, dirty files, a sibling, an agent, a task."""
    files = max((files for files in repos if files <= _LARGEST), default=min(repos))
    repo, sibling = repos[files], rig.root / "sibling"
    rig.run(repo, "git", "worktree", "add", "-q", "--detach", sibling)
    (repo / "notes").mkdir()
    for number in range(_DIRTY_FILES):
        (repo / f"notes/{number}").write_text("note\n")
    if shutil.which("task"):
        (rig.root / ".taskrc").touch()
        rig.run(repo, "task", "add", "work", "project:another")
    (agent := rig.root / "claude").symlink_to("/bin/sh")

    with contextlib.ExitStack() as running:

        def start(program: str | Path, cwd: Path) -> int:
            process = subprocess.Popen([program], cwd=cwd, stdin=subprocess.PIPE)
            return running.enter_context(process).pid

        coworker = start(agent, repo)
        for number in range(_PROCESSES - len(psutil.pids())):
            start("cat", repo if number < _IN_THE_CHECKOUT else rig.root)

        def verdict() -> None:
            answer = rig.call("verdict", path=str(repo))
            seen = [other["pid"] for other in answer["signals"]["processes"]["others"]]
            require(seen == [coworker], "the verdict's agents")
            require(answer["signals"]["drift"]["files"] is False, "the verdict's drift")

        def verdict_after_a_fork() -> float:
            rig.run(rig.root, "true")
            return timed(verdict)

        def sweep() -> None:
            list(psutil.process_iter(["name", "exe", "cmdline", "cwd"]))

        rig.call("claim", path=str(repo))
        verdict()
        # The daemon keeps an eye on each process until it is two seconds old.
        time.sleep(3)
        rig.call("daemon.settle")
        ours, peer = medians(101, partial(timed, verdict), partial(timed, sweep))
        after_a_fork = medians(101, verdict_after_a_fork, partial(timed, sweep))
        work = f"warm verdict, socket, {len(psutil.pids())} processes, {files:,} files"
    rig.call("release", path=str(repo))
    rig.run(repo, "git", "worktree", "remove", sibling)
    shutil.rmtree(repo / "notes")
    yield at_most(work, ours, "a psutil sweep", peer, 0.1)
    yield Row(
        "the same, just after a process has started",
        after_a_fork[0],
        "a psutil sweep",
        after_a_fork[1],
    )
