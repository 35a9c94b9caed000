"""A warm verdict among 500 processes, beside one full sweep of them with psutil."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from bench import trees
from bench.rig import Rig, request
from bench.table import Row, Samples, at_most, in_turns, timed

PROCESSES = 500
_IN_THE_CHECKOUT = 20
_DIRTY_FILES = 20


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    def sweep() -> Samples:
        return timed(lambda: list(psutil.process_iter(["name", "exe", "cmdline", "cwd"])))

    with rig.new_daemon(), busy_checkout(rig, PROCESSES) as verdict:

        def after_a_fork() -> Samples:
            rig.run(rig.root, "true")
            return verdict()

        ours, peer = in_turns(101, verdict, sweep)
        yield at_most(f"warm `verdict`, {PROCESSES} processes", ours, "a psutil sweep", peer, 0.1)
        ours, peer = in_turns(101, after_a_fork, sweep)
        yield at_most("the same, when one has just started", ours, "a psutil sweep", peer, 0.1)


@contextlib.contextmanager
def busy_checkout(rig: Rig, processes: int) -> Iterator[Callable[[], Samples]]:
    """Yield a timer for a verdict that sees a claim, edits, a sibling, an agent and a task."""
    with contextlib.ExitStack() as stack:
        repo = stack.enter_context(trees.borrowed(rig, trees.generated(rig, 10_000)))
        rig.run(repo, "git", "worktree", "add", "-q", "--detach", sibling := rig.root / "sibling")
        stack.callback(rig.run, repo, "git", "worktree", "remove", sibling)
        (repo / "notes").mkdir()
        for number in range(_DIRTY_FILES):
            (repo / f"notes/{number}").write_text("note\n")
        if shutil.which("task"):
            (rig.root / ".taskrc").touch()
            rig.run(repo, "task", "add", "work", "project:another")
        (agent := rig.root / "claude").symlink_to("/bin/sh")
        stack.callback(agent.unlink)
        # All the processes read from one pipe, so closing that pipe ends them.
        feeder = stack.enter_context(
            subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        started: list[subprocess.Popen[bytes]] = []
        stack.callback(lambda: [feeder.kill(), *(process.wait() for process in started)])

        def start(program: str | Path, cwd: Path) -> int:
            started.append(subprocess.Popen([program], cwd=cwd, stdin=feeder.stdout))
            return started[-1].pid

        coworker = start(agent, repo)
        for number in range(processes - len(psutil.pids())):
            start("cat", repo if number < _IN_THE_CHECKOUT else rig.root)

        def is_right(reply: Any) -> bool:
            signals = reply["result"]["signals"]
            seen = [other["pid"] for other in signals["processes"]["others"]]
            return seen == [coworker] and signals["drift"]["files"] is False

        rig.call("claim", path=repo)
        stack.callback(rig.call, "release", path=repo)
        # The daemon reads each process again until it is two seconds old.
        time.sleep(3)
        rig.warm("verdict", repo)
        yield partial(rig.line.time, request("verdict", path=repo), is_right)
