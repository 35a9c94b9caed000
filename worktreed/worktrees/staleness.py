"""A worktree's status and age.

The graph alone cannot tell a new worktree from a merged one: in both, the base has every
commit. So MERGED needs evidence of a commit that is the worktree's own, from its reflogs or
from our record of its creation. Without evidence it counts as new.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, takewhile

from worktreed.base.tasks import read_in_thread
from worktreed.git.history import (
    Commit,
    ReflogEntry,
    is_a_commit_made,
    is_on_mainline,
    read_commit,
    read_reflog,
)
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree, added_at_ns
from worktreed.store.state import WorktreeRecord
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target

DAY_S = 86400
FLAGGED_FROM_S = 3 * DAY_S
STALE_AFTER_S = 7 * DAY_S

# Our own create adds a mark after the name.
_BRANCH_BEGAN = re.compile(r"branch: (Created from|Reset to) (\S*)")


class WorktreeStage(StrEnum):
    MERGED = "MERGED"
    ORPHAN = "ORPHAN"
    STALE = "STALE"
    ACTIVE = "ACTIVE"


@dataclass(frozen=True, slots=True)
class Staleness:
    last_commit: Commit | None = None
    # What its age counts from.
    active_at: int | None = None
    head_moved_at: int | None = None
    merged_into: str | None = None
    orphaned: bool = False
    # The main checkout, or a worktree on a base branch: never obsolete.
    permanent: bool = False

    def age_s(self, now: float) -> int | None:
        return None if self.active_at is None else max(0, int(now - self.active_at))

    def is_flagged(self, now: float) -> bool:
        return not self.permanent and (self.age_s(now) or 0) >= FLAGGED_FROM_S

    def stage(self, now: float) -> WorktreeStage:
        if self.permanent:
            return WorktreeStage.ACTIVE
        if self.merged_into:
            return WorktreeStage.MERGED
        if self.orphaned:
            return WorktreeStage.ORPHAN
        return (
            WorktreeStage.STALE if (self.age_s(now) or 0) > STALE_AFTER_S else WorktreeStage.ACTIVE
        )


async def staleness_of(
    repo: Repo, bases: Bases, worktree: Worktree, record: WorktreeRecord | None
) -> Staleness:
    shared, admin = repo.here.shared, repo.here.admin(worktree.git_dir)
    branch, tip = worktree.branch, worktree.head
    permanent = worktree.is_main or (branch is not None and bases.is_long_lived(branch))
    last = await repo.remember(topics.HISTORY, read_commit, shared, tip) if tip else None
    if worktree.is_main:
        return Staleness(last, last.time if last else None, permanent=True)

    added_at = await repo.remember(topics.of_admin(admin, "commondir"), _added_at, admin)
    if tip is None or last is None:
        orphaned = branch is not None and not bases.on_remotes(branch)
        return Staleness(None, added_at, orphaned=orphaned, permanent=permanent)

    logs = topics.of_admin(admin, "HEAD", "logs/HEAD", "reftable")
    if branch:
        logs += topics.of_refs(LOCAL + branch, f"logs/{LOCAL}{branch}")
    head_log, branch_log = await repo.remember(logs, _read_logs, admin, branch)
    moved_at = head_log[0].time if head_log else added_at
    if permanent:
        return Staleness(last, last.time, moved_at, permanent=True)

    if record and (record.adopted or record.branch != branch):
        record = None
    targets = bases.merge_targets_of(branch, record.base if record else None)
    own = _last_made(head_log, branch_log, record)
    if own is None and record:
        own = record.start_commit if record.brought_work else None
    elif own is None and branch and _came_from_remote(branch, branch_log, bases):
        own = None if await _was_once_a_base(repo, tip, targets) else tip
    if own is None:
        return Staleness(last, min([added_at, *(move.time for move in head_log[-1:])]), moved_at)

    made = await repo.remember(topics.HISTORY, read_commit, shared, own)
    # Both, since a reset can leave the tip in the base and the worktree's last commit out of it.
    merged_into = await merged_target(repo, bases, targets, tip, own)
    return Staleness(last, max(last.time, made.time), moved_at, merged_into)


async def _added_at(_git: Git, admin: Location) -> int:
    return await read_in_thread(added_at_ns, admin.git_dir) // 10**9


async def _read_logs(
    git: Git, admin: Location, branch: str | None
) -> tuple[tuple[ReflogEntry, ...], tuple[ReflogEntry, ...]]:
    head_log = await read_reflog(git, admin, "HEAD")
    return head_log, await read_reflog(git, admin, LOCAL + branch) if branch else ()


def _last_made(
    head_log: tuple[ReflogEntry, ...],
    branch_log: tuple[ReflogEntry, ...],
    record: WorktreeRecord | None,
) -> str | None:
    """The newest commit made here since the last checkout, or on the branch since it began."""
    already_merged = record.start_commit if record and not record.brought_work else None
    here = takewhile(lambda move: not _is_a_new_start(move), head_log)
    on_branch = takewhile(
        lambda move: not _BRANCH_BEGAN.match(move.reason) and move.commit != already_merged,
        branch_log,
    )
    return next((move.commit for move in chain(here, on_branch) if is_a_commit_made(move)), None)


def _is_a_new_start(move: ReflogEntry) -> bool:
    """Any checkout, except one that only gives a branch to the detached commit it is on."""
    names_the_work = move.reason.startswith(f"checkout: moving from {move.commit} to ")
    return move.reason.startswith("checkout:") and not names_the_work


def _came_from_remote(branch: str, branch_log: tuple[ReflogEntry, ...], bases: Bases) -> bool:
    """Whether the branch began as a copy of its namesake elsewhere, whose commits are its own."""
    for move in branch_log:
        if began := _BRANCH_BEGAN.match(move.reason):
            remote, name = bases.split_remote(short_name(began[2]))
            return remote is not None and name == branch
    return bool(branch_log) and branch_log[-1].reason.startswith("fetch")


async def _was_once_a_base(repo: Repo, commit: str, targets: Mapping[str, str]) -> bool:
    for base in set(targets.values()):
        if await repo.remember(topics.HISTORY, is_on_mainline, repo.here.shared, commit, base):
            return True
    return False
