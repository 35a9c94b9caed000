"""The stash, which all of a repository's worktrees share."""

from worktreed.git.history import Move, read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import resolve_commit
from worktreed.git.runner import Git

STASH = "refs/stash"


async def read_stash(git: Git, shared: Location) -> tuple[Move, ...]:
    """Newest first."""
    return await read_reflog(git, shared, STASH) if await resolve_commit(git, shared, STASH) else ()


def stash_line(position: int, entry: Move) -> str:
    """As `git stash list` prints it."""
    return f"stash@{{{position}}}: {entry.reason}"
