"""Works out what `sync` fetches, where each worktree goes, and in which order.

`sync` may take dozens of worktrees, so these functions avoid every run of git that they can.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from worktreed.base.errors import Failure
from worktreed.base.tasks import map_concurrently
from worktreed.git.refs import short_name
from worktreed.git.worktrees import Worktree
from worktreed.landing.destination import Destination
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import merge_bases
from worktreed.worktrees.bases import Bases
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


async def contains(repo: Repo, head: str, commit: str) -> bool:
    """Unlike `is_ancestor`, this reuses the merge bases that the planning has already cached."""
    return await merge_bases(repo, head, commit) == (commit,)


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
