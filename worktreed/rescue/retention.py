"""This module keeps the snapshot store within its limits on age and size.

It deletes saved versions of files when they expire, and when a new file needs their room.
`eviction.py` chooses which versions give way. This code does blocking I/O.
"""

import os
import time
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from worktreed.base.paths import path_and_parents
from worktreed.rescue.database import SnapshotStore, VersionOutcome
from worktreed.rescue.eviction import EvictionPlan, StoredVersion
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import BLOCK_BYTES, Content
from worktreed.rescue.protection_report import STORE_IS_FULL
from worktreed.rescue.turn_contents import blobs_of_recent_turns

# An eviction reads every row, so it frees this share of the limit beyond what is needed. The next
# few files then fit without another eviction.
_SPARE_SHARE = 1 / 50
_MIN_SPARE_BYTES = 16 << 10
# Once this many files or subfolders of one folder have found no room, the rest are not tried.
_MAX_REFUSALS_IN_FOLDER = 8


def delete_versions(store: SnapshotStore, ids: Iterable[int]) -> None:
    """Delete saved versions, because of age, for room, or on `rescue forget`.

    No other function deletes saved work.
    """
    for id in list(ids):
        blob = store.query_value("SELECT blob FROM versions WHERE id = ?", id)
        store.execute("DELETE FROM versions WHERE id = ?", [id])
        if not store.query_value("SELECT 1 FROM versions WHERE blob = ?", blob):
            store.execute("DELETE FROM blobs WHERE id = ?", [blob])
            store.unused_blobs.add(blob)


def expire(store: SnapshotStore) -> None:
    """Delete the versions that are too old, counting from when each was last seen on disk."""
    now = time.time()
    old = store.execute(
        "SELECT v.id FROM versions v JOIN worktrees w ON w.id = v.worktree "
        "WHERE COALESCE(v.ended, w.seen) < ? - w.keep_s",
        [now],
    )
    delete_versions(store, (id for (id,) in old))
    _delete_unused_rows(store, now)


def _delete_unused_rows(store: SnapshotStore, now: float) -> None:
    """Delete the rows that no version needs.

    Each statement checks that condition itself, within the caller's transaction.
    """
    store.execute(
        "DELETE FROM worktrees WHERE seen < ? - keep_s "
        "AND id NOT IN (SELECT worktree FROM versions)",
        [now],
    )
    store.execute("DELETE FROM skipped WHERE worktree NOT IN (SELECT id FROM worktrees)")
    store.execute("DELETE FROM repo_origins WHERE worktree NOT IN (SELECT id FROM worktrees)")
    store.execute(
        "DELETE FROM snapshots WHERE NOT EXISTS (SELECT 1 FROM versions v "
        "WHERE v.worktree = snapshots.worktree AND v.first <= snapshots.id "
        "AND COALESCE(v.last, snapshots.id) >= snapshots.id)"
    )
    store.execute("DELETE FROM origins WHERE snapshot NOT IN (SELECT id FROM snapshots)")


def sweep_unlisted_blobs(store: SnapshotStore) -> None:
    """Mark for deletion the blobs that a killed snapshot wrote but never listed in the database."""
    listed = {id for (id,) in store.execute("SELECT id FROM blobs")}
    store.unused_blobs |= set(store.objects.all_ids()) - listed


def total_bytes(store: SnapshotStore) -> int:
    return int(store.query_value("SELECT TOTAL(bytes) FROM blobs"))


def protect_from_eviction(store: SnapshotStore, root: str, at_risk: FilesAtRisk) -> None:
    """Protect the current versions of the files at risk from eviction for a while.

    The files are still on disk, but a command is about to rely on their being saved.
    """
    for version in store.with_outcome(store.worktree_id(root), VersionOutcome.CURRENT).values():
        if at_risk.covers(version.path):
            store.execute("UPDATE versions SET told = ? WHERE id = ?", [time.time(), version.id])


class SpaceAllocator:
    """This class adds one worktree's contents to the store, and evicts versions to make room."""

    def __init__(
        self,
        store: SnapshotStore,
        repo: str,
        root: str,
        limits: SnapshotLimits,
        at_risk: FilesAtRisk,
    ) -> None:
        self._store, self._repo, self._root = store, repo, root
        self._limits, self._at_risk = limits, at_risk
        self._used_bytes: int | None = None
        self._refusals: Counter[str] = Counter()

    def admit(self, path: str, content: Content, *, ignore_size_limit: bool = False) -> bool:
        """Store the content of `path`, and return False if no room can be made for it."""
        store, blob = self._store, content.blob
        is_listed = store.query_value("SELECT 1 FROM blobs WHERE id = ?", blob)
        if is_listed and store.objects.read(blob) is not None:
            return True
        store.has_damaged_contents |= bool(is_listed)
        is_exempt = is_listed or ignore_size_limit
        if not is_exempt and self._is_not_worth_trying(path, len(content.data)):
            return False
        compressed, needed_bytes = store.objects.compress(content.data)
        evicted = [] if is_exempt else self._find_room(path, needed_bytes)
        if evicted is None:
            self._note_refusal(path)
            return False
        store.objects.write(blob, compressed)
        store.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?)", [blob, needed_bytes])
        # Old versions are deleted only after the new one has been written.
        self._evict(evicted)
        self._used_bytes = (
            None if evicted or self._used_bytes is None else self._used_bytes + needed_bytes
        )
        return True

    def _measure_used_bytes(self) -> int:
        """Return the number of stored bytes that count towards the size limit."""
        if not self._limits.total_is_for_this_repo:
            return total_bytes(self._store)
        query = (
            "SELECT TOTAL(bytes) FROM blobs WHERE id IN (SELECT blob FROM versions "
            "WHERE worktree IN (SELECT id FROM worktrees WHERE repo = ?))"
        )
        return int(self._store.query_value(query, os.fsencode(self._repo)))

    @cached_property
    def _blobs_of_turns(self) -> set[str]:
        return blobs_of_recent_turns(self._store.directory)

    def _find_room(self, path: str, needed_bytes: int) -> list[StoredVersion] | None:
        """Return the versions to evict, or None if no room can be made."""
        if self._used_bytes is None:
            self._used_bytes = self._measure_used_bytes()
        limit = self._limits.total_bytes
        if (excess := self._used_bytes + needed_bytes - limit) <= 0:
            return []
        if needed_bytes > limit:
            return None
        eviction = EvictionPlan(
            self._store,
            (self._repo, self._root, *path.split("/")),
            needed_bytes,
            limit,
            within_repo=self._limits.total_is_for_this_repo,
            is_at_risk=self._at_risk.covers,
            blobs_of_turns=self._blobs_of_turns,
        )
        if (excess := excess - eviction.allowance()) <= 0:
            return []
        spare = int(limit * _SPARE_SHARE)
        return eviction.choose(excess, excess + (spare if spare >= _MIN_SPARE_BYTES else 0))

    def _evict(self, evicted: list[StoredVersion]) -> None:
        delete_versions(self._store, (stored.id for stored in evicted))
        for stored in evicted:
            if stored.outcome == VersionOutcome.CURRENT:
                row = [stored.worktree, os.fsencode(stored.path), stored.size, STORE_IS_FULL]
                self._store.execute("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?)", row)

    def _is_not_worth_trying(self, path: str, size: int) -> bool:
        """Return whether the store is full and too many files near `path` have been refused."""
        if (self._used_bytes or 0) + max(size, BLOCK_BYTES) <= self._limits.total_bytes:
            return False
        folders = (*path_and_parents(os.path.dirname(path)), "")
        return any(self._refusals[folder] >= _MAX_REFUSALS_IN_FOLDER for folder in folders)

    def _note_refusal(self, path: str) -> None:
        """Count a refusal against the file's folder, and against the parent of a folder at its
        limit.
        """
        for folder in (*path_and_parents(os.path.dirname(path)), ""):
            self._refusals[folder] += 1
            if self._refusals[folder] < _MAX_REFUSALS_IN_FOLDER:
                return
