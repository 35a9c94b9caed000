"""Works out what `sync` fetches, where each worktree goes, and in which order.

`sync` may take dozens of worktrees, so these functions avoid every run of git that they can.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.merge_detection import changed_paths
from worktreed.git.refs import short_name
from worktreed.git.runner import GitFailure
from worktreed.git.worktrees import Worktree
from worktreed.landing.destination import Destination, destination_of
from worktreed.store.state import records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import merge_bases
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.replaced_commits import replaced_in
from worktreed.worktrees.targets import target_of_branch_in


async def branches_to_fetch(repo: Repo, bases: Bases, chosen: Sequence[Worktree]) -> list[str]:
    """Return the branches to fetch. The bases are among them, to show if a parent has landed."""
    records = await records_of(repo)

    async def name_of(worktree: Worktree) -> str | None:
        # The planning meets the same failure again, and skips the worktree for it.
        with contextlib.suppress(Failure):
            if target := await target_of_branch_in(repo, bases, records, worktree):
                return short_name([*target.refs][-1])
        return None

    names = [name for name in bases.names() if bases.refs_of(name)]
    return [*names, *filter(None, await map_concurrently(name_of, chosen))]


async def find_destination(repo: Repo, bases: Bases, worktree: Worktree, head: str) -> Destination:
    """Return what `destination_of` does, with a quicker test of whether the work is merged.

    Work that was squashed into the target has changed the same files there. If no file is shared,
    the worktree's reflogs need not be read, and no merge need be tried.
    """
    of_branch = await destination_of(repo, bases, replace(worktree, head=None))
    tips = tuple(dict.fromkeys(filter(None, (of_branch.local_tip, of_branch.upstream_tip))))
    if await contains(repo, head, of_branch.onto):
        return of_branch
    for tip in tips:
        if await _change_the_same_file(repo, head, tip):
            return await destination_of(repo, bases, worktree)
    old_tips = await replaced_in(repo, bases, head, tips)
    return replace(of_branch, not_own=(*of_branch.not_own, *old_tips))


async def contains(repo: Repo, head: str, commit: str) -> bool:
    return await merge_bases(repo, head, commit) == (commit,)


async def _change_the_same_file(repo: Repo, head: str, tip: str) -> bool:
    forks = await merge_bases(repo, head, tip)
    if len(forks) != 1 or forks[0] in (head, tip):
        return len(forks) > 1
    try:
        ours, theirs = [
            await repo.cached_by_topics(
                cache_topics.HISTORY, changed_paths, repo.here.repo_location, forks[0], commit
            )
            for commit in (head, tip)
        ]
    except GitFailure:
        # A partial clone may lack the trees until the build fetches them.
        return True
    return not ours.isdisjoint(theirs)


async def require_checkout(repo: Repo, worktree: Worktree) -> Location:
    """Return the worktree's location. git is asked only if anything about it is unusual."""

    def is_ordinary() -> bool:
        with contextlib.suppress(OSError):
            return (
                os.path.realpath(worktree.path) == worktree.path
                and git_dir_named_by(worktree.path) == worktree.git_dir
                and os.stat(worktree.path).st_uid == os.geteuid()
                and not os.path.lexists(f"{worktree.git_dir}/config.worktree")
            )
        return False

    if not worktree.is_main and await read_in_thread(is_ordinary):
        return Location(worktree.path, worktree.git_dir, repo.here.common_dir)
    if checkout := await repo.checkout_of(worktree):
        return checkout
    cause = f"its folder {worktree.path} is missing, or is no longer this worktree"
    raise Failure(Code.NOT_FOUND, cause, "if it has moved, run `git worktree repair` there")


def parents_first(destinations: Mapping[Worktree, Destination]) -> Iterator[list[Worktree]]:
    """Yield the worktrees in rounds, so that each comes after the one that has its target."""
    waiting = dict(destinations)
    while waiting:
        branches = {worktree.branch for worktree in waiting}
        ready = [
            worktree
            for worktree, destination in waiting.items()
            if destination.branch == worktree.branch or destination.branch not in branches
        ]
        # Branches that were reset onto each other can be each other's parents.
        yield (ready := ready or [next(iter(waiting))])
        for worktree in ready:
            del waiting[worktree]
