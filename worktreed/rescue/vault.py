"""The snapshot store: one for all repositories, in the state directory. Blocks.

A row of `versions` is one content of one path, and belongs to each of its worktree's snapshots
from `first` to `last`. So a snapshot costs only what changed. Worktrees are known by their path,
which outlives them.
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
from worktreed.base.errors import operational
from worktreed.base.paths import is_within, state_dir
from worktreed.rescue.objects import Objects
from worktreed.store.registry import newer_format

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
_BUSY_S = 3


class Fate(StrEnum):
    # It was on disk at the last look.
    CURRENT = "current"
    EDITED = "edited"
    # Or renamed, or ignored: what matters is that it is safe elsewhere.
    COMMITTED = "committed"
    STASHED = "stashed"
    LOST = "lost"
    RESTORED = "restored"
    # Saved only because a restore was about to replace it.
    OVERWRITTEN = "overwritten"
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
    fate: str
    ended: float | None
    told: float | None


@dataclass(frozen=True, slots=True)
class Standpoint:
    """Where a worktree stood at a look, for telling later what became of its work."""

    repo: str
    birth: str
    head: str | None
    branch: str | None
    stash: tuple[str, ...]
    time: float


def vault_dir() -> str:
    return f"{state_dir()}/snapshots"


def make_vault_dir(directory: str) -> None:
    os.makedirs(os.path.dirname(directory), 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    os.chmod(directory, 0o700)
    os.makedirs(f"{directory}/locks", exist_ok=True)


def index_path(directory: str) -> str:
    return f"{directory}/index.db"


class Vault:
    def __init__(self, directory: str, database: sqlite3.Connection) -> None:
        self.directory = directory
        self.objects = Objects(directory)
        self.run = database.execute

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
        if jump or not then or then[0] != now.boot:
            self.run("DELETE FROM clock")
            self.run("INSERT INTO clock VALUES (?, ?)", [now.boot, now.booted_at])

    def worktree(self, root: str) -> int | None:
        found: int | None = self.one("SELECT id FROM worktrees WHERE root = ?", os.fsencode(root))
        return found

    def root_holding(self, path: str) -> str | None:
        roots = (os.fsdecode(root) for (root,) in self.run("SELECT root FROM worktrees"))
        return max((root for root in roots if is_within(path, root)), key=len, default=None)

    def standpoint(self, worktree: int | None) -> Standpoint | None:
        query = "SELECT repo, birth, head, branch, stash, seen FROM worktrees WHERE id = ?"
        for repo, birth, head, branch, stash, seen in self.run(query, [worktree]):
            name = branch and os.fsdecode(branch)
            return Standpoint(os.fsdecode(repo), birth, head, name, tuple(stash.split()), seen)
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
        return {(name := os.fsdecode(path)): Version(id, name, *rest) for id, path, *rest in rows}

    def newest(self, worktree: int | None) -> dict[str, Version]:
        return self.versions(worktree, "fate != ?", Fate.OVERWRITTEN)

    def with_fate(self, worktree: int | None, fate: Fate) -> dict[str, Version]:
        return self.versions(worktree, "fate = ?", fate)


@contextlib.contextmanager
def open_vault(directory: str, *, write: bool = False) -> Iterator[Vault]:
    """One transaction. For reading, a store that does not exist is an empty one."""
    path = index_path(directory)
    if write:
        make_vault_dir(directory)
    try:
        uri = f"{Path(path).as_uri()}?mode=rwc" if write or os.path.exists(path) else ":memory:"
        database = sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)
        with contextlib.closing(database):
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise newer_format(path, found)
            if not found:
                if uri != ":memory:":
                    Objects(directory).initialise()
                database.executescript(_SCHEMA)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            vault = Vault(directory, database)
            if write:
                vault.follow_clock()
            yield vault
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        hint = "check permissions and free space there"
        raise operational(f"cannot use {path}: {error}", hint) from None
    except sqlite3.DatabaseError as error:
        hint = f"move {directory} aside, and snapshots start anew; `git cat-file` can still read it"
        raise operational(f"{path} is damaged: {error}", hint) from None
