"""The snapshot store: one for all repositories, in the state directory. Blocks.

A row of `versions` is one content of one path, and belongs to each of its worktree's snapshots
from `first` to `last`. So a snapshot costs only what changed. Worktrees are known by their path,
which outlives them; `moves` deals with one that changes its path.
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
from worktreed.base.errors import Code, Failure, operational
from worktreed.base.logs import log
from worktreed.base.paths import is_within, state_dir
from worktreed.rescue.damaged_store import is_damage, make_way, note_that_store_exists
from worktreed.rescue.notices import folder_lock, post_notice
from worktreed.rescue.objects import Objects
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
# The first release made no such tables and is not disturbed by them, so the format is the same.
_ORIGINS = (
    "CREATE TABLE IF NOT EXISTS origins "
    "(snapshot INTEGER PRIMARY KEY, inode TEXT NOT NULL, created TEXT)",
    "CREATE INDEX IF NOT EXISTS origins_by_inode ON origins (inode)",
    "CREATE INDEX IF NOT EXISTS origins_by_created ON origins (created)",
    "CREATE TABLE IF NOT EXISTS repo_origins "
    "(worktree INTEGER PRIMARY KEY, inode TEXT NOT NULL, created TEXT)",
)
_BUSY_S = 3


class StoreReplaced(Failure):
    """The store was found damaged in mid-transaction, and an empty one has taken its place."""


class VersionOutcome(StrEnum):
    # It was on disk at the last look.
    CURRENT = "current"
    EDITED = "edited"
    # Or renamed, or ignored: what matters is that it is safe elsewhere.
    COMMITTED = "committed"
    STASHED = "stashed"
    # Another worktree of the repository has it now.
    MOVED = "moved"
    LOST = "lost"
    RESTORED = "restored"
    # Saved only because a restore was about to replace it, or a command to drop it from the index.
    OVERWRITTEN = "overwritten"
    # It turned out to be a file that git was still writing.
    GLIMPSED = "glimpsed"
    # Another worktree has since been made at its path.
    ORPHANED = "orphaned"


@dataclass(frozen=True, slots=True)
class Version:
    id: int
    path: str
    blob: str
    mode: int
    size: int
    stamp: str
    first: int
    last: int | None
    fate: VersionOutcome
    ended: float | None
    # When a verdict first told of its loss. While it is current, when the guard last relied on it.
    told: float | None


@dataclass(frozen=True, slots=True)
class GitState:
    """Where a worktree stood at a look, for telling later what became of its work."""

    repo: str
    birth: str
    head: str | None
    branch: str | None
    stash: tuple[str, ...]
    time: float


def snapshot_store_dir() -> str:
    return f"{state_dir()}/snapshots"


def make_vault_dir(directory: str) -> None:
    os.makedirs(os.path.dirname(directory), 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    os.chmod(directory, 0o700)
    os.makedirs(f"{directory}/locks", exist_ok=True)


def index_path(directory: str) -> str:
    return f"{directory}/index.db"


class SnapshotStore:
    def __init__(self, directory: str, database: sqlite3.Connection) -> None:
        self.directory = directory
        self.objects = Objects(directory)
        self.run = database.execute
        # Objects that no row needs any more. They go only once the transaction has committed.
        self.unlisted: set[str] = set()
        # Whether a content that the index lists turned out to be missing or damaged.
        self.has_damaged_contents = False

    def one(self, query: str, *values: object) -> Any:
        row = self.run(query, values).fetchone()
        return row and row[0]

    def follow_clock(self) -> None:
        """Every stored time is by the clock's present setting, so that ages survive a jump."""
        then, now = self.run("SELECT boot, booted_at FROM clock").fetchone(), clock_setting()
        if jump := then and ClockSetting(*then).jump_since():
            self.run("UPDATE worktrees SET seen = seen + ?", [jump])
            self.run("UPDATE snapshots SET time = time + ?", [jump])
            self.run("UPDATE versions SET ended = ended + ?, told = told + ?", [jump, jump])
        if not then:
            self.run("INSERT INTO clock VALUES (?, ?)", [now.boot, now.booted_at])
        elif jump or then[0] != now.boot:
            self.run("UPDATE clock SET boot = ?, booted_at = ?", [now.boot, now.booted_at])

    def worktree(self, root: str) -> int | None:
        found: int | None = self.one("SELECT id FROM worktrees WHERE root = ?", os.fsencode(root))
        return found

    def has_origins(self) -> bool:
        return bool(self.one("SELECT 1 FROM sqlite_master WHERE name = 'repo_origins'"))

    def root_holding(self, path: str) -> str | None:
        roots = (os.fsdecode(root) for (root,) in self.run("SELECT root FROM worktrees"))
        return max((root for root in roots if is_within(path, root)), key=len, default=None)

    def roots_with_versions(self) -> list[str]:
        query = (
            "SELECT root FROM worktrees w "
            "WHERE EXISTS (SELECT 1 FROM versions WHERE worktree = w.id) ORDER BY root"
        )
        return [os.fsdecode(root) for (root,) in self.run(query)]

    def standpoint(self, worktree: int | None) -> GitState | None:
        query = "SELECT repo, birth, head, branch, stash, seen FROM worktrees WHERE id = ?"
        for repo, birth, head, branch, stash, seen in self.run(query, [worktree]):
            name = branch and os.fsdecode(branch)
            return GitState(os.fsdecode(repo), birth, head, name, tuple(stash.split()), seen)
        return None

    def versions(
        self, worktree: int | None, where: str = "1", *values: object
    ) -> dict[str, Version]:
        """Of each path, the newest that meets the condition."""
        rows = self.run(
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
                VersionOutcome(fate),
                *times,
            )
            for id, path, blob, mode, size, stamp, first, last, fate, *times in rows
        )
        return {version.path: version for version in found}

    def newest(self, worktree: int | None) -> dict[str, Version]:
        return self.versions(
            worktree, "fate NOT IN (?, ?)", VersionOutcome.OVERWRITTEN, VersionOutcome.GLIMPSED
        )

    def with_fate(self, worktree: int | None, fate: VersionOutcome) -> dict[str, Version]:
        return self.versions(worktree, "fate = ?", fate)


@contextlib.contextmanager
def open_snapshot_store(directory: str, *, write: bool = False) -> Iterator[SnapshotStore]:
    """One transaction. For reading, a store that does not exist is an empty one.

    A store that is damaged is set aside, and an empty one takes its place.
    """
    path, inode = index_path(directory), None
    try:
        with contextlib.closing(_connect(directory, write=write)) as database:
            inode = _inode_of(path)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            vault = SnapshotStore(directory, database)
            if write:
                for statement in _ORIGINS:
                    vault.run(statement)
                vault.follow_clock()
            yield vault
            database.execute("COMMIT")
            _delete_unlisted_objects(vault)
        if vault.has_damaged_contents:
            message = "contents in the snapshot store were damaged, so some versions may be gone"
            post_notice(None, message)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            hint = "check permissions and free space there"
            raise operational(f"cannot use {path}: {error}", hint) from None
        notice = None
        with folder_lock(os.path.dirname(directory)):
            # Another process may have met the same damage, and replaced the store already.
            if inode and inode == _inode_of(path):
                notice = _start_anew(directory, str(error))
        _announce(notice)
        message = notice or f"{path} was damaged: {error}"
        raise StoreReplaced(Code.OPERATIONAL_ERROR, message, "try again") from None


def _delete_unlisted_objects(vault: SnapshotStore) -> None:
    """In a second transaction, since a rollback of the first would bring their rows back."""
    if vault.unlisted:
        vault.run("BEGIN IMMEDIATE")
        for blob in vault.unlisted:
            if not vault.one("SELECT 1 FROM versions WHERE blob = ?", blob):
                vault.objects.delete(blob)
        vault.run("COMMIT")


def _inode_of(path: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return os.stat(path).st_ino
    return None


class _NoUsableIndex(Exception):
    def __init__(self, damage: str | None = None) -> None:
        self.damage = damage


def _connect(directory: str, *, write: bool) -> sqlite3.Connection:
    path = index_path(directory)
    if write:
        make_vault_dir(directory)
    elif not os.path.exists(path):
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.executescript(_SCHEMA)
        return database
    with contextlib.suppress(_NoUsableIndex):
        return _connect_to_existing(directory, write=write)
    with folder_lock(os.path.dirname(directory)):
        try:
            return _connect_to_existing(directory, write=write)
        except _NoUsableIndex as unusable:
            notice = _start_anew(directory, unusable.damage)
    _announce(notice)
    return _connect_to(path, "rw")


def _connect_to(path: str, mode: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)


def _connect_to_existing(directory: str, *, write: bool) -> sqlite3.Connection:
    if not os.path.exists(path := index_path(directory)):
        raise _NoUsableIndex
    with contextlib.ExitStack() as on_error:
        database = on_error.enter_context(contextlib.closing(_connect_to(path, "rw")))
        try:
            (found,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise _NoUsableIndex(str(error)) from None
            raise
        require_known_format(path, found, FORMAT)
        if not found:
            raise _NoUsableIndex
        if write:
            note_that_store_exists(directory)
        on_error.pop_all()
    return database


def _start_anew(directory: str, damage: str | None) -> str | None:
    """The caller holds the lock on the state directory. Returns what became of the old store."""
    notice = make_way(directory, damage)
    make_vault_dir(directory)
    Objects(directory).initialise()
    with contextlib.closing(_connect_to(index_path(directory), "rwc")) as database:
        database.executescript(_SCHEMA)
    note_that_store_exists(directory)
    return notice


def _announce(notice: str | None) -> None:
    if notice:
        log.warning("snapshots.replaced", cause=notice)
        post_notice(None, f"{notice}; saving goes on in a new store")
