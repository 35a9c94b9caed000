"""Removes exactly the worktree that the user was asked about, and undoes exactly that removal.

Paths and trash names are both reused, so neither is enough to identify a worktree. The functions
here block until the daemon has answered.
"""

import os
import time
from dataclasses import dataclass

from worktreed.api import changes
from worktreed.api.method import PathParam
from worktreed.base.errors import Code, Failure
from worktreed.client import Client
from worktreed.lifecycle.remove import RemovedWorktree
from worktreed.lifecycle.trash_lookup import SEE_LIST_HINT
from worktreed.status.row import ListedWorktree


@dataclass(frozen=True, slots=True)
class RemovalQuestion:
    """A worktree, as it was when the dashboard asked whether to remove it."""

    worktree: ListedWorktree
    git_file_stamp: tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class Removal:
    """A removal that this dashboard made."""

    repo: str
    removed: RemovedWorktree
    finished_at: float
    warnings: list[str]


def question_about(worktree: ListedWorktree) -> RemovalQuestion:
    return RemovalQuestion(worktree, _git_file_stamp(worktree.path))


def _git_file_stamp(path: str) -> tuple[int, int] | None:
    """Return a value that differs for a worktree that was made again at the same path."""
    try:
        found = os.lstat(f"{path}/.git")
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


def remove(question: RemovalQuestion, env: dict[str, str], umask: int | None) -> Removal:
    """Move the worktree to the trash, without force, or raise Failure."""
    worktree = question.worktree
    if _git_file_stamp(worktree.path) != question.git_file_stamp:
        raise Failure(
            Code.IN_USE,
            f"{worktree.id} was removed or replaced after the question, so nothing was done",
            "look at the table, and try again",
        )
    params = changes.RemoveParams(
        path=worktree.repo,
        id=worktree.path,
        # The request may have to wait for another change, so the daemon makes a check of its own.
        expect=changes.ExpectedCheckout(worktree.branch, worktree.head),
        caller_env=env,
        umask=umask,
    )
    with Client() as client:
        result = client.call(changes.remove, params)
    return Removal(worktree.repo, result.removed[0], time.time(), result.warnings)


def undo(removal: Removal, env: dict[str, str], umask: int | None) -> changes.UndoResult:
    """Restore the worktree, or raise Failure. The code is NOT_FOUND if it has left the trash."""
    removed = removal.removed
    with Client() as client:
        trash = client.call(changes.trash_list, PathParam(path=removal.repo, caller_env=env))
        if not any(
            (entry.name, entry.path, entry.branch, entry.head)
            == (removed.trash_name, removed.path, removed.branch, removed.head)
            and entry.removed_at <= removal.finished_at
            for entry in trash.entries
        ):
            raise Failure(
                Code.NOT_FOUND,
                f"the {removed.id} that was removed here is no longer in the trash",
                SEE_LIST_HINT,
            )
        params = changes.UndoParams(
            path=removal.repo, id=removed.trash_name, caller_env=env, umask=umask
        )
        return client.call(changes.undo, params)
