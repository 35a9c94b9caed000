"""Keeps the store within its age and size. Blocks."""

import os
import time
from collections import Counter
from collections.abc import Iterable

from worktreed.base.paths import upward
from worktreed.rescue.database import SnapshotStore, VersionOutcome
from worktreed.rescue.eviction import Eviction, Stored
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import BLOCK_BYTES, Content
from worktreed.rescue.protection import STORE_IS_FULL

# An eviction reads every row, so it frees this part of the limit beyond what is needed.
_SPARE_SHARE = 1 / 50
_MIN_SPARE_BYTES = 16 << 10
# Once so many files or folders in one folder have found no room, the rest there are not tried.
_MAX_REFUSALS_IN_FOLDER = 8


def delete_versions(vault: SnapshotStore, ids: Iterable[int]) -> None:
    """The only place that drops saved work: for age, for room, or on `rescue forget`."""
    for id in list(ids):
        blob = vault.one("SELECT blob FROM versions WHERE id = ?", id)
        vault.run("DELETE FROM versions WHERE id = ?", [id])
        if not vault.one("SELECT 1 FROM versions WHERE blob = ?", blob):
            vault.run("DELETE FROM blobs WHERE id = ?", [blob])
            vault.unlisted.add(blob)


def expire(vault: SnapshotStore) -> None:
    """Age counts from when a version was last seen on disk."""
    now = time.time()
    old = vault.run(
        "SELECT v.id FROM versions v JOIN worktrees w ON w.id = v.worktree "
        "WHERE COALESCE(v.ended, w.seen) < ? - w.keep_s",
        [now],
    )
    delete_versions(vault, (id for (id,) in old))
    _delete_unused_rows(vault, now)


def _delete_unused_rows(vault: SnapshotStore, now: float) -> None:
    """Each statement proves, in the caller's transaction, that no version needs the row."""
    vault.run(
        "DELETE FROM worktrees WHERE seen < ? - keep_s "
        "AND id NOT IN (SELECT worktree FROM versions)",
        [now],
    )
    vault.run("DELETE FROM skipped WHERE worktree NOT IN (SELECT id FROM worktrees)")
    vault.run("DELETE FROM repo_origins WHERE worktree NOT IN (SELECT id FROM worktrees)")
    vault.run(
        "DELETE FROM snapshots WHERE NOT EXISTS (SELECT 1 FROM versions v "
        "WHERE v.worktree = snapshots.worktree AND v.first <= snapshots.id "
        "AND COALESCE(v.last, snapshots.id) >= snapshots.id)"
    )
    vault.run("DELETE FROM origins WHERE snapshot NOT IN (SELECT id FROM snapshots)")


def sweep(vault: SnapshotStore) -> None:
    """Deletes the objects that a killed snapshot wrote and never listed."""
    listed = {id for (id,) in vault.run("SELECT id FROM blobs")}
    vault.unlisted |= set(vault.objects.every()) - listed


def total_bytes(vault: SnapshotStore) -> int:
    return int(vault.one("SELECT TOTAL(bytes) FROM blobs"))


def shield_from_eviction(vault: SnapshotStore, root: str, threat: FilesAtRisk) -> None:
    """These files are still on disk, but a command is about to rely on their being saved."""
    for version in vault.with_fate(vault.worktree(root), VersionOutcome.CURRENT).values():
        if threat.covers(version.path):
            vault.run("UPDATE versions SET told = ? WHERE id = ?", [time.time(), version.id])


class Space:
    """Admits one worktree's contents, and evicts others to make room."""

    def __init__(
        self,
        vault: SnapshotStore,
        repo: str,
        root: str,
        limits: SnapshotLimits,
        threat: FilesAtRisk,
    ) -> None:
        self._vault, self._repo, self._root = vault, repo, root
        self._limits, self._threat = limits, threat
        self._used: int | None = None
        self._refusals: Counter[str] = Counter()

    def admit(self, path: str, content: Content, *, whatever_the_size: bool = False) -> bool:
        vault, blob = self._vault, content.blob
        is_listed = vault.one("SELECT 1 FROM blobs WHERE id = ?", blob)
        if is_listed and vault.objects.read(blob) is not None:
            return True
        vault.has_damaged_contents |= bool(is_listed)
        is_free = is_listed or whatever_the_size
        if not is_free and self._is_hopeless(path, len(content.data)):
            return False
        packed, needed = vault.objects.packed(content.data)
        evicted = [] if is_free else self._find_room(path, needed)
        if evicted is None:
            self._note_refusal(path)
            return False
        vault.objects.write(blob, packed)
        vault.run("INSERT OR REPLACE INTO blobs VALUES (?, ?)", [blob, needed])
        # Old versions go only now that the new one has been written.
        self._evict(evicted)
        self._used = None if evicted or self._used is None else self._used + needed
        return True

    def _measure(self) -> int:
        if not self._limits.total_is_for_this_repo:
            return total_bytes(self._vault)
        query = (
            "SELECT TOTAL(bytes) FROM blobs WHERE id IN (SELECT blob FROM versions "
            "WHERE worktree IN (SELECT id FROM worktrees WHERE repo = ?))"
        )
        return int(self._vault.one(query, os.fsencode(self._repo)))

    def _find_room(self, path: str, needed: int) -> list[Stored] | None:
        """The versions to evict, or None if there is no room to be had."""
        if self._used is None:
            self._used = self._measure()
        limit = self._limits.total_bytes
        if (excess := self._used + needed - limit) <= 0:
            return []
        if needed > limit:
            return None
        eviction = Eviction(
            self._vault,
            (self._repo, self._root, *path.split("/")),
            needed,
            limit,
            within_repo=self._limits.total_is_for_this_repo,
            is_threatened=self._threat.covers,
        )
        if (excess := excess - eviction.allowance()) <= 0:
            return []
        spare = int(limit * _SPARE_SHARE)
        return eviction.choose(excess, excess + (spare if spare >= _MIN_SPARE_BYTES else 0))

    def _evict(self, evicted: list[Stored]) -> None:
        delete_versions(self._vault, (stored.id for stored in evicted))
        for stored in evicted:
            if stored.fate == VersionOutcome.CURRENT:
                row = [stored.worktree, os.fsencode(stored.path), stored.size, STORE_IS_FULL]
                self._vault.run("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?)", row)

    def _is_hopeless(self, path: str, size: int) -> bool:
        if (self._used or 0) + max(size, BLOCK_BYTES) <= self._limits.total_bytes:
            return False
        folders = (*upward(os.path.dirname(path)), "")
        return any(self._refusals[folder] >= _MAX_REFUSALS_IN_FOLDER for folder in folders)

    def _note_refusal(self, path: str) -> None:
        for folder in (*upward(os.path.dirname(path)), ""):
            self._refusals[folder] += 1
            if self._refusals[folder] < _MAX_REFUSALS_IN_FOLDER:
                return
