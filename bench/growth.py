"""Ten times the worktrees, processes or dirty files may cost ten times the time and memory."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from bench import listing, trees, verdict
from bench.rig import Rig, request
from bench.table import Row, Samples, at_most, in_turns

_TIMES = 10
_DIRTY = 10_000


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    cases: list[tuple[str, int, Callable[[Rig, int], dict[str, Samples]]]] = [
        ("worktrees", listing.WORKTREES, _worktrees),
        ("processes", verdict.PROCESSES, _processes),
        ("dirty files", _DIRTY, _dirty_files),
    ]
    for things, usual, run in cases:
        times, memory = [], []
        for count in (usual, usual * _TIMES):
            with rig.new_daemon():
                times.append(run(rig, count))
                memory.append(rig.memory_mb())
        large, peer = f"{usual * _TIMES:,} {things}", f"with {usual:,}"
        for work in times[0]:
            yield at_most(f"{work}, {large}", times[1][work], peer, times[0][work], _TIMES)
        ratio = memory[1] / memory[0]
        sizes_shown = f"{memory[1]:.0f} MB", "", peer, f"{memory[0]:.0f} MB", f"{ratio:.2f}"
        yield Row(f"memory, {large}", *sizes_shown, str(_TIMES), ratio <= _TIMES)


def _worktrees(rig: Rig, count: int) -> dict[str, Samples]:
    paths = trees.with_worktrees(rig, count, 100)
    asked, is_right = request("list", path=paths[0]), listing.agreement_with_git(rig, paths)
    ask = partial(rig.line.time, asked, lambda reply: is_right(reply["result"]))
    first = ask()
    rig.warm("list", paths[0])
    time.sleep(3)
    return {"first `list`": first, "warm `list`": ask(51)}


def _processes(rig: Rig, count: int) -> dict[str, Samples]:
    with verdict.busy_checkout(rig, count) as ask:
        return {"warm `verdict`": in_turns(101, ask)[0]}


def _dirty_files(rig: Rig, count: int) -> dict[str, Samples]:
    tree = trees.generated(rig, _DIRTY * _TIMES)
    with trees.borrowed(rig, tree) as repo:
        for name in tree.files[:count]:
            (repo / name).write_text("dirty\n")
        rig.warm("verdict", repo)
        expected, edited = rig.precheck_by_git(repo), []
        asked = request("precheck", path=repo)
        warm = rig.line.time(asked, lambda reply: reply["result"] == expected, 1000)
        for name in tree.files[:11]:
            (repo / name).write_text("dirtier\n")
            edited += rig.time_precheck(repo)
            rig.call("daemon.settle")
        alone = rig.line.time(
            request("verdict", path=repo), lambda reply: reply["result"]["verdict"] == "clear", 21
        )
    return {"warm `precheck`": warm, "`precheck` after an edit": edited, "warm `verdict`": alone}
