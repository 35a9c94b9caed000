"""Removes the worktrees that are merged, stale or orphaned, and safe to remove."""

import time
from dataclasses import dataclass, replace
from functools import partial

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import plural, shell_word
from worktreed.base.wire import Model
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.removal_checks import (
    RemoveOptions,
    gather,
    identify,
    refusal,
    would_lose_branch_work,
)
from worktreed.lifecycle.remove import KeptWorktree, RemovedWorktree, kept, remove
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import managed_roots
from worktreed.worktrees.staleness import DAY_S, Staleness, WorktreeStage, staleness_of


class CleanupCandidate(Model):
    id: str
    path: str
    branch: str | None
    status: WorktreeStage
    reason: str
    made_by_worktreed: bool
    # Null in a dry run.
    removal: RemovedWorktree | None = None


class SparedWorktree(KeptWorktree):
    status: WorktreeStage
    reason: str
    made_by_worktreed: bool


class CleanupResult(Model):
    dry_run: bool
    # In a dry run, those that would be.
    removed: list[CleanupCandidate]
    kept: list[SparedWorktree]
    # How many more `all` would remove.
    elsewhere: int
    trash_bytes: int
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _Candidate:
    worktree: Worktree
    obsolete: CleanupCandidate
    terms: RemoveOptions
    obstacle: Failure | OSError | None


async def cleanup(
    change: ChangeContext,
    *,
    dry_run: bool,
    merged_only: bool,
    anywhere: bool,
    offline: bool,
    stop: bool,
) -> CleanupResult:
    """Both kinds of run choose in the same way. The real one then checks each again."""
    bases, records = await bases_of(change.repo), await records_of(change.repo)
    main, *linked = await change.repo.worktrees()
    if linked and bases.remotes and not offline:
        in_use = (records.get(worktree.token or "") for worktree in linked)
        await fetch(change, bases, [*bases.names(), *(r.base for r in in_use if r and r.base)])
        bases = await bases_of(change.repo)
    stages = (
        {WorktreeStage.MERGED}
        if merged_only
        else {WorktreeStage.MERGED, WorktreeStage.STALE, WorktreeStage.ORPHAN}
    )
    consider = partial(_consider, change, bases, records, stages, stop)
    candidates = list(filter(None, await map_concurrently(consider, linked)))
    roots = await read_in_thread(managed_roots, change.git, bases.config, main)

    result = CleanupResult(dry_run, [], [], 0, 0, change.warnings)
    # Branches go last: one may be what kept another worktree's commits from being unsaved.
    candidates.sort(key=lambda each: bool(each.terms.delete_branch and each.worktree.branch))
    leaving: list[str] = []
    for candidate in candidates:
        found, obstacle = candidate.obsolete, candidate.obstacle
        if not (anywhere or any(is_within(found.path, root) for root in roots)):
            result.elsewhere += obstacle is None
            continue
        if not obstacle:
            try:
                if dry_run:
                    await _pretend_to_remove(change, candidate, leaving)
                else:
                    removed: list[RemovedWorktree] = []
                    await remove(change, candidate.worktree, candidate.terms, removed)
                    (found.removal,) = removed
            except (Failure, OSError) as error:
                obstacle = error
        if obstacle:
            why = kept(found.id, found.path, obstacle)
            spared = SparedWorktree(
                why.id, why.path, why.code, why.message, why.hint,
                found.status, found.reason, found.made_by_worktreed,
            )  # fmt: skip
            result.kept.append(spared)
        else:
            result.removed.append(found)
    result.removed.sort(key=lambda each: each.path)
    result.trash_bytes = await finish_in_thread(
        lambda: sum(item.size() for item in change.trash.items())
    )
    return result


async def _pretend_to_remove(
    change: ChangeContext, candidate: _Candidate, leaving: list[str]
) -> None:
    """Two branches may each be merged only into the other, and then only the first can go."""
    if not (candidate.terms.delete_branch and (branch := candidate.worktree.branch)):
        return
    terms = replace(candidate.terms, leaving=tuple(leaving))
    target = await identify(change, candidate.worktree.git_dir)
    if await would_lose_branch_work(change, target, terms) and (
        refused := refusal(await gather(change, target, terms), terms)
    ):
        raise refused
    leaving.append(branch)


async def _consider(
    change: ChangeContext,
    bases: Bases,
    records: dict[str, WorktreeRecord],
    stages: set[WorktreeStage],
    stop: bool,
    worktree: Worktree,
) -> _Candidate | None:
    record, now = records.get(worktree.token or ""), time.time()
    try:
        standing = await staleness_of(change.repo, bases, worktree, record)
    except (Failure, OSError) as error:
        change.warn(f"kept {worktree.id}: its status cannot be read: {error}")
        return None
    if (stage := standing.stage(now)) not in stages:
        return None
    reason = _reason(worktree, standing, now)
    is_ours = record is not None and not record.adopted
    obsolete = CleanupCandidate(worktree.id, worktree.path, worktree.branch, stage, reason, is_ours)
    terms = RemoveOptions(delete_branch=stage is WorktreeStage.MERGED, stop=stop, sweeping=True)
    try:
        obstacle = await _obstacle(change, worktree, standing, terms, now)
    except (Failure, OSError) as error:
        return _Candidate(worktree, obsolete, terms, error)
    return _Candidate(worktree, obsolete, terms, obstacle)


def _reason(worktree: Worktree, standing: Staleness, now: float) -> str:
    if standing.merged_into:
        return f"{'Branch' if worktree.branch else 'Commits'} merged into {standing.merged_into}"
    if standing.orphaned:
        return f"Branch {worktree.branch} no longer exists"
    return f"No commits for {plural((standing.age_s(now) or 0) // DAY_S, 'day')}"


async def _obstacle(
    change: ChangeContext, worktree: Worktree, standing: Staleness, terms: RemoveOptions, now: float
) -> Failure | None:
    by_name = f"to remove it anyway: worktreectl remove {shell_word(worktree.path)}"
    target = await identify(change, worktree.git_dir)
    if target.checkout is None:
        cause = "it is missing, perhaps moved or on a disk that is not mounted"
        return Failure(Code.NOT_FOUND, f"kept {worktree.id}: {cause}", by_name)
    if standing.stage(now) is WorktreeStage.STALE and now - (standing.head_moved_at or now) < DAY_S:
        cause = "its HEAD moved less than a day ago"
        return Failure(Code.IN_USE, f"kept {worktree.id}: {cause}", by_name)
    return refusal(await gather(change, target, terms), terms)
