"""Samples, and the rows of the table that compare them."""

import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.turns import hand_over

# Each sample is a time in milliseconds.
Samples = list[float]

HEADER = (
    "| Work | Ours, p50 | p99 | Beside | Its p50 | Ratio | Target | |\n"
    "|---|--:|--:|---|--:|--:|---|---|"
)


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    slowest: str = ""
    peer: str = ""
    theirs: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    # For a time, this is the figure in `ours` before it was rounded.
    exact_ms: float | None = None

    def as_json(self) -> dict[str, object]:
        number, unit = re.findall(r"([0-9,.]+) ?(.*)", self.ours)[0]
        figure = self.exact_ms or float(number.replace(",", ""))
        return {"work": self.work, "figure": figure, "unit": unit}

    def __str__(self) -> str:
        outcome = {True: "met", False: "**missed**", None: ""}[self.met]
        cells = self.work, self.ours, self.slowest, self.peer, self.theirs, self.ratio, self.target
        return f"| {' | '.join(cells)} | {outcome} |"


def p50(samples: Samples) -> float:
    return statistics.median(samples)


def p99(samples: Samples) -> float:
    """Return the 99th percentile. With up to a hundred samples, that is the slowest."""
    return sorted(samples)[len(samples) * 99 // 100]


def ms(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 0}f} ms"


def beside(
    work: str, ours: Samples, peer: str, theirs: Samples, target: str = "", met: bool | None = None
) -> Row:
    ratio = p50(ours) / p50(theirs)
    shown = f"{ratio:.2f}" if ratio > 0.2 else f"1/{1 / ratio:,.{int(ratio > 0.01)}f}"
    return Row(
        work, ms(p50(ours)), ms(p99(ours)), peer, ms(p50(theirs)), shown, target, met, p50(ours)
    )


def adds_at_most(work: str, ours: Samples, peer: str, theirs: Samples, max_ms: float) -> Row:
    extra_ms = p50(ours) - p50(theirs)
    row = beside(work, ours, peer, theirs, f"+{max_ms:g} ms", extra_ms <= max_ms)
    return replace(row, ratio=f"{extra_ms:+.1f} ms")


def at_most(work: str, ours: Samples, peer: str, theirs: Samples, ratio: float | None) -> Row:
    if ratio is None:
        return beside(work, ours, peer, theirs)
    target = f"{ratio:g}" if ratio >= 0.5 else f"1/{1 / ratio:,.0f}"
    return beside(work, ours, peer, theirs, target, p50(ours) <= p50(theirs) * ratio)


def timed(work: Callable[[], object]) -> Samples:
    began = time.perf_counter()
    work()
    samples = [(time.perf_counter() - began) * 1000]
    hand_over()
    return samples


def in_turns(rounds: int, *measures: Callable[[], Samples]) -> list[Samples]:
    """Run the measures in alternating order, so that a drift in speed affects all alike."""
    samples: list[Samples] = [[] for _ in measures]
    for number in range(rounds):
        for measure, taken in list(zip(measures, samples, strict=True))[:: -1 if number % 2 else 1]:
            taken += measure()
    return samples
