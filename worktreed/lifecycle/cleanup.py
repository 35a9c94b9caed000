"""This module implements `cleanup`, which moves obsolete worktrees to the trash.

A worktree is obsolete if it is merged, stale or orphaned, as defined in worktrees/staleness.py.
Each obsolete worktree must also pass the same safety checks as a removal by name.
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import plural, shell_word
from worktreed.base.wire import Model, about
from worktreed.forge.branch_requests import (
    NO_REQUESTS,
    BranchRequests,
    wants_requests,
)
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import UndoName
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.merged_requests import learn_merged_requests
from worktreed.lifecycle.removal_checks import (
    RemoveOptions,
    find_refusal,
    gather_facts,
    load_target,
    would_lose_branch_work,
)
from worktreed.lifecycle.remove import KeptWorktree, RemovedWorktree, describe_kept, remove
from worktreed.lifecycle.trash_size import measure
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import managed_roots
from worktreed.worktrees.staleness import DAY_S, Staleness, WorktreeStage, staleness_of


class CleanupCandidate(Model):
    """A worktree that `cleanup` removed or, in a dry run, would have removed."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    branch: Annotated[str | None, about("The worktree's branch, or null if its HEAD is detached.")]
    status: Annotated[
        WorktreeStage, about("The status that made the worktree obsolete: MERGED, STALE or ORPHAN.")
    ]
    reason: Annotated[str, about("An explanation of the status, for a person to read.")]
    made_by_worktreed: Annotated[bool, about("True if worktreed created the worktree.")]
    removal: Annotated[
        RemovedWorktree | None, about("The details of the removal, or null in a dry run.")
    ] = None


class SparedWorktree(KeptWorktree):
    """An obsolete worktree that `cleanup` kept."""

    status: Annotated[
        WorktreeStage,
        about("The status that makes the worktree obsolete: MERGED, STALE or ORPHAN."),
    ]
    reason: Annotated[str, about("An explanation of the status, for a person to read.")]
    made_by_worktreed: Annotated[bool, about("True if worktreed created the worktree.")]


class CleanupResult(Model):
    """What `cleanup` removed and what it kept."""

    dry_run: Annotated[bool, about("True if this was a dry run, which removes nothing.")]
    removed: Annotated[
        list[CleanupCandidate],
        about("The worktrees that were moved to the trash or, in a dry run, would have been."),
    ]
    kept: Annotated[
        list[SparedWorktree], about("The obsolete worktrees whose removal was refused or failed.")
    ]
    elsewhere: Annotated[
        int,
        about("How many more worktrees `all` would remove, outside the usual worktree folders."),
    ]
    trash_bytes: Annotated[int, about("The disk space that the whole trash now takes, in bytes.")]
    warnings: Annotated[
        list[str], about("Problems that did not stop the cleanup, for a person to read.")
    ]
    undo: UndoName = None


@dataclass(frozen=True, slots=True)
class _Candidate:
    """An obsolete worktree, with the error that prevents its removal, if there is one."""

    worktree: Worktree
    summary: CleanupCandidate
    options: RemoveOptions
    blocker: Failure | OSError | None


async def cleanup(
    change: ChangeContext,
    *,
    dry_run: bool,
    merged_only: bool,
    anywhere: bool,
    offline: bool,
    stop: bool,
    pr: bool | None,
) -> CleanupResult:
    """Remove the obsolete worktrees or, in a dry run, report which ones would be removed.

    A dry run and a real run choose worktrees in the same way. The real run then checks each
    worktree again as it removes it.
    """
    bases, records = await bases_of(change.repo), await records_of(change.repo)
    main, *linked = await change.repo.worktrees()
    if linked and bases.remotes and not offline:
        linked_records = (records.get(worktree.token or "") for worktree in linked)
        await fetch(
            change, bases, [*bases.names(), *(r.base for r in linked_records if r and r.base)]
        )
        bases = await bases_of(change.repo)
    requests = NO_REQUESTS
    if linked and await wants_requests(change.repo, pr):
        if offline:
            change.warn("with --no-fetch, a merge that only a pull request shows does not count")
        else:
            requests = await learn_merged_requests(change)
    stages = (
        {WorktreeStage.MERGED}
        if merged_only
        else {WorktreeStage.MERGED, WorktreeStage.STALE, WorktreeStage.ORPHAN}
    )
    evaluate = partial(_evaluate, change, bases, records, requests, stages, stop)
    candidates = list(filter(None, await map_concurrently(evaluate, linked)))
    roots = await read_in_thread(managed_roots, change.git, bases.config, main)

    result = CleanupResult(dry_run, [], [], 0, 0, change.warnings)
    # Removals that delete a branch go last. That branch may be the only ref that holds another
    # worktree's commits, which would count as unsaved work once the branch was gone.
    candidates.sort(key=lambda each: bool(each.options.delete_branch and each.worktree.branch))
    leaving: list[str] = []
    for candidate in candidates:
        reported, blocker = candidate.summary, candidate.blocker
        if not (anywhere or any(is_within(reported.path, root) for root in roots)):
            if blocker is None:
                result.elsewhere += 1
            continue
        if not blocker:
            try:
                if dry_run:
                    await _simulate_removal(change, candidate, leaving)
                else:
                    removed: list[RemovedWorktree] = []
                    await remove(change, candidate.worktree, candidate.options, removed)
                    (reported.removal,) = removed
            except (Failure, OSError) as error:
                blocker = error
        if blocker:
            why = describe_kept(reported.id, reported.path, blocker)
            spared = SparedWorktree(
                why.id, why.path, why.code, why.message, why.hint,
                reported.status, reported.reason, reported.made_by_worktreed,
            )  # fmt: skip
            result.kept.append(spared)
        else:
            result.removed.append(reported)
    result.undo = change.name
    result.removed.sort(key=lambda each: each.path)
    result.trash_bytes = await finish_in_thread(
        lambda: sum(measure(change.trash.entries()).values())
    )
    return result


async def _simulate_removal(
    change: ChangeContext, candidate: _Candidate, leaving: list[str]
) -> None:
    """Raise the refusal that a real run would meet after deleting the branches in `leaving`.

    Two branches may each be merged only into the other, and then only the first can be deleted.
    """
    if not (candidate.options.delete_branch and (branch := candidate.worktree.branch)):
        return
    options = replace(candidate.options, leaving=tuple(leaving))
    target = await load_target(change, candidate.worktree.git_dir)
    if await would_lose_branch_work(change, target, options) and (
        refused := find_refusal(await gather_facts(change, target, options), options)
    ):
        raise refused
    leaving.append(branch)


async def _evaluate(
    change: ChangeContext,
    bases: Bases,
    records: dict[str, WorktreeRecord],
    requests: BranchRequests,
    stages: set[WorktreeStage],
    stop: bool,
    worktree: Worktree,
) -> _Candidate | None:
    """Return the worktree as a candidate if its status is one of `stages`, or else None."""
    record, now = records.get(worktree.token or ""), time.time()
    try:
        staleness = await staleness_of(
            change.repo, bases, worktree, record, requests.merged_ref_of(worktree)
        )
    except (Failure, OSError) as error:
        change.warn(f"kept {worktree.id}: its status cannot be read: {error}")
        return None
    if (stage := staleness.stage(now)) not in stages:
        return None
    reason = _reason(worktree, staleness, now)
    is_ours = record is not None and not record.adopted
    summary = CleanupCandidate(worktree.id, worktree.path, worktree.branch, stage, reason, is_ours)
    options = RemoveOptions(delete_branch=stage is WorktreeStage.MERGED, stop=stop, by_cleanup=True)
    try:
        blocker = await _find_blocker(change, worktree, staleness, options, now)
    except (Failure, OSError) as error:
        return _Candidate(worktree, summary, options, error)
    return _Candidate(worktree, summary, options, blocker)


def _reason(worktree: Worktree, staleness: Staleness, now: float) -> str:
    if staleness.merged_by_request:
        return f"Pull request merged into {staleness.merged_into}"
    if staleness.merged_into:
        return f"{'Branch' if worktree.branch else 'Commits'} merged into {staleness.merged_into}"
    if staleness.orphaned:
        return f"Branch {worktree.branch} no longer exists"
    return f"No commits for {plural((staleness.age_s(now) or 0) // DAY_S, 'day')}"


async def _find_blocker(
    change: ChangeContext,
    worktree: Worktree,
    staleness: Staleness,
    options: RemoveOptions,
    now: float,
) -> Failure | None:
    """Return the reason to keep an obsolete worktree, or None if it may be removed."""
    hint = f"to remove it anyway: worktreectl remove {shell_word(worktree.path)}"
    target = await load_target(change, worktree.git_dir)
    if target.checkout is None:
        cause = "it is missing, perhaps moved or on a disk that is not mounted"
        return Failure(Code.NOT_FOUND, f"kept {worktree.id}: {cause}", hint)
    if (
        staleness.stage(now) is WorktreeStage.STALE
        and now - (staleness.head_moved_at or now) < DAY_S
    ):
        cause = "its HEAD moved less than a day ago"
        return Failure(Code.IN_USE, f"kept {worktree.id}: {cause}", hint)
    return find_refusal(await gather_facts(change, target, options), options)
