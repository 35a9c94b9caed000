"""Writes one look at a worktree into the store. Blocks."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from worktreed.base.errors import Code
from worktreed.base.text import printable
from worktreed.rescue.database import (
    GitState,
    SnapshotStore,
    StoreReplaced,
    Version,
    VersionOutcome,
)
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.moved_checkouts import note_origin
from worktreed.rescue.objects import Content, Unsavable, read_content
from worktreed.rescue.protection import STORE_IS_FULL, UNFINISHED
from worktreed.rescue.retention import Space

# The two halves of a rename may be seen by different looks, this far apart.
_RENAME_S = 5


@dataclass(frozen=True, slots=True)
class Look:
    root: str
    standpoint: GitState
    reason: str
    # The files to read, as they may differ from their current versions.
    candidates: list[str]
    # The current versions that are uncommitted work no longer.
    fates: Mapping[str, VersionOutcome] = field(default_factory=dict)
    # Given only by a look at everything: what it passed over, and why.
    passed_over: Mapping[str, str] | None = None
    # The fates of their paths are theirs: what was saved after them was no work.
    reinstated: Sequence[Version] = ()
    # It left the untracked files for a later look.
    is_partial: bool = False


@dataclass(slots=True)
class Progress:
    """The files that earlier rounds of one snapshot have dealt with."""

    saved: set[str] = field(default_factory=set)
    # The reason and the size, by path.
    skipped: dict[str, tuple[str, int | None]] = field(default_factory=dict)

    def copy(self) -> "Progress":
        return Progress(set(self.saved), dict(self.skipped))


class Recorder:
    def __init__(
        self,
        vault: SnapshotStore,
        root: str,
        standpoint: GitState,
        limits: SnapshotLimits,
        threat: FilesAtRisk | None = None,
    ) -> None:
        self._vault, self._root, self._limits = vault, root, limits
        self._now, self._repo = time.time(), standpoint.repo
        self._space = Space(vault, standpoint.repo, root, limits, threat or FilesAtRisk())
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

    @classmethod
    def at_last_look(
        cls,
        vault: SnapshotStore,
        root: str,
        limits: SnapshotLimits,
        threat: FilesAtRisk | None = None,
    ) -> Self:
        """For adding versions without a new look."""
        if (standpoint := vault.standpoint(vault.worktree(root))) is None:
            message = f"the snapshots of {root} have just left the store"
            raise StoreReplaced(Code.OPERATIONAL_ERROR, message, "try again")
        return cls(vault, root, standpoint, limits, threat)

    def record(self, look: Look, progress: Progress, deadline: float) -> bool:
        """Returns whether every file has now been dealt with."""
        if look.passed_over is not None:
            self._delete_skip_notes()
        for path, reason in (look.passed_over or {}).items():
            self._skip(path, reason)
        for work in look.reinstated:
            self._reinstate(work)
        for path, fate in look.fates.items():
            progress.saved.discard(path)
            if version := self._current(path):
                self._end(version, fate)
        unread = []
        for path in look.candidates:
            if path in progress.skipped:
                self._skip(path, *progress.skipped[path])
            elif path not in progress.saved or not self._current(path):
                unread.append(path)
        is_whole = self._save_until(deadline, unread, look.reason, progress) and not look.is_partial
        if not is_whole:
            self._skip(".", UNFINISHED)
        if self.snapshot:
            self._forgive_renames()
        return is_whole

    def _save_until(
        self, deadline: float, paths: list[str], reason: str, progress: Progress
    ) -> bool:
        """The first is saved however late it is, so that every round gets somewhere."""
        for position, path in enumerate(paths):
            if position and time.monotonic() > deadline:
                return False
            try:
                self._save(path, reason)
                progress.saved.add(path)
            except Unsavable as why:
                progress.skipped[path] = why.reason, why.size
                self._skip(path, why.reason, why.size)
        return True

    def _current(self, path: str) -> Version | None:
        where = "path = ? AND +fate = ?"
        return self._vault.versions(
            self._worktree, where, os.fsencode(path), VersionOutcome.CURRENT
        ).get(path)

    def _reinstate(self, version: Version) -> None:
        self._vault.run(
            "UPDATE versions SET fate = ?, last = COALESCE(last, first), "
            "ended = COALESCE(ended, ?) "
            "WHERE worktree = ? AND path = ? AND id > ? AND +fate != ?",
            [
                *(VersionOutcome.GLIMPSED, self._now),
                *(
                    self._worktree,
                    os.fsencode(version.path),
                    version.id,
                    VersionOutcome.OVERWRITTEN,
                ),
            ],
        )
        self._vault.run(
            "UPDATE versions SET fate = ? WHERE id = ?", [VersionOutcome.CURRENT, version.id]
        )

    def _save(self, path: str, reason: str) -> None:
        vault, known = self._vault, self._current(path)
        if (content := read_content(f"{self._root}/{path}", self._limits.file_bytes)) is None:
            return
        place = self._worktree, os.fsencode(path)
        # Also for a known version, whose stored content may have been damaged.
        self._admit(path, content)
        if known and (known.blob, known.mode) == (content.blob, content.mode):
            vault.run("UPDATE versions SET stamp = ? WHERE id = ?", [content.stamp, known.id])
        else:
            if known:
                self._end(known, VersionOutcome.EDITED)
            self._insert(path, content, reason, VersionOutcome.CURRENT)
            vault.run(
                "UPDATE versions SET fate = ? "
                "WHERE worktree = ? AND path = ? AND +fate = ? AND blob = ?",
                [VersionOutcome.RESTORED, *place, VersionOutcome.LOST, content.blob],
            )
        self._delete_skip_notes(path)

    def save_doomed(self, path: str, content: Content, reason: str) -> None:
        """For a file that is about to be replaced."""
        self._admit(path, content, whatever_the_size=True)
        self._vault.objects.flush(content.blob)
        self._insert(path, content, reason, VersionOutcome.OVERWRITTEN)
        if known := self._current(path):
            self._end(known, VersionOutcome.EDITED)

    def save_staged(self, path: str, content: Content, reason: str) -> None:
        """For a version in the index that is about to be discarded."""
        self._admit(path, content)
        self._insert(path, content, reason, VersionOutcome.OVERWRITTEN)

    def _admit(self, path: str, content: Content, *, whatever_the_size: bool = False) -> None:
        try:
            if not self._space.admit(path, content, whatever_the_size=whatever_the_size):
                raise Unsavable(STORE_IS_FULL, len(content.data))
        except OSError as error:
            raise Unsavable(f"cannot be stored: {error.strerror}", len(content.data)) from None

    def _insert(self, path: str, content: Content, reason: str, fate: VersionOutcome) -> None:
        if self.snapshot is None:
            row = [self._worktree, self._now, printable(reason)]
            self.snapshot = self._vault.run(
                "INSERT INTO snapshots VALUES (NULL, ?, ?, ?)", row
            ).lastrowid
            note_origin(self._vault, self.snapshot, self._root, self._repo)
        last, ended = (None, None) if fate is VersionOutcome.CURRENT else (self.snapshot, self._now)
        self._vault.run(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            [
                *(self._worktree, os.fsencode(path), content.blob, content.mode, len(content.data)),
                *(content.stamp, self.snapshot, last, fate, ended),
            ],
        )

    def _end(self, version: Version, fate: VersionOutcome) -> None:
        self._vault.run(
            "UPDATE versions SET last = ?, fate = ?, ended = ?, told = NULL WHERE id = ?",
            [self._previous or version.first, fate, self._now, version.id],
        )

    def _skip(self, path: str, reason: str, size: int | None = None) -> None:
        row = [self._worktree, os.fsencode(path), size, printable(reason)]
        self._vault.run("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?)", row)

    def _delete_skip_notes(self, path: str | None = None) -> None:
        """These rows hold no work. The path was just saved, or all are about to be listed anew."""
        query = "DELETE FROM skipped WHERE worktree = ?"
        if path is None:
            self._vault.run(query, [self._worktree])
        else:
            self._vault.run(f"{query} AND path = ?", [self._worktree, os.fsencode(path)])

    def _forgive_renames(self) -> None:
        self._vault.run(
            "UPDATE versions SET fate = ?1 WHERE worktree = ?2 AND fate = ?3 AND ended > ?4 "
            "AND blob IN (SELECT blob FROM versions WHERE worktree = ?2 AND first = ?5)",
            [
                VersionOutcome.COMMITTED,
                self._worktree,
                VersionOutcome.LOST,
                self._now - _RENAME_S,
                self.snapshot,
            ],
        )
