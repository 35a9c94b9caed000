"""This module reports how well the snapshot store protects one worktree.

It reads which saved work is lost (gone from the worktree without a commit or a stash), which files
were skipped, and which saved contents are damaged. Files are *at risk* when a command that is about
to run would destroy them. These functions do blocking I/O.
"""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from worktreed.base.text import abbreviated_list
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.objects import TOO_LARGE
from worktreed.worktrees import settings

# These are reasons for listing a path as skipped. Stores hold the texts, so they must not change.
NESTED_REPOSITORY = "a repository of its own"
STORE_IS_FULL = f"the store is at {settings.SNAPSHOT_TOTAL_SIZE.key}"
# This reason is listed for the path `.` while a snapshot still has files to read.
UNFINISHED = "the snapshot has not reached every file yet"

# An audit reads back this many files and bytes. For the rest it checks only that the blob exists,
# so that the audit leaves time for the snapshot.
_MAX_READ_BACK_FILES, _MAX_READ_BACK_BYTES = 500, 16 << 20


@dataclass(frozen=True, slots=True)
class ProtectionStatus:
    """A summary of what the store has on record for one worktree."""

    # This is the time of the last scan that the store has on record.
    seen: float | None = None
    lost: list[Version] = field(default_factory=list)
    # This is true if no newer version of any lost file has been saved.
    lost_are_newest: bool = True
    # This is true if any saved version was still on disk at the last scan.
    has_current: bool = False
    # This is true if a file was skipped for a reason that can go away while the file stays the
    # same.
    is_worth_retrying: bool = False
    warnings: list[str] = field(default_factory=list)


def read_protection_status(store: SnapshotStore, root: str) -> ProtectionStatus:
    worktree = store.worktree_id(root)
    lost, skipped = (
        store.with_outcome(worktree, VersionOutcome.LOST),
        skipped_by_reason(store, root),
    )
    newest = store.newest(worktree) if lost else {}
    query = "SELECT 1 FROM versions WHERE worktree = ? AND fate = ?"
    return ProtectionStatus(
        seen=store.query_value("SELECT seen FROM worktrees WHERE id = ?", worktree),
        lost=[lost[path] for path in sorted(lost)],
        lost_are_newest=all(newest[path] == version for path, version in lost.items()),
        has_current=bool(store.query_value(query, worktree, VersionOutcome.CURRENT)),
        is_worth_retrying=bool(skipped.keys() - {TOO_LARGE}),
        warnings=describe_skipped(root, skipped),
    )


def skipped_by_reason(store: SnapshotStore, root: str) -> dict[str, list[str]]:
    """Return the skipped paths, grouped by reason.

    Nested repositories are left out, because they have snapshots of their own.
    """
    skipped = defaultdict(list)
    query = "SELECT path, reason FROM skipped WHERE worktree = ? AND reason != ? ORDER BY path"
    for path, reason in store.execute(query, [store.worktree_id(root), NESTED_REPOSITORY]):
        skipped[reason].append(os.fsdecode(path))
    return dict(skipped)


def describe_skipped(root: str, skipped: dict[str, list[str]]) -> list[str]:
    """Return one warning for each reason that has skipped paths."""
    return [
        f"the snapshot of {root} is not whole: it has not reached every file yet"
        if reason == UNFINISHED
        else f"the snapshot of {root} is not whole: "
        f"{abbreviated_list(paths, 3)} not saved ({reason})"
        for reason, paths in skipped.items()
        if paths
    ]


@dataclass(frozen=True, slots=True)
class Audit:
    """The stored facts against which a process checks what it remembers."""

    seen: float | None
    is_worth_retrying: bool
    # This is true if the last snapshot did not reach every file, or skipped a file that is at risk.
    must_retry: bool
    # The saved content of these files, among those checked, is missing or cannot be read back.
    damaged: set[str]


def audit(
    store: SnapshotStore, root: str, at_risk: FilesAtRisk | None, *, checks_all: bool
) -> Audit:
    """Audit one worktree, and check the saved content of the files at risk.

    If no file is at risk and `checks_all` is true, check the content of every current version.
    """
    worktree, skipped = store.worktree_id(root), skipped_by_reason(store, root)
    skipped.pop(TOO_LARGE, None)
    must_retry, damaged = UNFINISHED in skipped, set[str]()
    if at_risk and (at_risk.paths or at_risk.patterns):
        must_retry |= any(at_risk.covers(path) for paths in skipped.values() for path in paths)
        current = store.with_outcome(worktree, VersionOutcome.CURRENT).values()
        damaged = _damaged_among(store, [v for v in current if at_risk.covers(v.path)])
    elif checks_all:
        damaged = _damaged_among(
            store, list(store.with_outcome(worktree, VersionOutcome.CURRENT).values())
        )
    seen = store.query_value("SELECT seen FROM worktrees WHERE id = ?", worktree)
    return Audit(seen, bool(skipped), must_retry, damaged)


def _damaged_among(store: SnapshotStore, versions: list[Version]) -> set[str]:
    damaged, bytes_left = set(), _MAX_READ_BACK_BYTES
    for position, version in enumerate(sorted(versions, key=lambda each: each.size)):
        bytes_left -= version.size
        if position < _MAX_READ_BACK_FILES and bytes_left >= 0:
            is_intact = store.objects.read(version.blob) is not None
        else:
            is_intact = store.objects.is_present(version.blob)
        if not is_intact:
            damaged.add(version.path)
            store.has_damaged_contents = True
    return damaged
