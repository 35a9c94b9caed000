"""This module validates branch names, worktree ids and owner names, before anything is written.

A worktree's id is the name of its folder.
"""

import os
import re

from worktreed.base.errors import Code, Failure
from worktreed.base.text import printable
from worktreed.git.runner import Git

_PREFIXES = ("feat/", "feature/", "fix/", "hotfix/", "refactor/")
# A file name can have 255 bytes. This limit leaves room for git to add ".lock" and a number.
_MAX_BYTES = 240
_NOT_A_BRANCH = re.compile(r"-.*|refs/.*|HEAD|@|[0-9a-f]{40}|[0-9a-f]{64}")

# git accepts every name of this form, so it need not be asked.
_PLAIN_BRANCH = re.compile(r"[\w-]+(?:(?:/|\.(?!lock))[\w-]+)*", re.ASCII)


def invalid(kind: str, name: str, rule: str) -> Failure:
    """Return the error for an invalid name. `rule` becomes its hint."""
    return Failure(Code.INVALID_NAME, f"'{name}' is not a valid {kind}", rule)


async def is_branch_name(git: Git, name: str) -> bool:
    return (
        name == printable(name)
        and not _NOT_A_BRANCH.fullmatch(name)
        and all(len(part) <= _MAX_BYTES for part in os.fsencode(name).split(b"/"))
        and (bool(_PLAIN_BRANCH.fullmatch(name)) or await _git_accepts(git, name))
    )


async def _git_accepts(git: Git, name: str) -> bool:
    # Avoid `check-ref-format --branch`, which would expand @{-1} to another branch's name.
    return not (await git.read("/", "check-ref-format", f"refs/heads/{name}", ok=(0, 1))).status


async def check_branch(git: Git, name: str) -> None:
    if not await is_branch_name(git, name):
        raise invalid(
            "branch name", name, "use letters, digits, '-', '_', '.' and '/', such as fix/login"
        )


def derive_id(branch: str) -> str:
    """Return the default id for a branch. For example, `fix/ui/login` gives `ui-login`."""
    for prefix in _PREFIXES:
        branch = branch.removeprefix(prefix)
    return branch.replace("/", "-")


def is_id(id: str) -> bool:
    return (
        id == printable(id).strip()
        and id[:1] not in ("", "-", ".")
        and "/" not in id
        and "@{" not in id
        and len(os.fsencode(id)) <= _MAX_BYTES
    )


def check_id(id: str) -> None:
    if not is_id(id):
        raise invalid("id", id, "give --id one folder name that starts with neither '-' nor '.'")


def check_owner(owner: str | None) -> None:
    if owner is not None and (not owner.strip() or owner != printable(owner)):
        raise invalid("owner", owner, "give a name on one line, or leave --owner out")


async def explain_not_found(git: Git, name: str, not_found: Failure) -> Failure:
    """Return the error for a name that matched no worktree.

    That is `not_found` if the name is well formed, or INVALID_NAME if it could never have matched.
    """
    if name.startswith("/") or is_id(name) or await is_branch_name(git, name):
        return not_found
    return invalid("id or branch, nor the path of a worktree", name, not_found.hint)
