"""How well the store protects one worktree: what is lost, and what is not saved. Blocks."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from worktreed.base.text import some_of
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.objects import TOO_LARGE
from worktreed.worktrees import settings

# Reasons for which a path is listed as skipped. Stores hold these texts, so they must not change.
NESTED_REPOSITORY = "a repository of its own"
STORE_IS_FULL = f"the store is at {settings.SNAPSHOT_TOTAL_SIZE.key}"
# Listed for the path `.`, while a snapshot has files still to read.
UNFINISHED = "the snapshot has not reached every file yet"

# This much of the threatened files is read back. The rest are only checked to be in the store,
# so that the check leaves time for the snapshot.
_MAX_READ_BACK_FILES, _MAX_READ_BACK_BYTES = 500, 16 << 20


@dataclass(frozen=True, slots=True)
class Standing:
    # The time of the last look that the store has on record.
    seen: float | None = None
    lost: list[Version] = field(default_factory=list)
    # Whether nothing has been saved of the lost paths since.
    lost_are_newest: bool = True
    has_current: bool = False
    # Whether a file was skipped for a reason that may pass with no change to that file.
    is_worth_retrying: bool = False
    warnings: list[str] = field(default_factory=list)


def read_standing(vault: SnapshotStore, root: str) -> Standing:
    worktree = vault.worktree(root)
    lost, skipped = vault.with_fate(worktree, VersionOutcome.LOST), skipped_by_reason(vault, root)
    newest = vault.newest(worktree) if lost else {}
    query = "SELECT 1 FROM versions WHERE worktree = ? AND fate = ?"
    return Standing(
        seen=vault.one("SELECT seen FROM worktrees WHERE id = ?", worktree),
        lost=[lost[path] for path in sorted(lost)],
        lost_are_newest=all(newest[path] == version for path, version in lost.items()),
        has_current=bool(vault.one(query, worktree, VersionOutcome.CURRENT)),
        is_worth_retrying=bool(skipped.keys() - {TOO_LARGE}),
        warnings=describe_skipped(root, skipped),
    )


def skipped_by_reason(vault: SnapshotStore, root: str) -> dict[str, list[str]]:
    """Without nested repositories, which have snapshots of their own."""
    skipped = defaultdict(list)
    query = "SELECT path, reason FROM skipped WHERE worktree = ? AND reason != ? ORDER BY path"
    for path, reason in vault.run(query, [vault.worktree(root), NESTED_REPOSITORY]):
        skipped[reason].append(os.fsdecode(path))
    return dict(skipped)


def describe_skipped(root: str, skipped: dict[str, list[str]]) -> list[str]:
    """One line for each reason."""
    return [
        f"the snapshot of {root} is not whole: it has not reached every file yet"
        if reason == UNFINISHED
        else f"the snapshot of {root} is not whole: {some_of(paths, 3)} not saved ({reason})"
        for reason, paths in skipped.items()
        if paths
    ]


@dataclass(frozen=True, slots=True)
class Audit:
    """What the store says, for checking a process's memory of it."""

    seen: float | None
    is_worth_retrying: bool
    # A file was not reached, or a threatened one was skipped.
    must_retry: bool
    # The checked files whose saved content is missing or does not read back.
    damaged: set[str]


def audit(
    vault: SnapshotStore, root: str, threat: FilesAtRisk | None, *, checks_all: bool
) -> Audit:
    """It checks the saved content of the threatened files, or with `checks_all` of every file."""
    worktree, skipped = vault.worktree(root), skipped_by_reason(vault, root)
    skipped.pop(TOO_LARGE, None)
    must_retry, damaged = UNFINISHED in skipped, set[str]()
    if threat and (threat.paths or threat.patterns):
        must_retry |= any(threat.covers(path) for paths in skipped.values() for path in paths)
        current = vault.with_fate(worktree, VersionOutcome.CURRENT).values()
        damaged = _damaged_among(vault, [v for v in current if threat.covers(v.path)])
    elif checks_all:
        damaged = _damaged_among(
            vault, list(vault.with_fate(worktree, VersionOutcome.CURRENT).values())
        )
    seen = vault.one("SELECT seen FROM worktrees WHERE id = ?", worktree)
    return Audit(seen, bool(skipped), must_retry, damaged)


def _damaged_among(vault: SnapshotStore, versions: list[Version]) -> set[str]:
    damaged, bytes_left = set(), _MAX_READ_BACK_BYTES
    for position, version in enumerate(sorted(versions, key=lambda each: each.size)):
        bytes_left -= version.size
        if position < _MAX_READ_BACK_FILES and bytes_left >= 0:
            is_sound = vault.objects.read(version.blob) is not None
        else:
            is_sound = vault.objects.is_present(version.blob)
        if not is_sound:
            damaged.add(version.path)
            vault.has_damaged_contents = True
    return damaged
