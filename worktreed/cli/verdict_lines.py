"""Formats a verdict as KEY=value lines.

A verdict says whether anyone else is working in a checkout, and each of its signals is one kind of
evidence. Scripts parse these lines, so keys may be added, but none may be moved.
"""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from worktreed.api.verdict import Verdict
from worktreed.base.text import printable
from worktreed.system.processes import SCAN_METHOD
from worktreed.verdict.signals.bare_flip import BareFlip
from worktreed.verdict.signals.drift import Drift
from worktreed.verdict.signals.leaks import Leak, Leaks
from worktreed.verdict.signals.markers import Markers
from worktreed.verdict.signals.processes import Processes
from worktreed.verdict.signals.taskwarrior import Taskwarrior

_BOOLEAN_TEXT = {True: "true", False: "false", None: "unknown"}
# Lists are capped because agents read this output, and a build can create or delete any number of
# files.
_MAX_LISTED = 100

Item = TypeVar("Item")


def key_values(result: Verdict) -> str:
    signals, omitted = result.signals, list[str]()

    def capped(key: str, items: list[Item]) -> list[Item]:
        if len(items) > _MAX_LISTED:
            omitted.append(f"{key}:{len(items) - _MAX_LISTED}")
        return items[:_MAX_LISTED]

    drift = replace(
        signals.drift,
        status_lines=capped("NEW_STATUS_LINES", signals.drift.status_lines),
        stash_lines=capped("NEW_STASH_LINES", signals.drift.stash_lines),
        stash_gone=capped("DRIFT_STASH_GONE", signals.drift.stash_gone),
        settings=capped("DRIFT_CONFIG", signals.drift.settings),
    )
    markers = replace(signals.markers, stale=capped("STALE_MARKER", signals.markers.stale))
    lines = (
        *_pairs(
            REPO_ROOT=result.repo_root,
            SELF_PID=result.self_pid,
            HOSTNAME=result.hostname,
            TIMESTAMP=result.timestamp,
        ),
        *_drift(drift),
        *_markers(markers),
        *_processes(signals.processes),
        *_taskwarrior(signals.taskwarrior),
        *_leaks(signals.leaks, capped("WORKTREE_LEAK_PATH", signals.leaks.leaks)),
        *_bare_flip(signals.bare_flip),
        "=== VERDICT ===",
        *_pairs(
            VERDICT=result.verdict,
            STATUS_DRIFT=_BOOLEAN_TEXT[signals.drift.files],
            STASH_DRIFT=_BOOLEAN_TEXT[signals.drift.stash],
            MARKER_COUNT=len(signals.markers.others),
            PROC_COUNT=len(signals.processes.others),
            TW_CLAIM_COUNT=len(signals.taskwarrior.others),
            WORKTREE_LEAK_COUNT=len(signals.leaks.leaks),
            BARE_FLIP_COUNT=signals.bare_flip.count,
            BLIND_SIGNALS=",".join(result.blind_signals),
        ),
        *_repeated(
            "BLIND_REASON", [f"{name}: {why}" for name, why in signals.blind_reasons().items()]
        ),
        *_repeated("LOST_FILE", capped("LOST_FILE", result.lost.files if result.lost else [])),
        *_repeated("LOST_RESTORE", [result.lost.restore] if result.lost else []),
        *_repeated("WARNING", result.warnings),
        *_repeated("OMITTED", omitted),
    )
    return "".join(line + "\n" for line in lines)


def _pairs(**values: object) -> Iterator[str]:
    return (f"{key}={printable(str(value))}" for key, value in values.items())


def _repeated(key: str, values: list[str]) -> Iterator[str]:
    return (f"{key}={printable(value)}" for value in values)


def _git_lines(name: str, lines: list[str]) -> Iterator[str]:
    """Yield a section of lines that git printed.

    The lines have no key, and each begins with git's own words. A rename keeps its tab.
    """
    if lines:
        yield f"=== {name} ==="
        yield from ("\t".join(map(printable, line.split("\t"))) for line in lines)
        yield f"=== END_{name} ==="


def _drift(drift: Drift) -> Iterator[str]:
    yield "=== BASELINE_DRIFT ==="
    yield f"DRIFT_FILES={_BOOLEAN_TEXT[drift.files]}"
    yield from _git_lines("NEW_STATUS_LINES", drift.status_lines)
    if drift.files is None:
        yield from _pairs(DRIFT_FILES_REASON=drift.blind or "no baseline snapshot provided")
    yield f"DRIFT_STASH={_BOOLEAN_TEXT[drift.stash]}"
    yield from _git_lines("NEW_STASH_LINES", drift.stash_lines)
    yield from _repeated("DRIFT_STASH_GONE", drift.stash_gone)
    for key, moved in (("DRIFT_HEAD", drift.head), ("DRIFT_BRANCH", drift.branch)):
        yield from _repeated(key, [f"{moved.was}..{moved.now}"] if moved else [])
    yield from _repeated("DRIFT_CONFIG", drift.settings)


def _markers(markers: Markers) -> Iterator[str]:
    yield "=== SESSION_MARKERS ==="
    for claim in markers.others:
        contents = claim.contents.replace("\n", "|")
        yield from _pairs(MARKER_PID=claim.pid, MARKER_FILE=claim.file, MARKER_CONTENTS=contents)
    yield from _repeated("STALE_MARKER", markers.stale)
    yield f"OTHER_MARKER_COUNT={len(markers.others)}"


def _processes(processes: Processes) -> Iterator[str]:
    yield "=== PROCESS_SCAN ==="
    for agent in processes.others:
        yield from _pairs(PROC_PID=agent.pid, PROC_COMM=agent.name, PROC_CWD=agent.cwd)
    yield f"PROC_SCAN_METHOD={SCAN_METHOD}"
    yield f"ANCESTORS_EXCLUDED= {' '.join(map(str, processes.ancestors))} "
    yield f"OTHER_PROC_COUNT={len(processes.others)}"


def _taskwarrior(found: Taskwarrior) -> Iterator[str]:
    yield "=== TASKWARRIOR_CLAIMS ==="
    if not found.available:
        yield "TW_SCAN_METHOD=unavailable"
        return
    for task in found.own:
        yield from _pairs(OWN_CLAIM_TASK=task.id, OWN_CLAIM_AGENT=task.agent)
    for task in found.others:
        yield from _pairs(
            TW_CLAIM_TASK=task.id,
            TW_CLAIM_AGENT=task.agent,
            TW_CLAIM_BRANCH=task.branch,
            TW_CLAIM_HOST=task.host,
            TW_CLAIM_PID=task.pid,
            TW_CLAIM_START=task.start,
        )
    yield from _pairs(
        TW_PROJECT=found.project, TW_CLAIM_COUNT=len(found.others), TW_SCAN_METHOD="task"
    )


def _leaks(found: Leaks, listed: list[Leak]) -> Iterator[str]:
    yield "=== WORKTREE_LEAK_CHECK ==="
    yield f"LINKED_WORKTREE_COUNT={found.other_worktrees}"
    for leak in listed:
        yield from _pairs(
            WORKTREE_LEAK_PATH=leak.path,
            WORKTREE_LEAK_WORKTREE=leak.worktree,
            WORKTREE_LEAK_MATCH=leak.match,
        )
    yield f"WORKTREE_LEAK_COUNT={len(found.leaks)}"


def _bare_flip(found: BareFlip) -> Iterator[str]:
    yield "=== BARE_FLIP_CHECK ==="
    yield f"CORE_BARE={_BOOLEAN_TEXT[found.core_bare]}"
    yield f"BARE_FLIP_DETECTED={_BOOLEAN_TEXT[bool(found.flipped)]}"
    if found.flipped:
        yield from _pairs(BARE_FLIP_REASON=f"core.bare is true, but {found.flipped} is a checkout")
    yield from _pairs(**{f"LEAKED_{name}": value for name, value in found.leaked.items()})
    yield f"BARE_FLIP_COUNT={found.count}"
    yield "=== END BARE_FLIP_CHECK ==="
