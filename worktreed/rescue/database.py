"""This module opens the snapshot store, and defines what its SQLite database holds.

One store, in the state directory, serves all repositories. File contents are git blobs (see
`objects.py`), and the database, `index.db`, says which blob was at which path and when.

- A row of `versions` is one content of one path. It belongs to each of its worktree's snapshots
  from `first` to `last`, so a snapshot costs only what changed. The `fate` column holds its
  `VersionOutcome`.
- A row of `worktrees` holds the `GitState` at the worktree's last scan, which is the last time that
  its uncommitted work was looked for. A worktree is identified by its path, so that its snapshots
  outlive it. `moved_checkouts.py` handles a worktree whose path changes.
- `blobs` holds each content's size on disk, and `skipped` lists the files that were not saved.
- `origins` and `repo_origins` hold the fingerprints by which a moved checkout is recognised.

Queries that look up one path write `+fate`. The plus sign keeps SQLite from choosing the index on
`fate` over the one on `path`. This code does blocking I/O.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from worktreed.base.clock_jumps import ClockSetting, clock_setting
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.locks import folder_lock
from worktreed.base.logs import log
from worktreed.base.paths import is_within, state_dir
from worktreed.git.sandbox_placeholders import is_placeholder
from worktreed.rescue.damaged_store import is_damage, note_that_store_exists, set_store_aside
from worktreed.rescue.notices import post_notice
from worktreed.rescue.objects import LooseObjects
from worktreed.store.formats import require_known_format

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS worktrees (
    id INTEGER PRIMARY KEY, root BLOB NOT NULL UNIQUE, repo BLOB NOT NULL, birth TEXT NOT NULL,
    head TEXT, branch BLOB, stash TEXT NOT NULL, seen REAL NOT NULL, keep_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS snapshots (
    id INTEGER PRIMARY KEY AUTOINCREMENT, worktree INTEGER NOT NULL, time REAL NOT NULL,
    reason TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS versions (
    id INTEGER PRIMARY KEY, worktree INTEGER NOT NULL, path BLOB NOT NULL, blob TEXT NOT NULL,
    mode INTEGER NOT NULL, size INTEGER NOT NULL, stamp TEXT NOT NULL, first INTEGER NOT NULL,
    last INTEGER, fate TEXT NOT NULL, ended REAL, told REAL);
CREATE TABLE IF NOT EXISTS blobs (id TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS skipped (
    worktree INTEGER NOT NULL, path BLOB NOT NULL, size INTEGER, reason TEXT NOT NULL,
    PRIMARY KEY (worktree, path));
CREATE TABLE IF NOT EXISTS clock (boot TEXT NOT NULL, booted_at REAL NOT NULL);
CREATE INDEX IF NOT EXISTS snapshots_by_worktree ON snapshots (worktree);
CREATE INDEX IF NOT EXISTS versions_by_path ON versions (worktree, path);
CREATE INDEX IF NOT EXISTS versions_by_fate ON versions (worktree, fate);
CREATE INDEX IF NOT EXISTS versions_by_blob ON versions (blob);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# The first release did not create these tables and ignores them, so adding them did not raise
# FORMAT.
_FINGERPRINT_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS origins "
    "(snapshot INTEGER PRIMARY KEY, inode TEXT NOT NULL, created TEXT)",
    "CREATE INDEX IF NOT EXISTS origins_by_inode ON origins (inode)",
    "CREATE INDEX IF NOT EXISTS origins_by_created ON origins (created)",
    "CREATE TABLE IF NOT EXISTS repo_origins "
    "(worktree INTEGER PRIMARY KEY, inode TEXT NOT NULL, created TEXT)",
)
_BUSY_TIMEOUT_S = 3
# A long job saves its files in rounds, and releases the store for this long between them. Those who
# wait for the store poll it, and this pause is longer than their interval, so they get their turn.
PAUSE_BETWEEN_ROUNDS_S = 0.12


class StoreReplaced(Failure):
    """Raised when a transaction found the store damaged, and an empty store has replaced it."""


class VersionOutcome(StrEnum):
    """What became of a saved version. The values are stored, so they are fixed."""

    # The version was on disk at the last scan.
    CURRENT = "current"
    # A newer version of the file replaced this one.
    EDITED = "edited"
    # This also covers a file that was renamed or is now ignored: in each case the work is safe.
    COMMITTED = "committed"
    STASHED = "stashed"
    # Another worktree of the repository has the work now.
    MOVED = "moved"
    # The work disappeared, and none of the outcomes above explains where it went.
    LOST = "lost"
    # The version was lost, and then its file was restored or its content came back.
    RESTORED = "restored"
    # The version was saved only because a restore was about to replace it, or a command was about
    # to drop it from git's index.
    OVERWRITTEN = "overwritten"
    # The version turned out to be a file that git was still writing (see `mid_wipe.py`).
    MID_WIPE = "glimpsed"
    # Another worktree has since taken the path of this version's worktree.
    ORPHANED = "orphaned"


@dataclass(frozen=True, slots=True)
class Version:
    """One saved content of one path: a row of the `versions` table."""

    id: int
    path: str
    blob: str
    mode: int
    size: int
    # The stamp holds the file's size and timestamps when it was read, or is empty.
    stamp: str
    # These are the ids of the first and last snapshots that have the version. `last_snapshot`
    # and `ended`, the time at which it left the disk, are None until the version ends.
    first_snapshot: int
    last_snapshot: int | None
    outcome: VersionOutcome
    ended: float | None
    # For a lost version, this is when a verdict first reported the loss. For a current version, it
    # is when the guard last relied on the version being saved.
    told: float | None


@dataclass(frozen=True, slots=True)
class GitState:
    """A worktree's git state at one scan.

    The next scan compares it with the new state, to work out what became of work that has gone.
    """

    # This is the path of the repository's common git directory.
    repo: str
    # This is when a linked worktree was added, which distinguishes it from an earlier worktree at
    # the same path. It is empty for the main worktree. Its column is named `birth`.
    added_at: str
    head: str | None
    branch: str | None
    stash: tuple[str, ...]
    time: float


def snapshot_store_dir() -> str:
    return f"{state_dir()}/snapshots"


def make_store_dir(directory: str) -> None:
    os.makedirs(os.path.dirname(directory), 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    os.chmod(directory, 0o700)
    os.makedirs(f"{directory}/locks", exist_ok=True)


def database_path(directory: str) -> str:
    return f"{directory}/index.db"


class SnapshotStore:
    """This class gives access to the store during one transaction. See `open_snapshot_store`."""

    def __init__(self, directory: str, database: sqlite3.Connection) -> None:
        self.directory = directory
        self.objects = LooseObjects(directory)
        self.execute = database.execute
        # No row needs these blobs any more. They are deleted only after the transaction commits.
        self.unused_blobs: set[str] = set()
        # This becomes true if a blob that the database lists is found to be missing or damaged.
        self.has_damaged_contents = False

    def query_value(self, query: str, *values: object) -> Any:
        """Return the first column of the query's first row, or None if there is no row."""
        row = self.execute(query, values).fetchone()
        return row and row[0]

    def adjust_for_clock_jump(self) -> None:
        """Shift every stored time if the system clock has been set, so that ages stay correct."""
        stored, now = self.execute("SELECT boot, booted_at FROM clock").fetchone(), clock_setting()
        if jump := stored and ClockSetting(*stored).jump_since():
            self.execute("UPDATE worktrees SET seen = seen + ?", [jump])
            self.execute("UPDATE snapshots SET time = time + ?", [jump])
            self.execute("UPDATE versions SET ended = ended + ?, told = told + ?", [jump, jump])
        if not stored:
            self.execute("INSERT INTO clock VALUES (?, ?)", [now.boot, now.booted_at])
        elif jump or stored[0] != now.boot:
            self.execute("UPDATE clock SET boot = ?, booted_at = ?", [now.boot, now.booted_at])

    def worktree_id(self, root: str) -> int | None:
        found: int | None = self.query_value(
            "SELECT id FROM worktrees WHERE root = ?", os.fsencode(root)
        )
        return found

    def has_fingerprints(self) -> bool:
        return bool(self.query_value("SELECT 1 FROM sqlite_master WHERE name = 'repo_origins'"))

    def root_holding(self, path: str) -> str | None:
        """Return the root of the innermost known worktree that contains `path`."""
        roots = (os.fsdecode(root) for (root,) in self.execute("SELECT root FROM worktrees"))
        return max((root for root in roots if is_within(path, root)), key=len, default=None)

    def roots_with_versions(self) -> list[str]:
        query = (
            "SELECT root FROM worktrees w "
            "WHERE EXISTS (SELECT 1 FROM versions WHERE worktree = w.id) ORDER BY root"
        )
        return [os.fsdecode(root) for (root,) in self.execute(query)]

    def git_state(self, worktree: int | None) -> GitState | None:
        query = "SELECT repo, birth, head, branch, stash, seen FROM worktrees WHERE id = ?"
        for repo, added_at, head, branch, stash, seen in self.execute(query, [worktree]):
            name = branch and os.fsdecode(branch)
            return GitState(os.fsdecode(repo), added_at, head, name, tuple(stash.split()), seen)
        return None

    def versions(
        self, worktree: int | None, where: str = "1", *values: object
    ) -> dict[str, Version]:
        """Return, for each path, the newest version that meets the SQL condition `where`.

        An earlier release saved the placeholder files of Claude Code's sandbox. Those versions are
        left out once a scan has ended them, so that they are neither reported nor restored.
        """
        rows = self.execute(
            "SELECT id, path, blob, mode, size, stamp, first, last, fate, ended, told "
            f"FROM versions WHERE worktree = ? AND {where} ORDER BY id",
            [worktree, *values],
        )
        found = (
            Version(
                id,
                os.fsdecode(path),
                blob,
                mode,
                size,
                stamp,
                first,
                last,
                VersionOutcome(outcome),
                *times,
            )
            for id, path, blob, mode, size, stamp, first, last, outcome, *times in rows
            if size
            or outcome == VersionOutcome.CURRENT
            or not is_placeholder(os.fsdecode(path), mode, size)
        )
        return {version.path: version for version in found}

    def newest(self, worktree: int | None) -> dict[str, Version]:
        """Return each path's newest version, leaving out overwritten and mid-wipe versions."""
        return self.versions(
            worktree, "fate NOT IN (?, ?)", VersionOutcome.OVERWRITTEN, VersionOutcome.MID_WIPE
        )

    def with_outcome(self, worktree: int | None, outcome: VersionOutcome) -> dict[str, Version]:
        return self.versions(worktree, "fate = ?", outcome)


@contextlib.contextmanager
def open_snapshot_store(directory: str, *, write: bool = False) -> Iterator[SnapshotStore]:
    """Open the store for one transaction, which commits when the `with` block ends.

    For reading, a store that does not exist behaves as an empty one. A damaged store is set aside
    and an empty one takes its place. If the damage shows during the transaction, this raises
    `StoreReplaced`.
    """
    path, inode = database_path(directory), None
    try:
        with contextlib.closing(_connect(directory, write=write)) as database:
            inode = _inode_of(path)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            store = SnapshotStore(directory, database)
            if write:
                for statement in () if store.has_fingerprints() else _FINGERPRINT_SCHEMA:
                    store.execute(statement)
                store.adjust_for_clock_jump()
            yield store
            database.execute("COMMIT")
            _delete_unused_blobs(store)
        if store.has_damaged_contents:
            message = "contents in the snapshot store were damaged, so some versions may be gone"
            post_notice(None, message)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            hint = "check that its folder is writable and that the disk has free space"
            raise operational_failure(f"cannot use {path}: {error}", hint) from None
        notice = None
        with folder_lock(os.path.dirname(directory)):
            # Another process may have met the same damage, and replaced the store already.
            if inode and inode == _inode_of(path):
                notice = _replace_store(directory, str(error))
        _report_replacement(notice)
        message = notice or f"{path} was damaged: {error}"
        raise StoreReplaced(Code.OPERATIONAL_ERROR, message, "try again") from None


@contextlib.contextmanager
def peek_snapshot_store(directory: str) -> Iterator[SnapshotStore]:
    """Open an existing store for reading. A damaged one raises Failure, and is left where it is."""
    path = database_path(directory)
    try:
        with contextlib.closing(_connect_to_existing(directory, write=False)) as database:
            database.execute("BEGIN")
            yield SnapshotStore(directory, database)
    except (sqlite3.DatabaseError, _NoUsableDatabase) as error:
        raise operational_failure(
            f"cannot read {path}: {str(error) or 'it is empty'}", "run `worktreectl doctor`"
        ) from None


def _delete_unused_blobs(store: SnapshotStore) -> None:
    """Delete the files of the blobs that the committed transaction left unused.

    This takes a second transaction, because a rollback of the first would have brought back rows
    that need those files.
    """
    if store.unused_blobs:
        store.execute("BEGIN IMMEDIATE")
        for blob in store.unused_blobs:
            if not store.query_value("SELECT 1 FROM versions WHERE blob = ?", blob):
                store.objects.delete(blob)
        store.execute("COMMIT")


def _inode_of(path: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return os.stat(path).st_ino
    return None


class _NoUsableDatabase(Exception):
    """Raised for a missing, empty or damaged database. `damage` holds SQLite's error, if any."""

    def __init__(self, damage: str | None = None) -> None:
        self.damage = damage


def _connect(directory: str, *, write: bool) -> sqlite3.Connection:
    path = database_path(directory)
    if write:
        make_store_dir(directory)
    elif not os.path.exists(path):
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.executescript(_SCHEMA)
        return database
    with contextlib.suppress(_NoUsableDatabase):
        return _connect_to_existing(directory, write=write)
    with folder_lock(os.path.dirname(directory)):
        try:
            return _connect_to_existing(directory, write=write)
        except _NoUsableDatabase as unusable:
            notice = _replace_store(directory, unusable.damage)
    _report_replacement(notice)
    return _connect_to(path, "rw")


def _connect_to(path: str, mode: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_S, isolation_level=None)


def _connect_to_existing(directory: str, *, write: bool) -> sqlite3.Connection:
    if not os.path.exists(path := database_path(directory)):
        raise _NoUsableDatabase
    with contextlib.ExitStack() as on_error:
        database = on_error.enter_context(contextlib.closing(_connect_to(path, "rw")))
        try:
            (found,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise _NoUsableDatabase(str(error)) from None
            raise
        require_known_format(path, found, FORMAT)
        if not found:
            raise _NoUsableDatabase
        if write:
            note_that_store_exists(directory)
        on_error.pop_all()
    return database


def _replace_store(directory: str, damage: str | None) -> str | None:
    """Replace the store with an empty one, and return a notice of what became of the old store.

    The caller must hold the lock on the state directory.
    """
    notice = set_store_aside(directory, damage)
    make_store_dir(directory)
    LooseObjects(directory).initialise()
    with contextlib.closing(_connect_to(database_path(directory), "rwc")) as database:
        database.executescript(_SCHEMA)
    note_that_store_exists(directory)
    return notice


def _report_replacement(notice: str | None) -> None:
    if notice:
        log.warning("snapshots.replaced", cause=notice)
        post_notice(None, f"{notice}; saving goes on in a new store")
