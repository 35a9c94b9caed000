"""Compares a worktree's work with its target, which is the branch that it will land on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple

from worktreed.base.tasks import run_both
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.runner import Git, GitFailure
from worktreed.git.status import Status
from worktreed.git.trial_conflicts import MergeSide, trial_conflicts
from worktreed.git.worktrees import Worktree
from worktreed.status.line_counts import count_lines, is_too_large
from worktreed.store.state import WorktreeRecord
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import merge_bases
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.collisions import contested_paths, fingerprint, may_collide, merge_side
from worktreed.worktrees.staleness import Staleness
from worktreed.worktrees.targets import Target, fork_of, target_of
from worktreed.worktrees.work import Work, cached_for_checkout, committed_work, work_of


class BaseComparison(Model):
    """A worktree's work, measured from its merge base with the branch that it will land on."""

    ref: Annotated[str, about("The short name of that branch, such as `main`.")]
    ahead: Annotated[int, about("The number of the worktree's commits that the branch lacks.")]
    behind: Annotated[int, about("The number of the branch's commits that the worktree lacks.")]
    files: Annotated[
        int, about("The number of files changed, including uncommitted and untracked ones.")
    ]
    added: Annotated[int, about("The number of lines added in those files.")]
    deleted: Annotated[int, about("The number of lines deleted from those files.")]
    conflicts: Annotated[
        list[str],
        about("The paths that would conflict if all of the work were committed and merged."),
    ]


async def compare_with_base(
    repo: Repo,
    bases: Bases,
    records: Mapping[str, WorktreeRecord],
    worktree: Worktree,
    location: Location,
    status: Status,
    staleness: Staleness,
) -> BaseComparison | None:
    """Compare a worktree with its target. While nothing changes, the result is the same object.

    The result is None if the worktree has no commit, no target, no history in common with its
    target, or too much uncommitted work to read. Raise Failure or OSError if git fails.
    """
    if (head := status.head) is None:
        return None
    target = await target_of(repo, bases, records, worktree, staleness)
    if target is None or (fork := await fork_of(repo, head, target)) is None:
        return None
    work = await work_of(repo, location, status, fork)
    return await cached_for_checkout(
        repo, location, _compare, (work, target), repo, bases, location, status, work, target
    )


async def _compare(
    repo: Repo, bases: Bases, location: Location, status: Status, work: Work, target: Target
) -> BaseComparison | None:
    if await is_too_large(repo, location, work):
        return None
    ahead, behind = await ahead_and_behind(repo, work.head, target)
    counts, conflicts = await run_both(
        partial(count_lines, repo, location, work),
        partial(conflicts_with_target, repo, bases, location, status, work, target),
    )
    return BaseComparison(target.name, ahead, behind, *counts, conflicts)


async def ahead_and_behind(repo: Repo, head: str, target: Target) -> tuple[int, int]:
    if head == target.tip:
        return 0, 0
    not_own = (*target.tips[1:], *target.landed)
    return await repo.cached_by_topics(
        cache_topics.HISTORY, _count_commits, repo.here.repo_location, head, target.tip, not_own
    )


async def _count_commits(
    git: Git, repo_location: Location, head: str, tip: str, not_own: tuple[str, ...]
) -> tuple[int, int]:
    count = partial(git.read, repo_location, "rev-list", "--count")
    ahead, behind = map(int, (await count("--left-right", f"{head}...{tip}", "--")).text.split())
    if ahead and not_own:
        ahead = int((await count(head, "--not", tip, *not_own, "--")).text)
    return ahead, behind


async def conflicts_with_target(
    repo: Repo, bases: Bases, location: Location, status: Status, work: Work, target: Target
) -> list[str]:
    """Return the paths that would conflict. No merge is tried unless some path is contested."""
    if (merge := await merge_with_target(repo, location, status, work, target)) is None:
        return []
    key = await merge.fingerprint()
    return await cached_for_checkout(repo, location, _try_merge, key, repo.git, bases, merge.sides)


class TargetMerge(NamedTuple):
    """A trial merge of a worktree with its target, which has yet to be tried."""

    # The worktree's side comes first.
    sides: tuple[MergeSide, MergeSide]
    # This is the worktree's work since the merge base, and `contested` has its paths that matter.
    work: Work
    contested: frozenset[str]

    async def fingerprint(self) -> object:
        """Return a value that differs whenever the outcome of the merge may differ."""
        ours, theirs = self.sides
        return theirs.head, ours.parent, await fingerprint(ours.location, self.work, self.contested)


async def merge_with_target(
    repo: Repo, location: Location, status: Status, work: Work, target: Target
) -> TargetMerge | None:
    """Return the merge to try, or None if the work cannot conflict with the target."""
    tip, parent = target.tip, None
    forks = await merge_bases(repo, work.head, tip)
    if target.landed and work.fork not in await merge_bases(repo, work.head, *target.tips):
        # The commits up to the fork have landed as other commits, so only the later ones are
        # merged. A local branch that lags its upstream may not have the landed work yet.
        forks, parent = (work.fork,), work.fork
        if await merge_bases(repo, tip, target.tips[-1]) == (tip,):
            tip = target.tips[-1]
    if forks == (tip,):
        return None
    if forks and work.fork not in forks:
        work = await work_of(repo, location, status, forks[0])

    if len(forks) == 1:
        theirs = await committed_work(repo, work.fork, tip)
        if not may_collide(work, theirs):
            return None
        contested = contested_paths(work, theirs)
        shared = contested.intersection(theirs.changes)
    else:
        # git merges several merge bases into one, and what that one holds is not known here.
        contested = shared = frozenset(work.changes)
    ours = replace(merge_side(location, work, contested, shared), parent=parent, renames_since=None)
    return TargetMerge((ours, MergeSide(location, tip, parent=parent)), work, contested)


async def _try_merge(git: Git, bases: Bases, pair: tuple[MergeSide, MergeSide]) -> list[str]:
    drivers = bases.config.merge_drivers
    (outcome,) = await trial_conflicts(git, drivers, (), [pair])
    if isinstance(outcome, str):
        raise GitFailure(outcome, "fix the problem that git reports, then try again")
    # A conflict over where a renamed folder went leaves no path unmerged.
    return sorted(outcome.unmerged or outcome.involved)
