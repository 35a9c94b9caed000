"""A repository's own store: who made each worktree, its port lease, and the journal.

It lives in the git directory, so it moves with the repository, and is made by the first change.
Each row holds one JSON document, so that a later release can add a field without a migration.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

from worktreed.base.errors import Failure, operational
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.runner import Git
from worktreed.store.formats import require_known_format
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo

Document = TypeVar("Document")
Table = Literal["worktrees", "journal"]

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS worktrees (key TEXT PRIMARY KEY, document TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS journal (key TEXT PRIMARY KEY, document TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_BUSY_S = 30


class Owner(Model):
    """Either a name given with --owner, or an agent's process."""

    name: str
    pid: int | None = None
    birth: str | None = None
    pid_space: str | None = None

    def __str__(self) -> str:
        return self.name if self.pid is None else f"{self.name} (pid {self.pid})"


class SetupOptions(Model):
    """How setup was first asked for, so that a later one resumes on the same terms."""

    # Which of the `.envrc` files that it writes it may commit.
    commits: Literal["all", "tracked", "nothing"]
    assets_path: str | None = None


class WorktreeRecord(Model):
    """What we know about a worktree that we made or set up. Keyed by its token."""

    created_at: int
    branch: str
    start_commit: str
    port_offset: int
    # The branch that it was started from, as a short name, if that was a branch.
    base: str | None = None
    # The branch existed before, with commits that were not yet in the base.
    brought_work: bool = False
    owner: Owner | None = None
    setup: SetupOptions | None = None
    # Someone else made it, so only the port offset means anything.
    adopted: bool = False


class Store:
    def __init__(self, common_dir: str) -> None:
        self.directory = f"{common_dir}/{topics.STORE_DIRECTORY}"
        self._path = f"{self.directory}/state.db"

    async def load(self, table: Table, kind: type[Document]) -> dict[str, Document]:
        """In the order in which the rows were first written. Makes no file."""
        return await read_in_thread(self._load, table, kind)

    async def save(self, *edits: tuple[Table, str, Model | None]) -> None:
        """Write each document, or delete its row for None, all in one transaction."""
        await finish_in_thread(self._save, edits)

    def _load(self, table: Table, kind: type[Document]) -> dict[str, Document]:
        if not os.path.exists(self._path):
            return {}
        # Only a writer can roll back what a killed one left.
        mode = "rw" if os.path.exists(self._path + "-journal") else "ro"
        with self._connect(mode) as (database, found):
            query = f"SELECT key, document FROM {table} ORDER BY rowid"
            rows = database.execute(query).fetchall() if found else []
            return {key: from_json(document, kind) for key, document in rows}

    def _save(self, edits: tuple[tuple[Table, str, Model | None], ...]) -> None:
        with self._connect("rwc") as (database, found):
            if not found:
                database.executescript(_SCHEMA)
            with database:
                for table, key, document in edits:
                    if document is None:
                        database.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
                    else:
                        database.execute(
                            f"INSERT INTO {table} VALUES (?, ?) "
                            "ON CONFLICT (key) DO UPDATE SET document = excluded.document",
                            [key, to_json(document)],
                        )

    @contextlib.contextmanager
    def _connect(self, mode: str) -> Iterator[tuple[sqlite3.Connection, int]]:
        uri = f"{Path(self._path).as_uri()}?mode={mode}"
        try:
            with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_S)) as database:
                (found,) = database.execute("PRAGMA user_version").fetchone()
                require_known_format(self._path, found, FORMAT)
                yield database, found
        except sqlite3.OperationalError as error:
            raise operational(
                f"cannot use {self._path}: {error}", "check permissions and free space there"
            ) from None
        except (sqlite3.DatabaseError, ValueError) as error:
            raise _damaged(self._path, error) from None


def _damaged(path: str, error: Exception) -> Failure:
    return operational(
        f"{path} is damaged: {error}",
        "move it aside: that forgets owners and port leases, and loses no worktree and no trash",
    )


async def _read_records(_git: Git, common_dir: str) -> dict[str, WorktreeRecord]:
    return await Store(common_dir).load("worktrees", WorktreeRecord)


async def records_of(repo: Repo) -> dict[str, WorktreeRecord]:
    return await repo.remember(topics.STORE, _read_records, repo.here.common_dir)
