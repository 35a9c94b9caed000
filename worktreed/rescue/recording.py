"""This module writes the result of one scan of a worktree into the snapshot store.

A scan (see `scan.py`) finds which files may have changed, and what became of the saved work that is
no longer there. Recording reads those files, and stores each new content as a version. A large
snapshot is recorded in several rounds, each in its own transaction. This code does blocking I/O.
"""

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
from worktreed.rescue.moved_checkouts import record_fingerprints
from worktreed.rescue.objects import Content, Unsavable, read_content
from worktreed.rescue.protection_report import STORE_IS_FULL, UNFINISHED
from worktreed.rescue.retention import SpaceAllocator

# One scan may see a renamed file disappear, and a later scan see its new name appear. The two count
# as a rename if they are at most this many seconds apart.
_RENAME_WINDOW_S = 5


@dataclass(frozen=True, slots=True)
class Scan:
    """What was found in a worktree, before any of it is stored."""

    root: str
    git_state: GitState
    reason: str
    # These files must be read, because they may differ from their current versions in the store.
    candidates: list[str]
    # This says, by path, what became of each current version that is no longer uncommitted work.
    outcomes: Mapping[str, VersionOutcome] = field(default_factory=dict)
    # This gives the reason for each path that the scan left out. It is None unless the scan covered
    # the whole worktree.
    skipped: Mapping[str, str] | None = None
    # These versions become current again, because what was saved after them was a file that git was
    # still writing (see `mid_wipe.py`). The entry in `outcomes` for such a path applies to the
    # reinstated version.
    reinstated: Sequence[Version] = ()
    # This is true if the scan left the untracked files for a later scan.
    is_partial: bool = False


@dataclass(slots=True)
class Progress:
    """The files that earlier rounds of one snapshot have saved or skipped."""

    saved: set[str] = field(default_factory=set)
    # Each skipped path maps to the reason and to the file's size.
    skipped: dict[str, tuple[str, int | None]] = field(default_factory=dict)

    def copy(self) -> "Progress":
        return Progress(set(self.saved), dict(self.skipped))


class Recorder:
    """A recorder adds versions of one worktree's files, within one transaction of the store.

    Making a recorder stores the worktree's git state. The snapshot's row is created only with the
    first new version, so `snapshot` stays None if nothing has changed.
    """

    def __init__(
        self,
        store: SnapshotStore,
        root: str,
        git_state: GitState,
        limits: SnapshotLimits,
        at_risk: FilesAtRisk | None = None,
    ) -> None:
        self._store, self._root, self._limits = store, root, limits
        self._now, self._repo = time.time(), git_state.repo
        self._space = SpaceAllocator(store, git_state.repo, root, limits, at_risk or FilesAtRisk())
        self.snapshot: int | None = None
        branch = git_state.branch and os.fsencode(git_state.branch)
        store.execute(
            "INSERT INTO worktrees VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
            "ON CONFLICT (root) DO UPDATE SET "
            "repo = ?2, birth = ?3, head = ?4, branch = ?5, stash = ?6, seen = ?7, keep_s = ?8",
            [
                *map(os.fsencode, (root, git_state.repo)),
                *(git_state.added_at, git_state.head, branch, " ".join(git_state.stash)),
                *(git_state.time, limits.keep_s),
            ],
        )
        self._worktree = store.worktree_id(root)
        self._previous_snapshot = store.query_value(
            "SELECT MAX(id) FROM snapshots WHERE worktree = ?", self._worktree
        )

    @classmethod
    def at_last_scan(
        cls,
        store: SnapshotStore,
        root: str,
        limits: SnapshotLimits,
        at_risk: FilesAtRisk | None = None,
    ) -> Self:
        """Return a recorder that adds versions without a new scan, keeping the old git state."""
        if (git_state := store.git_state(store.worktree_id(root))) is None:
            message = f"the snapshots of {root} have just left the store"
            raise StoreReplaced(Code.OPERATIONAL_ERROR, message, "try again")
        return cls(store, root, git_state, limits, at_risk)

    def record(self, scan: Scan, progress: Progress, deadline: float) -> bool:
        """Store the scan, and return whether every file has now been saved or skipped.

        `deadline` is a value of `time.monotonic()`. Files that are unread by then are left for the
        next round.
        """
        if scan.skipped is not None:
            self._delete_skip_notes()
        for path, reason in (scan.skipped or {}).items():
            self._skip(path, reason)
        for reinstated in scan.reinstated:
            self._reinstate(reinstated)
        for path, outcome in scan.outcomes.items():
            progress.saved.discard(path)
            if version := self._current_version(path):
                self._end_version(version, outcome)
        unread = []
        for path in scan.candidates:
            if path in progress.skipped:
                self._skip(path, *progress.skipped[path])
            elif path not in progress.saved or not self._current_version(path):
                unread.append(path)
        is_complete = (
            self._save_until(deadline, unread, scan.reason, progress) and not scan.is_partial
        )
        if not is_complete:
            self._skip(".", UNFINISHED)
        if self.snapshot:
            self._recognise_renames()
        return is_complete

    def _save_until(
        self, deadline: float, paths: list[str], reason: str, progress: Progress
    ) -> bool:
        """Save files until the deadline, and return whether all of them were reached.

        The first file is saved even after the deadline, so that every round makes progress.
        """
        for position, path in enumerate(paths):
            if position and time.monotonic() > deadline:
                return False
            try:
                self._save(path, reason)
                progress.saved.add(path)
            except Unsavable as error:
                progress.skipped[path] = error.reason, error.size
                self._skip(path, error.reason, error.size)
        return True

    def _current_version(self, path: str) -> Version | None:
        where = "path = ? AND +fate = ?"
        return self._store.versions(
            self._worktree, where, os.fsencode(path), VersionOutcome.CURRENT
        ).get(path)

    def _reinstate(self, version: Version) -> None:
        """Make a version current again, and mark the later versions of its path as mid-wipe."""
        self._store.execute(
            "UPDATE versions SET fate = ?, last = COALESCE(last, first), "
            "ended = COALESCE(ended, ?) "
            "WHERE worktree = ? AND path = ? AND id > ? AND +fate != ?",
            [
                *(VersionOutcome.MID_WIPE, self._now),
                *(
                    self._worktree,
                    os.fsencode(version.path),
                    version.id,
                    VersionOutcome.OVERWRITTEN,
                ),
            ],
        )
        self._store.execute(
            "UPDATE versions SET fate = ? WHERE id = ?", [VersionOutcome.CURRENT, version.id]
        )

    def _save(self, path: str, reason: str) -> None:
        store, current = self._store, self._current_version(path)
        if (content := read_content(f"{self._root}/{path}", self._limits.file_bytes)) is None:
            return
        worktree_and_path = self._worktree, os.fsencode(path)
        # Store the content even if the version is not new, because the stored copy may be damaged.
        self._admit(path, content)
        if current and (current.blob, current.mode) == (content.blob, content.mode):
            store.execute("UPDATE versions SET stamp = ? WHERE id = ?", [content.stamp, current.id])
        else:
            if current:
                self._end_version(current, VersionOutcome.EDITED)
            self._insert_version(path, content, reason, VersionOutcome.CURRENT)
            store.execute(
                "UPDATE versions SET fate = ? "
                "WHERE worktree = ? AND path = ? AND +fate = ? AND blob = ?",
                [VersionOutcome.RESTORED, *worktree_and_path, VersionOutcome.LOST, content.blob],
            )
        self._delete_skip_notes(path)

    def save_before_overwrite(
        self, path: str, content: Content, reason: str, *, caller_flushes: bool = False
    ) -> None:
        """Save a file that a restore is about to replace, ignoring the store's size limit."""
        self._admit(path, content, ignore_size_limit=True)
        if not caller_flushes:
            self._store.objects.flush(content.blob)
        self._insert_version(path, content, reason, VersionOutcome.OVERWRITTEN)
        if current := self._current_version(path):
            self._end_version(current, VersionOutcome.EDITED)

    def save_staged(self, path: str, content: Content, reason: str) -> None:
        """Save a staged version that a command is about to discard from the index."""
        self._admit(path, content)
        self._insert_version(path, content, reason, VersionOutcome.OVERWRITTEN)

    def _admit(self, path: str, content: Content, *, ignore_size_limit: bool = False) -> None:
        """Put the content in the store, or raise `Unsavable`."""
        try:
            if not self._space.admit(path, content, ignore_size_limit=ignore_size_limit):
                raise Unsavable(STORE_IS_FULL, len(content.data))
        except OSError as error:
            raise Unsavable(f"cannot be stored: {error.strerror}", len(content.data)) from None

    def _insert_version(
        self, path: str, content: Content, reason: str, outcome: VersionOutcome
    ) -> None:
        if self.snapshot is None:
            row = [self._worktree, self._now, printable(reason)]
            self.snapshot = self._store.execute(
                "INSERT INTO snapshots VALUES (NULL, ?, ?, ?)", row
            ).lastrowid
            record_fingerprints(self._store, self.snapshot, self._root, self._repo)
        last, ended = (
            (None, None) if outcome is VersionOutcome.CURRENT else (self.snapshot, self._now)
        )
        self._store.execute(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            [
                *(self._worktree, os.fsencode(path), content.blob, content.mode, len(content.data)),
                *(content.stamp, self.snapshot, last, outcome, ended),
            ],
        )

    def _end_version(self, version: Version, outcome: VersionOutcome) -> None:
        """Record that a version is no longer on disk, and what became of it."""
        self._store.execute(
            "UPDATE versions SET last = ?, fate = ?, ended = ?, told = NULL WHERE id = ?",
            [self._previous_snapshot or version.first_snapshot, outcome, self._now, version.id],
        )

    def _skip(self, path: str, reason: str, size: int | None = None) -> None:
        row = [self._worktree, os.fsencode(path), size, printable(reason)]
        self._store.execute("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?)", row)

    def _delete_skip_notes(self, path: str | None = None) -> None:
        """Delete the record that `path` was skipped, or with no path, all this worktree's records.

        These rows hold no work. Either the path has just been saved, or a full scan is about to
        list the skipped paths again.
        """
        query = "DELETE FROM skipped WHERE worktree = ?"
        if path is None:
            self._store.execute(query, [self._worktree])
        else:
            self._store.execute(f"{query} AND path = ?", [self._worktree, os.fsencode(path)])

    def _recognise_renames(self) -> None:
        """Stop counting a version as lost if its content has just appeared in this snapshot."""
        self._store.execute(
            "UPDATE versions SET fate = ?1 WHERE worktree = ?2 AND fate = ?3 AND ended > ?4 "
            "AND blob IN (SELECT blob FROM versions WHERE worktree = ?2 AND first = ?5)",
            [
                VersionOutcome.COMMITTED,
                self._worktree,
                VersionOutcome.LOST,
                self._now - _RENAME_WINDOW_S,
                self.snapshot,
            ],
        )
