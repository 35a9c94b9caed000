"""Writes one look at a worktree into the store. Blocks."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from worktreed.base.errors import describe
from worktreed.base.text import printable
from worktreed.rescue.limits import Limits
from worktreed.rescue.objects import Content, Unsavable, read_content
from worktreed.rescue.space import Space, delete_versions
from worktreed.rescue.vault import Fate, Standpoint, Vault, Version

# The two halves of a rename may be seen by different looks, this far apart.
_RENAME_S = 5


@dataclass(frozen=True, slots=True)
class Look:
    root: str
    standpoint: Standpoint
    reason: str
    # The files to read, as they may differ from their current versions.
    candidates: list[str]
    # The current versions that are uncommitted work no longer.
    fates: Mapping[str, Fate] = field(default_factory=dict)
    # Given only by a look at everything: what it passed over, and why.
    passed_over: Mapping[str, str] | None = None
    # The fates of their paths are theirs: what was saved after them was no work.
    reinstated: Sequence[Version] = ()


class Recorder:
    def __init__(self, vault: Vault, root: str, standpoint: Standpoint, limits: Limits) -> None:
        self._vault, self._root, self._limits = vault, root, limits
        self._now = time.time()
        self._space = Space(vault, standpoint.repo, limits)
        self.snapshot: int | None = None
        branch = standpoint.branch and os.fsencode(standpoint.branch)
        vault.run(
            "INSERT INTO worktrees VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
            "ON CONFLICT (root) DO UPDATE SET "
            "repo = ?2, birth = ?3, head = ?4, branch = ?5, stash = ?6, seen = ?7, keep_s = ?8",
            [
                *map(os.fsencode, (root, standpoint.repo)),
                *(standpoint.birth, standpoint.head, branch, " ".join(standpoint.stash)),
                *(standpoint.time, limits.keep_s),
            ],
        )
        self._worktree = vault.worktree(root)
        self._previous = vault.one(
            "SELECT MAX(id) FROM snapshots WHERE worktree = ?", self._worktree
        )

    def record(self, look: Look, deadline: float) -> bool:
        """Returns whether there was time for every file."""
        vault, unread = self._vault, len(look.candidates)
        if look.passed_over is not None:
            vault.run("DELETE FROM skipped WHERE worktree = ?", [self._worktree])
        for path, reason in (look.passed_over or {}).items():
            self._skip(path, Unsavable(reason))
        for work in look.reinstated:
            self._reinstate(work)
        for path, fate in look.fates.items():
            if version := self._current(path):
                self._end(version, fate)
        for path in look.candidates:
            try:
                self._save(path, look.reason)
            except Unsavable as unsavable:
                self._skip(path, unsavable)
            unread -= 1
            if time.monotonic() > deadline:
                break
        if self.snapshot:
            self._forgive_renames()
        return not unread

    def _current(self, path: str) -> Version | None:
        where = "path = ? AND +fate = ?"
        return self._vault.versions(self._worktree, where, os.fsencode(path), Fate.CURRENT).get(
            path
        )

    def _reinstate(self, version: Version) -> None:
        later = self._vault.run(
            "SELECT id FROM versions WHERE worktree = ? AND path = ? AND id > ? AND +fate != ?",
            [self._worktree, os.fsencode(version.path), version.id, Fate.OVERWRITTEN],
        )
        delete_versions(self._vault, (id for (id,) in later))
        self._vault.run("UPDATE versions SET fate = ? WHERE id = ?", [Fate.CURRENT, version.id])

    def _save(self, path: str, reason: str) -> None:
        vault, known = self._vault, self._current(path)
        if (content := read_content(f"{self._root}/{path}", self._limits.file_bytes)) is None:
            return
        place = self._worktree, os.fsencode(path)
        if known and (known.blob, known.mode) == (content.blob, content.mode):
            vault.run("UPDATE versions SET stamp = ? WHERE id = ?", [content.stamp, known.id])
        else:
            self._admit(content)
            if known:
                self._end(known, Fate.EDITED)
            self._insert(path, content, reason, Fate.CURRENT)
            vault.run(
                "UPDATE versions SET fate = ? "
                "WHERE worktree = ? AND path = ? AND +fate = ? AND blob = ?",
                [Fate.RESTORED, *place, Fate.LOST, content.blob],
            )
        vault.run("DELETE FROM skipped WHERE worktree = ? AND path = ?", place)

    def save_doomed(self, path: str, content: Content, reason: str) -> None:
        """For a file that is about to be replaced."""
        self._admit(content, whatever_the_size=True)
        self._insert(path, content, reason, Fate.OVERWRITTEN)
        if known := self._current(path):
            self._end(known, Fate.EDITED)

    def _admit(self, content: Content, *, whatever_the_size: bool = False) -> None:
        try:
            if not self._space.admit(content, whatever_the_size=whatever_the_size):
                raise Unsavable("the store is at worktreed.snapshotTotalSize", len(content.data))
        except OSError as error:
            raise Unsavable(f"cannot be stored: {describe(error)}", len(content.data)) from None

    def _insert(self, path: str, content: Content, reason: str, fate: Fate) -> None:
        if self.snapshot is None:
            row = [self._worktree, self._now, printable(reason)]
            self.snapshot = self._vault.run(
                "INSERT INTO snapshots VALUES (NULL, ?, ?, ?)", row
            ).lastrowid
        last, ended = (None, None) if fate is Fate.CURRENT else (self.snapshot, self._now)
        self._vault.run(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            [
                *(self._worktree, os.fsencode(path), content.blob, content.mode, len(content.data)),
                *(content.stamp, self.snapshot, last, fate, ended),
            ],
        )

    def _end(self, version: Version, fate: Fate) -> None:
        self._vault.run(
            "UPDATE versions SET last = ?, fate = ?, ended = ? WHERE id = ?",
            [self._previous or version.first, fate, self._now, version.id],
        )

    def _skip(self, path: str, why: Unsavable) -> None:
        row = [self._worktree, os.fsencode(path), why.size, printable(why.reason)]
        self._vault.run("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?)", row)

    def _forgive_renames(self) -> None:
        self._vault.run(
            "UPDATE versions SET fate = ?1 WHERE worktree = ?2 AND fate = ?3 AND ended > ?4 "
            "AND blob IN (SELECT blob FROM versions WHERE worktree = ?2 AND first = ?5)",
            [Fate.COMMITTED, self._worktree, Fate.LOST, self._now - _RENAME_S, self.snapshot],
        )
