"""Finds out whether a landing in the queue still needs a worktree, or the worktree's branch."""

from worktreed.base.text import abbreviated_list
from worktreed.git.refs import LOCAL
from worktreed.git.worktrees import Worktree
from worktreed.store.landing_queue import QueuedLanding, queue_of
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import target_of


async def why_a_landing_needs(
    repo: Repo, bases: Bases, worktree: Worktree, deleted_branch: str | None, *, has_landed: bool
) -> str | None:
    """Return why the worktree must stay, or None. Its removal would delete `deleted_branch`."""
    queue = await queue_of(repo)
    for landing in queue:
        if landing.git_dir == worktree.git_dir:
            return "it is being checked to land" if landing.is_checking else "it is queued to land"
    if deleted_branch is None or bases.is_long_lived(deleted_branch):
        return None
    waiting = [each.id for each in queue if each.into == deleted_branch]
    # A branch that has landed is nobody's own target any more, so no landing pays for the search.
    if not has_landed:
        waiting += [
            each.id
            for each in queue
            if each.into is None and await _has_target(repo, bases, each, deleted_branch)
        ]
    if not waiting:
        return None
    ids = abbreviated_list(waiting)
    return f"its branch {deleted_branch} is the target of a queued landing ({ids})"


async def _has_target(repo: Repo, bases: Bases, landing: QueuedLanding, branch: str) -> bool:
    worktrees, records = await repo.worktrees(), await records_of(repo)
    worktree = next((each for each in worktrees if each.git_dir == landing.git_dir), None)
    if worktree is None:
        return False
    staleness = await staleness_of(repo, bases, worktree, records.get(worktree.token or ""))
    target = await target_of(repo, bases, records, worktree, staleness)
    return target is not None and LOCAL + branch in target.refs
