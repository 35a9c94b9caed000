"""Keeps the store within its age and size. Blocks."""

import os
import time
from collections.abc import Iterable

from worktreed.rescue.limits import Limits
from worktreed.rescue.objects import Content
from worktreed.rescue.vault import Fate, Vault

# Work that was wiped is what the store is for. For this long, nothing newer may push it out.
_LOSS_IS_SAFE_S = 86400
_EVICTED_AT_ONCE = 50


def delete_versions(vault: Vault, ids: Iterable[int]) -> None:
    for id in list(ids):
        blob = vault.one("SELECT blob FROM versions WHERE id = ?", id)
        vault.run("DELETE FROM versions WHERE id = ?", [id])
        if not vault.one("SELECT 1 FROM versions WHERE blob = ?", blob):
            vault.run("DELETE FROM blobs WHERE id = ?", [blob])
            vault.objects.delete(blob)


def expire(vault: Vault) -> None:
    """Age counts from when a version was last seen on disk."""
    now = time.time()
    old = vault.run(
        "SELECT v.id FROM versions v JOIN worktrees w ON w.id = v.worktree "
        "WHERE COALESCE(v.ended, w.seen) < ? - w.keep_s",
        [now],
    )
    delete_versions(vault, (id for (id,) in old))
    vault.run(
        "DELETE FROM worktrees WHERE seen < ? - keep_s "
        "AND id NOT IN (SELECT worktree FROM versions)",
        [now],
    )
    vault.run("DELETE FROM skipped WHERE worktree NOT IN (SELECT id FROM worktrees)")
    vault.run(
        "DELETE FROM snapshots WHERE NOT EXISTS (SELECT 1 FROM versions v "
        "WHERE v.worktree = snapshots.worktree AND v.first <= snapshots.id "
        "AND COALESCE(v.last, snapshots.id) >= snapshots.id)"
    )


def sweep(vault: Vault) -> None:
    """Deletes the objects that a killed snapshot wrote and never listed."""
    listed = {id for (id,) in vault.run("SELECT id FROM blobs")}
    for blob in set(vault.objects.every()) - listed:
        vault.objects.delete(blob)


def total_bytes(vault: Vault) -> int:
    return int(vault.one("SELECT TOTAL(bytes) FROM blobs"))


class Space:
    """Admits contents, and evicts the oldest superseded versions to make room."""

    def __init__(self, vault: Vault, repo: str, limits: Limits) -> None:
        self._vault, self._limit = vault, limits.total_bytes
        self._repo = [os.fsencode(repo)] if limits.total_is_for_this_repo else []
        self._scope = "worktree IN (SELECT id FROM worktrees WHERE repo = ?)" if self._repo else "1"
        self._used: int | None = None
        self._nothing_to_evict = False

    def admit(self, content: Content, *, whatever_the_size: bool = False) -> bool:
        vault, blob = self._vault, content.blob
        if vault.one("SELECT 1 FROM blobs WHERE id = ?", blob) and vault.objects.is_whole(blob):
            return True
        packed, needed = vault.objects.packed(content.data)
        if not (whatever_the_size or self._make_room(needed)):
            return False
        vault.objects.write(blob, packed)
        vault.run("INSERT OR REPLACE INTO blobs VALUES (?, ?)", [blob, needed])
        return True

    def _measure(self) -> int:
        if not self._repo:
            return total_bytes(self._vault)
        ours = f"SELECT blob FROM versions WHERE {self._scope}"
        return int(
            self._vault.one(f"SELECT TOTAL(bytes) FROM blobs WHERE id IN ({ours})", *self._repo)
        )

    def _make_room(self, needed: int) -> bool:
        if self._used is None:
            self._used = self._measure()
        while self._used + needed > self._limit:
            if needed > self._limit or self._nothing_to_evict:
                return False
            self._evict(self._used + needed - self._limit)
            self._used = self._measure()
        self._used += needed
        return True

    def _evict(self, wanted: int) -> None:
        precious = f"fate IN ('{Fate.LOST}', '{Fate.OVERWRITTEN}', '{Fate.ORPHANED}')"
        oldest = self._vault.run(
            "SELECT v.id, COALESCE(bytes, 0) FROM versions v LEFT JOIN blobs b ON b.id = blob "
            f"WHERE {self._scope} AND ended IS NOT NULL AND NOT ({precious} AND ended > ?) "
            f"ORDER BY {precious}, ended LIMIT {_EVICTED_AT_ONCE}",
            [*self._repo, time.time() - _LOSS_IS_SAFE_S],
        ).fetchall()
        self._nothing_to_evict = not oldest
        for id, size in oldest:
            if wanted > 0:
                delete_versions(self._vault, [id])
                wanted -= size
