"""Each repository has a SQLite database for its worktrees' records and its journal.

A record says who created a worktree and which port offset is leased to it. The database is in the
git directory, so it moves with the repository, and the first change to a worktree creates it. Each
row holds one JSON document, so that a later release can add a field without a migration.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from worktreed.base.errors import Failure, operational_failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.runner import Git
from worktreed.store.formats import require_known_format
from worktreed.system.processes import process_start_id
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo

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
_BUSY_TIMEOUT_S = 30


class Owner(Model):
    """The owner of a worktree: either a name given with --owner, or an agent's process."""

    name: str
    pid: int | None = None
    # This is the agent's `process_start_id`, which tells it from a later process with the same pid.
    birth: str | None = None
    # This names the host and the pid namespace in which `pid` is valid.
    pid_space: str | None = None
    # This is the `machine_id`, which outlasts the name of the host. Earlier releases omit it.
    machine: str | None = None

    def __str__(self) -> str:
        return self.name if self.pid is None else f"{self.name} (pid {self.pid})"


class SetupOptions(Model):
    """The options of a worktree's first setup, which a later setup reuses."""

    # Only earlier releases read this field, to decide which `.envrc` files a later setup commits.
    commits: Literal["all", "tracked", "nothing"]
    assets_path: str | None = None


class UnfinishedSetup(Model):
    """A setup that has begun and has not succeeded."""

    # These are the pid and the `process_start_id` of the process that runs the setup, by which a
    # setup that was killed is told from one that is still running. Both are None after a failure.
    pid: int | None = None
    start_id: str | None = None


class CheckedOutRequest(Model):
    """The pull request that a worktree was created for."""

    remote: str
    number: int
    # This is false only if the forge said that the request's branch is in the repository itself.
    may_be_fork: bool
    # This is the commit at which the request's branch left its base, if that is known.
    merge_base: str | None = None


class WorktreeRecord(Model):
    """What we know about a worktree that we created or set up.

    The row's key is the worktree's token, a random id that is kept in the worktree's git directory.
    """

    created_at: int
    branch: str
    start_commit: str
    port_offset: int
    # This is the short name of the branch that the worktree started from, if it started from one.
    base: str | None = None
    # This is true if the branch already existed, with commits that were not yet in the base.
    brought_work: bool = False
    owner: Owner | None = None
    setup: SetupOptions | None = None
    # This is true if another program created the worktree. Only the port offset, and none of the
    # facts about its creation, is then meaningful.
    adopted: bool = False
    # If Claude Code's WorktreeCreate hook made the worktree, this is the name that it asked for.
    claude_name: str | None = None
    unfinished_setup: UnfinishedSetup | None = None
    pull_request: CheckedOutRequest | None = None
    # This is true if the worktree may come from a fork, and the user has had its installs run.
    fork_accepted: bool = False
    # If the check of the worktree's last landing failed, this is the commit that it was at then.
    check_failed_at: str | None = None

    @property
    def setup_failed(self) -> bool:
        """Whether the last setup failed or was interrupted. One that is still running has not."""
        if (setup := self.unfinished_setup) is None:
            return False
        return setup.pid is None or process_start_id(setup.pid) != setup.start_id


class Store:
    """This class reads and writes the JSON documents in one repository's database."""

    def __init__(self, common_dir: str) -> None:
        self.directory = f"{common_dir}/{cache_topics.STORE_DIRECTORY}"
        self._path = f"{self.directory}/state.db"

    async def load(self, table: Table, kind: type[Document]) -> dict[str, Document]:
        """Return a table's documents by key, in the order in which they were first written.

        Loading never creates the database.
        """
        return await read_in_thread(self._load, table, kind)

    async def save(self, *edits: tuple[Table, str, Model | None]) -> None:
        """Apply the edits in one transaction. An edit whose document is None deletes its row."""
        await finish_in_thread(self._save, edits)

    async def update_record(self, token: str, **fields: object) -> None:
        """Set these fields of a worktree's record in one transaction, if it still has a record."""
        await finish_in_thread(self._update_record, token, fields)

    def _update_record(self, token: str, fields: dict[str, object]) -> None:
        with self._connect("rw") as (database, _stored_format), database:
            database.execute("BEGIN IMMEDIATE")
            query = "SELECT document FROM worktrees WHERE key = ?"
            for (document,) in database.execute(query, [token]).fetchall():
                record = msgspec.structs.replace(from_json(document, WorktreeRecord), **fields)
                database.execute(
                    "UPDATE worktrees SET document = ? WHERE key = ?", [to_json(record), token]
                )

    def _load(self, table: Table, kind: type[Document]) -> dict[str, Document]:
        if not os.path.exists(self._path):
            return {}
        # A writer that was killed leaves SQLite's `-journal` file behind, and only a writable
        # connection can roll that transaction back.
        mode = "rw" if os.path.exists(self._path + "-journal") else "ro"
        with self._connect(mode) as (database, stored_format):
            query = f"SELECT key, document FROM {table} ORDER BY rowid"
            rows = database.execute(query).fetchall() if stored_format else []
            return {key: from_json(document, kind) for key, document in rows}

    def _save(self, edits: tuple[tuple[Table, str, Model | None], ...]) -> None:
        with self._connect("rwc") as (database, stored_format):
            if not stored_format:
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
        """Yield a connection and the database's format version, which is 0 if it has no tables."""
        uri = f"{Path(self._path).as_uri()}?mode={mode}"
        try:
            with contextlib.closing(
                sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_S)
            ) as database:
                (stored_format,) = database.execute("PRAGMA user_version").fetchone()
                require_known_format(self._path, stored_format, FORMAT)
                yield database, stored_format
        except sqlite3.OperationalError as error:
            raise operational_failure(
                f"cannot use {self._path}: {error}", "check permissions and free space there"
            ) from None
        except (sqlite3.DatabaseError, ValueError) as error:
            raise _damaged(self._path, error) from None


def _damaged(path: str, error: Exception) -> Failure:
    return operational_failure(
        f"{path} is damaged: {error}",
        "move it aside: owners and port leases are forgotten, but worktrees and the trash are kept",
    )


async def _read_records(_git: Git, common_dir: str) -> dict[str, WorktreeRecord]:
    return await Store(common_dir).load("worktrees", WorktreeRecord)


async def records_of(repo: Repo) -> dict[str, WorktreeRecord]:
    """Return the records of the repository's worktrees, keyed by token."""
    return await repo.cached_by_topics(cache_topics.STORE, _read_records, repo.here.common_dir)
