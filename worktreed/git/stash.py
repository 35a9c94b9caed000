"""Reads the stash, which all of a repository's worktrees share."""

import re

from worktreed.git.history import ReflogEntry, read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import resolve_commit
from worktreed.git.runner import Git

STASH = "refs/stash"
_MADE_ON = re.compile(r"(?:WIP on|On) ([^\s:]+): ")


async def read_stash(git: Git, repo_location: Location) -> tuple[ReflogEntry, ...]:
    """Return the stash's entries, newest first."""
    return (
        await read_reflog(git, repo_location, STASH)
        if await resolve_commit(git, repo_location, STASH)
        else ()
    )


def stash_line(position: int, entry: ReflogEntry) -> str:
    """Format an entry as `git stash list` prints it."""
    return f"stash@{{{position}}}: {entry.reason}"


def stashed_on(entry: ReflogEntry) -> str | None:
    """Return the branch that the entry was made on, or None if its message names no branch."""
    return match[1] if (match := _MADE_ON.match(entry.reason)) else None
