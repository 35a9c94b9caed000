"""Runs the benchmark against two commits in turns, and exits 1 if a row has become slower.

Both commits are installed in the same way and measured by the working tree's benchmark, so only the
product differs. They take turns after every measurement. With several rounds, each row's best
figure counts, because noise only ever adds time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench import turns
from bench.parts import PARTS

PROJECT = Path(__file__).parents[1]
_MAX_SLOWDOWN = 1.1
# One row of `fairness` says how many samples it took, which differs from run to run.
_SAMPLE_COUNT = re.compile(r"(?<=the slowest of those) [0-9,]+$")


def _install(commit: str, folder: Path) -> Path:
    """Install the commit in a new virtual environment, and return that environment's Python."""
    source, python = folder / "source", folder / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=PROJECT)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    versions = PROJECT / "requirements-dev.lock"
    subprocess.run([python, "-m", "pip", "install", "-q", "-c", versions, source], check=True)
    return python


def _measure(
    pythons: dict[str, Path], part: str, options: list[str]
) -> Iterator[tuple[str, str, float, str]]:
    """Run one part against both commits. Yield each row's side, name, figure and unit."""
    (one_reads, other_writes), (other_reads, one_writes) = os.pipe(), os.pipe()
    os.write(other_writes, b".")
    running = {}
    for side, pipes in zip(
        pythons, ((one_reads, one_writes), (other_reads, other_writes)), strict=True
    ):
        python = pythons[side]
        running[side] = subprocess.Popen(
            [
                python,
                "-m",
                "bench",
                "--json",
                "--only",
                part,
                "--keep",
                python.parents[1],
                *options,
            ],
            cwd=PROJECT,
            env={**os.environ, turns.VARIABLE: " ".join(map(str, pipes))},
            pass_fds=pipes,
            stdout=subprocess.PIPE,
        )
        for fd in pipes:
            os.close(fd)
    for side, process in running.items():
        for name, row in named_rows(map(json.loads, process.communicate()[0].splitlines())):
            yield side, name, row["figure"], row["unit"]


def named_rows(rows: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Give each row a name that is its own, and that is the same in every run."""
    heading = ""
    for row in rows:
        # Such a row gives another figure for the work of the row above it.
        if row["work"] == "" or row["work"].startswith("and "):
            yield f"{heading} ({row['work'] or row['unit']})", row
        else:
            yield (heading := _SAMPLE_COUNT.sub("", row["work"])), row


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-compare ARGS=", description=__doc__)
    parser.add_argument("old", help="the commit to compare with")
    parser.add_argument("--new", default="HEAD")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    args, options = parser.parse_known_args()
    has_failed = False
    with tempfile.TemporaryDirectory(prefix="wt-compare-") as root:
        pythons = {side: _install(getattr(args, side), Path(root, side)) for side in ("old", "new")}
        print(f"| Work | {args.old} | {args.new} | Cost, new to old | |\n|---|--:|--:|--:|---|")
        for part in args.only:
            rows: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
            for _ in range(args.rounds):
                for side, name, figure, unit in _measure(pythons, part, options):
                    rows[name, unit].setdefault(side, []).append(figure)
            has_failed |= not rows
            for (name, unit), figures in rows.items():
                has_failed |= _print_row(name, unit, figures)
    sys.exit(has_failed)


def _print_row(name: str, unit: str, figures: dict[str, list[float]]) -> bool:
    """Return whether the row has become slower, or could no longer be measured."""
    is_rate = unit == "/s"
    best = {side: (max if is_rate else min)(values) for side, values in figures.items()}
    shown = (f"{best[side]:,.3f} {unit}" if side in best else "" for side in ("old", "new"))
    cost, is_slower = "", "new" not in best
    if len(best) == 2 and all(best.values()):
        ratio = best["old"] / best["new"] if is_rate else best["new"] / best["old"]
        cost, is_slower = f"{ratio:.2f}", ratio > _MAX_SLOWDOWN
    cells = name, *shown, cost, "**slower**" if is_slower else ""
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_slower


if __name__ == "__main__":
    main()
