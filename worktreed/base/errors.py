"""Failures as callers see them: a stable code, the cause, and what to do next."""

from collections.abc import Sequence
from enum import StrEnum


class Code(StrEnum):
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

    @property
    def exit_status(self) -> int:
        """1 for a refusal or failure, 2 for a usage or operational error."""
        return 2 if self in _OPERATIONAL else 1


_OPERATIONAL = {Code.OPERATIONAL_ERROR, Code.INTERNAL_ERROR, Code.INVALID_PARAMS, Code.NOT_A_REPO}


class Failure(Exception):
    def __init__(self, code: Code, message: str, hint: str, quoted: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        # Lines of another program's output, which go beneath the message.
        self.quoted = quoted

    @property
    def whole_message(self) -> str:
        return "\n".join([self.message, *self.quoted])

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.whole_message, "hint": self.hint}


def operational(message: str, hint: str) -> Failure:
    return Failure(Code.OPERATIONAL_ERROR, message, hint)


def describe(error: Failure | OSError) -> str:
    if isinstance(error, Failure):
        return error.message
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def as_failure(error: Failure | OSError) -> Failure:
    if isinstance(error, Failure):
        return error
    return operational(describe(error), "check permissions and free space there, then try again")


def as_reported_failure(error: Exception, activity: str) -> Failure:
    """What to tell a caller of any error, a bug included. The caller of this logs the error."""
    if isinstance(error, Failure | OSError):
        return as_failure(error)
    return Failure(
        Code.INTERNAL_ERROR,
        f"{activity} failed unexpectedly ({type(error).__name__})",
        "this is a bug in worktreed: `worktreectl daemon log` has the details",
    )
