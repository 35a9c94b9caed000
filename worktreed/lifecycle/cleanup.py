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
from worktreed.lifecycle.change import Change
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.removal_checks import (
    Terms,
    gather,
    identify,
    refusal,
    would_lose_branch_work,
)
from worktreed.lifecycle.remove import Kept, Removed, kept, remove
from worktreed.store.state import Record, records_of
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import managed_roots
from worktreed.worktrees.staleness import DAY_S, Stage, Standing, standing_of


class Obsolete(Model):
    id: str
    path: str
    branch: str | None
    status: Stage
    reason: str
    made_by_worktreed: bool
    # Null in a dry run.
    removal: Removed | None = None


class Spared(Kept):
    status: Stage
    reason: str
    made_by_worktreed: bool


class Cleanup(Model):
    dry_run: bool
    # In a dry run, those that would be.
    removed: list[Obsolete]
    kept: list[Spared]
    # How many more `all` would remove.
    elsewhere: int
    trash_bytes: int
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _Candidate:
    worktree: Worktree
    obsolete: Obsolete
    terms: Terms
    obstacle: Failure | OSError | None


async def cleanup(
    change: Change, *, dry_run: bool, merged_only: bool, anywhere: bool, offline: bool, stop: bool
) -> Cleanup:
    """Both kinds of run choose in the same way. The real one then checks each again."""
    bases, records = await bases_of(change.repo), await records_of(change.repo)
    main, *linked = await change.repo.worktrees()
    if linked and bases.remotes and not offline:
        in_use = (records.get(worktree.token or "") for worktree in linked)
        await fetch(change, bases, [*bases.names(), *(r.base for r in in_use if r and r.base)])
        bases = await bases_of(change.repo)
    stages = {Stage.MERGED} if merged_only else {Stage.MERGED, Stage.STALE, Stage.ORPHAN}
    consider = partial(_consider, change, bases, records, stages, stop)
    candidates = list(filter(None, await map_concurrently(consider, linked)))
    roots = await read_in_thread(managed_roots, change.git, bases.config, main)

    result = Cleanup(dry_run, [], [], 0, 0, change.warnings)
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
                    removed: list[Removed] = []
                    await remove(change, candidate.worktree, candidate.terms, removed)
                    (found.removal,) = removed
            except (Failure, OSError) as error:
                obstacle = error
        if obstacle:
            why = kept(found.id, found.path, obstacle)
            spared = Spared(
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


async def _pretend_to_remove(change: Change, candidate: _Candidate, leaving: list[str]) -> None:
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
    change: Change,
    bases: Bases,
    records: dict[str, Record],
    stages: set[Stage],
    stop: bool,
    worktree: Worktree,
) -> _Candidate | None:
    record, now = records.get(worktree.token or ""), time.time()
    try:
        standing = await standing_of(change.repo, bases, worktree, record)
    except (Failure, OSError) as error:
        change.warn(f"kept {worktree.id}: its status cannot be read: {error}")
        return None
    if (stage := standing.stage(now)) not in stages:
        return None
    reason = _reason(worktree, standing, now)
    is_ours = record is not None and not record.adopted
    obsolete = Obsolete(worktree.id, worktree.path, worktree.branch, stage, reason, is_ours)
    terms = Terms(delete_branch=stage is Stage.MERGED, stop=stop, sweeping=True)
    try:
        obstacle = await _obstacle(change, worktree, standing, terms, now)
    except (Failure, OSError) as error:
        return _Candidate(worktree, obsolete, terms, error)
    return _Candidate(worktree, obsolete, terms, obstacle)


def _reason(worktree: Worktree, standing: Standing, now: float) -> str:
    if standing.merged_into:
        return f"{'Branch' if worktree.branch else 'Commits'} merged into {standing.merged_into}"
    if standing.orphaned:
        return f"Branch {worktree.branch} no longer exists"
    return f"No commits for {plural((standing.age_s(now) or 0) // DAY_S, 'day')}"


async def _obstacle(
    change: Change, worktree: Worktree, standing: Standing, terms: Terms, now: float
) -> Failure | None:
    by_name = f"to remove it anyway: worktreectl remove {shell_word(worktree.path)}"
    target = await identify(change, worktree.git_dir)
    if target.checkout is None:
        cause = "it is missing, perhaps moved or on a disk that is not mounted"
        return Failure(Code.NOT_FOUND, f"kept {worktree.id}: {cause}", by_name)
    if standing.stage(now) is Stage.STALE and now - (standing.head_moved_at or now) < DAY_S:
        cause = "its HEAD moved less than a day ago"
        return Failure(Code.IN_USE, f"kept {worktree.id}: {cause}", by_name)
    return refusal(await gather(change, target, terms), terms)
