"""Ties the user's answer to exactly the worktree that the dashboard asked about.

A path can be reused, and an agent can commit while the question is on the screen.
"""

import itertools
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from worktreed.api import queries
from worktreed.base.errors import Code, Failure
from worktreed.client import Client
from worktreed.rewind.history import ListedTurn
from worktreed.status.row import ListedWorktree


class Action(StrEnum):
    """A change that the dashboard asks about before it makes it."""

    REMOVE = "remove"
    SYNC = "sync"
    LAND = "land"
    REWIND = "rewind"


@dataclass(frozen=True, slots=True)
class RewindOffer:
    """What the dry run of a rewind found."""

    turn: ListedTurn
    # This is later than `turn` if a rewind has followed that turn.
    newest_turn: int
    # This sentence says how many files would change.
    counts: str
    warnings: Sequence[str]


@dataclass(frozen=True, slots=True)
class Question:
    """A worktree, as it was when the dashboard asked whether to change it."""

    action: Action
    worktree: ListedWorktree
    git_file_stamp: tuple[int, int] | None
    # A later question has a higher number.
    number: int = field(default_factory=itertools.count().__next__)
    rewind: RewindOffer | None = None

    def is_same_folder(self) -> bool:
        return _git_file_stamp(self.worktree.path) == self.git_file_stamp

    def require_same_folder(self) -> None:
        if not self.is_same_folder():
            raise self.outdated("was removed or replaced")

    def require_same_checkout(self, client: Client, env: dict[str, str]) -> None:
        """Also compare the branch and the commit, for a method that cannot be told to do so."""
        asked, row = self.worktree, self.present_row(client, env)
        self.require_same_folder()
        if row is None or (row.branch, row.head) != (asked.branch, asked.head):
            raise self.outdated("got another branch or commit")

    def present_row(self, client: Client, env: dict[str, str]) -> ListedWorktree | None:
        params = queries.ListParams(path=self.worktree.repo, pr=False, caller_env=env)
        rows = client.call(queries.list_worktrees, params).worktrees
        return next((row for row in rows if row.path == self.worktree.path), None)

    def outdated(self, what: str) -> Failure:
        return Failure(
            Code.IN_USE,
            f"{self.worktree.id} {what} after the question, so nothing was done",
            "look at the table, and try again",
        )


def question_about(action: Action, worktree: ListedWorktree) -> Question:
    return Question(action, worktree, _git_file_stamp(worktree.path))


def _git_file_stamp(path: str) -> tuple[int, int] | None:
    """Return a value that differs for a worktree that was made again at the same path."""
    try:
        found = os.lstat(f"{path}/.git")
    except OSError:
        return None
    # The main checkout's git directory gets a new time whenever git writes a file there.
    return found.st_ino, 0 if stat.S_ISDIR(found.st_mode) else found.st_mtime_ns
