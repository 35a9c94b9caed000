"""Formats a verdict for a person: the outcome, the evidence, and the next step.

A verdict says whether anyone else is working in a checkout.
"""

import sys
import textwrap
from collections.abc import Iterator

from worktreed.agents.claim_liveness import parse_marker
from worktreed.api.verdict import Verdict
from worktreed.base.text import abbreviated_list, plural
from worktreed.cli.command import lines
from worktreed.verdict.decision import Signals
from worktreed.verdict.signals.drift import Drift
from worktreed.verdict.signals.markers import Marker

_MAX_LINES_PER_KIND = 10


def summary(result: Verdict, columns: int) -> str:
    """Return the summary, wrapped to `columns`, which is 0 if there is no terminal."""
    signals = result.signals
    unknown = "files unchecked" if signals.drift.blind else "no baseline"
    counts = (
        plural(len(signals.processes.others), "other agent"),
        plural(len(signals.markers.others), "claim"),
        plural(len(signals.taskwarrior.others), "task"),
        plural(len(signals.leaks.leaks), "leak"),
        unknown
        if signals.drift.files is None
        else plural(len(signals.drift.paths), "changed file"),
    )
    evidence = [f"  {line}" for kind in _evidence(signals) for line in _shortened(kind)]
    step, has_command, command = result.advice.partition(": worktreectl ")
    advice = textwrap.wrap(f"{step}:" if has_command else step, columns or sys.maxsize)
    if has_command:
        advice.append(f"  worktreectl {command}")
    if lost := result.lost:
        gone = f"Uncommitted work is gone, with no commit or stash: {abbreviated_list(lost.files)}."
        gone += " To bring it back:"
        advice += [*textwrap.wrap(gone, columns or sys.maxsize), f"  {lost.restore}"]
    for warning in result.warnings:
        advice += textwrap.wrap(
            f"Warning: {warning}", columns or sys.maxsize, break_long_words=False
        )
    heading = [f"Verdict: {result.verdict}", f"({', '.join(counts)})"]
    fits = len(" ".join(heading)) <= (columns or sys.maxsize)
    return lines(*([" ".join(heading)] if fits else heading), *evidence, *advice)


def _shortened(evidence: list[str]) -> list[str]:
    shown, rest = evidence[:_MAX_LINES_PER_KIND], evidence[_MAX_LINES_PER_KIND:]
    return [*shown, f"and {len(rest)} more; --json shows all"] if rest else shown


def _evidence(signals: Signals) -> Iterator[list[str]]:
    """Yield one list of lines for each kind of evidence."""
    flip = signals.bare_flip
    yield [f"core.bare is true, but {flip.flipped} is a checkout"] if flip.flipped else []
    yield [f"{name} points away from this checkout: {value}" for name, value in flip.leaked.items()]
    yield [f"{a.name} (pid {a.pid}) is running in {a.cwd}" for a in signals.processes.others]
    yield list(map(_claim, signals.markers.others))
    yield [
        f"task {task.id} is active for {task.agent or 'someone'}: {task.description}"
        for task in signals.taskwarrior.others
    ]
    yield [
        f"{leak.path} is untracked here, and also in {leak.worktree}"
        for leak in signals.leaks.leaks
    ]
    yield from _drift(signals.drift)
    yield [f"could not check {name}: {why}" for name, why in signals.blind_reasons().items()]


def _claim(claim: Marker) -> str:
    fields = parse_marker(claim.contents)
    known = (
        f" {word} {fields[key]}"
        for word, key in (("on", "host"), ("at", "started"))
        if fields.get(key)
    )
    return f"pid {claim.pid} claimed this checkout{''.join(known)}"


def _drift(drift: Drift) -> Iterator[list[str]]:
    if drift.branch:
        yield [f"the branch changed from {drift.branch.was} to {drift.branch.now}"]
    if drift.head:
        yield [f"HEAD moved from {drift.head.was[:10]} to {drift.head.now[:10]}"]
    yield [f"changed since the baseline: {path}" for path in drift.paths]
    yield [f"new in the stash: {line}" for line in drift.stash_lines]
    yield [f"gone from the stash: {line}" for line in drift.stash_gone]
    yield [f"the setting {key} changed, for every worktree" for key in drift.settings]
