"""Defines the errors that callers see. Each has a stable code, a cause and a next step."""

import errno
from collections.abc import Sequence
from enum import StrEnum


class Code(StrEnum):
    """The kind of a failure. Programs match on these values, so a value never changes."""

    OPERATIONAL_ERROR = "OPERATIONAL_ERROR"
    INTERNAL_ERROR = "INTERNAL_ERROR"
    INVALID_PARAMS = "INVALID_PARAMS"
    NOT_A_REPO = "NOT_A_REPO"
    NOT_FOUND = "NOT_FOUND"
    INVALID_NAME = "INVALID_NAME"
    PROTECTED_BRANCH = "PROTECTED_BRANCH"
    BRANCH_CONFLICT = "BRANCH_CONFLICT"
    WORKTREE_EXISTS = "WORKTREE_EXISTS"
    BASE_NOT_FOUND = "BASE_NOT_FOUND"
    GIT_ADD_FAILED = "GIT_ADD_FAILED"
    WORKTREE_DIRTY = "WORKTREE_DIRTY"
    UNSAVED_WORK = "UNSAVED_WORK"
    IN_USE = "IN_USE"
    LOCKED = "LOCKED"
    NOT_OWNER = "NOT_OWNER"
    GIT_REMOVE_FAILED = "GIT_REMOVE_FAILED"
    UNDO_FAILED = "UNDO_FAILED"
    MAIN_DIRTY = "MAIN_DIRTY"
    BRANCH_EXISTS = "BRANCH_EXISTS"
    ASSETS_MISSING = "ASSETS_MISSING"
    CONFIG_INVALID = "CONFIG_INVALID"
    CONFIG_EXISTS = "CONFIG_EXISTS"
    SETUP_FAILED = "SETUP_FAILED"
    RESTORE_FAILED = "RESTORE_FAILED"
    TIMEOUT = "TIMEOUT"
    NOT_TRUSTED = "NOT_TRUSTED"
    NOTHING_TO_LAND = "NOTHING_TO_LAND"
    MERGE_CONFLICT = "MERGE_CONFLICT"
    CHECK_FAILED = "CHECK_FAILED"
    TARGET_DIRTY = "TARGET_DIRTY"
    TARGET_DIVERGED = "TARGET_DIVERGED"
    PUSH_REJECTED = "PUSH_REJECTED"

    @property
    def exit_status(self) -> int:
        """Return 1 for a refusal or a failure, and 2 for a usage error or an operational error."""
        return 2 if self in _USAGE_OR_OPERATIONAL_CODES else 1


_USAGE_OR_OPERATIONAL_CODES = {
    Code.OPERATIONAL_ERROR,
    Code.INTERNAL_ERROR,
    Code.INVALID_PARAMS,
    Code.NOT_A_REPO,
}


class Failure(Exception):
    """An expected error. `message` gives the cause, and `hint` tells the user what to do next."""

    def __init__(self, code: Code, message: str, hint: str, quoted: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        # These lines of another program's output are shown beneath the message.
        self.quoted = quoted

    @property
    def whole_message(self) -> str:
        return "\n".join([self.message, *self.quoted])

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.whole_message, "hint": self.hint}


def operational_failure(message: str, hint: str) -> Failure:
    """Return a failure that the environment caused, such as a timeout or a missing program."""
    return Failure(Code.OPERATIONAL_ERROR, message, hint)


def describe(error: Failure | OSError) -> str:
    if isinstance(error, Failure):
        return error.message
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def as_failure(error: Failure | OSError) -> Failure:
    if isinstance(error, Failure):
        return error
    hint = "check permissions and free space there, then try again"
    if error.errno == errno.EROFS:
        hint += "; if this is an agent's sandbox, run the command outside it"
    return operational_failure(describe(error), hint)


def as_reported_failure(error: Exception, activity: str) -> Failure:
    """Convert any error, even a bug, to a failure for the client. The caller logs the error."""
    if isinstance(error, Failure | OSError):
        return as_failure(error)
    return Failure(
        Code.INTERNAL_ERROR,
        f"{activity} failed unexpectedly ({type(error).__name__})",
        "this is a bug in worktreed: `worktreectl daemon log` has the details",
    )
