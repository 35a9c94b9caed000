"""The port table lists the named ports of all repositories, in a JSON file in the state directory.

Nothing has to release a lease: one whose git directory is gone no longer counts, however the
worktree or its repository went. Everything here does blocking I/O.
"""

import contextlib
import functools
import os

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import operational_failure
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, to_json
from worktreed.git.worktrees import added_at_ns
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1


class Declaration(Model):
    """The ports that one repository's main checkout declared when worktreed last looked."""

    root: str
    ports: dict[str, int]


class Lease(Model):
    """One worktree's ports by name."""

    # This is when git added the worktree. It tells it from a later one with the same git directory.
    added_ns: int
    ports: dict[str, int]


class PortTable(Versioned):
    """The content of ports.json. Readers share one copy, so it must not be changed in place."""

    # The keys are the worktrees' own git directories.
    leases: dict[str, Lease]
    # The keys are the repositories' common git directories.
    declarations: dict[str, Declaration]

    def ports_of(self, git_dir: str) -> dict[str, int]:
        """Return the ports of the worktree that has this git directory now."""
        if lease := self.leases.get(git_dir):
            with contextlib.suppress(OSError):
                return lease.ports if lease.added_ns == added_at_ns(git_dir) else {}
        return {}


def table_path() -> str:
    return os.path.join(state_dir(), "ports.json")


def read_port_table() -> PortTable:
    path = table_path()
    text = read_text(path)
    return PortTable(FORMAT, {}, {}) if text is None else _parse(path, text)


@functools.lru_cache(1)
def _parse(path: str, text: str) -> PortTable:
    try:
        return parse_versioned(path, text, PortTable, FORMAT)
    except ValueError as error:
        raise operational_failure(
            f"{path} is damaged: {error}",
            "move it aside; each worktree takes its ports again when it next runs a command",
        ) from None


def write_port_table(table: PortTable) -> None:
    """The caller holds the table's lock."""
    write_own_file(table_path(), to_json(table).encode() + b"\n")
