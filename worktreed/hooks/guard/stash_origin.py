"""This module works out which worktree a stash entry was made in. All worktrees share one stash."""

import re

from worktreed.git.history import ReflogEntry, read_commit, read_reflog
from worktreed.git.refs import resolve_commit
from worktreed.git.stash import stashed_on
from worktreed.git.worktrees import Worktree
from worktreed.tracking.repo import Repo

_INDEX_SUBJECT = re.compile(r"index on ([^\s:]+): ")
_MAX_REFLOG_ENTRIES = 200


async def possible_origins(repo: Repo, entry: ReflogEntry) -> list[Worktree]:
    """Return the worktrees in which the entry may have been made, or none if nothing tells.

    Anyone can choose an entry's message. But git itself names the branch in the subject of the
    entry's second parent, and the first parent is the commit that HEAD was on.
    """
    worktrees = [each for each in await repo.worktrees() if not each.bare]
    if len(worktrees) < 2:
        return worktrees
    location = repo.here.repo_location
    subject = (await read_commit(repo.git, location, f"{entry.commit}^2")).subject
    branch = match[1] if (match := _INDEX_SUBJECT.match(subject)) else stashed_on(entry)
    if branch and (holders := [each for each in worktrees if each.holds(branch)]):
        return holders
    # The entry was made on a detached HEAD, or on a branch that has been left or renamed since.
    parent = await resolve_commit(repo.git, location, f"{entry.commit}^1")
    detached = [] if branch else [each for each in worktrees if each.branch is None]
    found = [each for each in detached if each.head == parent]
    found += [w for w in worktrees if await _has_left(repo, w, branch or parent, entry.time)]
    return found or detached


async def _has_left(repo: Repo, worktree: Worktree, name: str | None, since: int) -> bool:
    """Return whether the worktree's HEAD has left that branch or commit since then."""
    if worktree.head is None:
        return False
    log = await read_reflog(
        repo.git, repo.here.admin(worktree.git_dir), "HEAD", _MAX_REFLOG_ENTRIES
    )
    departures = (f"checkout: moving from {name} to ", f"Branch: renamed refs/heads/{name} to ")
    return any(each.time >= since and each.reason.startswith(departures) for each in log)
