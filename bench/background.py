"""What the daemon costs when nobody asks."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import listing, trees
from bench.rig import Rig, require
from bench.table import Row

_REPOSITORIES = 10
_IDLE_S = 30
_REWRITE_S = 10
_CALMING_S = 3
_BUILT = 100_000
_MAX_IDLE_PERCENT, _MAX_BUSY_PERCENT, _MAX_MB = 0.3, 10, 80


def measure(rig: Rig, sizes: list[int], real: bool) -> Iterator[Row]:
    yield from _idle(rig)
    tree = trees.generated(rig, max(sizes))
    sources = [tree.path / name for name in tree.files]
    (tree.path / ".git/info/exclude").write_text("build/\n*.o\n")

    def build_apart() -> None:
        for path in (tree.path / "build" / trees.file_name(number) for number in range(_BUILT)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"built")

    def build_beside() -> None:
        for number, source in zip(range(_BUILT), itertools.cycle(sources)):
            source.with_name(f"{number}.o").write_bytes(b"built")

    def rewrite() -> None:
        end = time.monotonic() + _REWRITE_S
        while time.monotonic() < end:
            sources[0].write_text(f"{time.monotonic()}\n")

    for work, write in (
        (f"{_BUILT:,} files are built in an ignored folder", build_apart),
        (f"{_BUILT:,} ignored files are built beside their sources", build_beside),
        ("a file is rewritten without pause", rewrite),
    ):
        with trees.borrowed(rig, tree), rig.new_daemon():
            during, after_s = _cost_of(rig, tree.path, write)
            yield _cpu_row(work, during, _MAX_BUSY_PERCENT)
            yield Row("and catching up afterwards", f"{after_s:.2f} s of CPU")


def _cost_of(rig: Rig, repo: Path, write: Callable[[], None]) -> tuple[float, float]:
    """Return the daemon's percentage of a core during `write`, and its CPU seconds afterwards."""
    rig.warm("verdict", repo)
    before, began = rig.cpu_s(), time.monotonic()
    write()
    took, meanwhile = time.monotonic() - began, rig.cpu_s()
    rig.call("daemon.settle")
    after = rig.cpu_s()
    rig.time_precheck(repo)
    return 100 * (meanwhile - before) / took, after - meanwhile


def _cpu_row(work: str, percent: float, max_percent: float) -> Row:
    return Row(
        work, f"{percent:.2f}% of a core", target=f"{max_percent}%", met=percent < max_percent
    )


def _idle(rig: Rig) -> Iterator[Row]:
    large = trees.with_worktrees(rig, listing.WORKTREES, listing.FILES)[0]
    small = [trees.generated(rig, 100, f"idle{n}").path for n in range(1, _REPOSITORIES)]
    with rig.new_daemon():
        for repo in (large, *small):
            for method in ("list", "verdict"):
                rig.warm(method, repo)
        watched = [
            tree for repo in rig.call("daemon.status")["repos"] for tree in repo["worktrees"]
        ]
        require(sum(t["cached"] for t in watched) == listing.WORKTREES + len(small), "the watches")
        time.sleep(_CALMING_S)
        before = rig.cpu_s()
        time.sleep(_IDLE_S)
        percent, memory = 100 * (rig.cpu_s() - before) / _IDLE_S, rig.memory_mb()
    work = f"idle, with those {listing.WORKTREES} worktrees and {len(small)} more repositories"
    yield _cpu_row(work, percent, _MAX_IDLE_PERCENT)
    yield Row("", f"{memory:.0f} MB", target=f"{_MAX_MB} MB", met=memory <= _MAX_MB)
