"""This module works out a worktree's age, and whether it is merged, orphaned, stale or active.

The commit graph alone cannot tell a new worktree from a merged one, because in both cases the base
branch has every commit. So a worktree counts as MERGED only if there is evidence that it had a
commit of its own. The evidence comes from its reflogs, or from our record of its creation. Without
such evidence, the worktree counts as new.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile

from worktreed.base.tasks import read_in_thread
from worktreed.git.branch_start import BRANCH_START, OUR_REBASE
from worktreed.git.history import (
    Commit,
    ReflogEntry,
    is_new_commit,
    is_on_mainline,
    read_commit,
    read_reflog,
)
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree, added_at_ns
from worktreed.store.state import WorktreeRecord
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target

DAY_S = 86400
FLAGGED_FROM_S = 3 * DAY_S
STALE_AFTER_S = 7 * DAY_S


class WorktreeStage(StrEnum):
    """Whether a worktree is still needed.

    MERGED means that its own commits are in a base branch. ORPHAN means that its branch no longer
    exists, locally or on a remote. STALE means that it has had no commit for more than 7 days. Any
    other worktree is ACTIVE, as are the main checkout and worktrees on a base branch.
    """

    MERGED = "MERGED"
    ORPHAN = "ORPHAN"
    STALE = "STALE"
    ACTIVE = "ACTIVE"


@dataclass(frozen=True, slots=True)
class Staleness:
    """The facts that decide a worktree's age and stage. Times are Unix timestamps."""

    last_commit: Commit | None = None
    # The worktree's age is counted from this time.
    active_at: int | None = None
    head_moved_at: int | None = None
    merged_into: str | None = None
    orphaned: bool = False
    # This is true for the main checkout and for a worktree on a base branch, which never become
    # obsolete.
    permanent: bool = False
    # This is when a linked worktree was added.
    created_at: int | None = None
    # This is true if `merged_into` rests on a merged pull request, and git alone cannot see it.
    merged_by_request: bool = False

    def age_s(self, now: float) -> int | None:
        return None if self.active_at is None else max(0, int(now - self.active_at))

    def is_flagged(self, now: float) -> bool:
        """Return whether `list` marks the worktree as stale, which happens before it is STALE."""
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
    repo: Repo,
    bases: Bases,
    worktree: Worktree,
    record: WorktreeRecord | None,
    request_merged_into: str | None = None,
) -> Staleness:
    """`request_merged_into` is the ref that has the merge of a pull request at exactly HEAD."""
    repo_location, admin = repo.here.repo_location, repo.here.admin(worktree.git_dir)
    branch, tip = worktree.branch, worktree.head
    permanent = worktree.is_main or (branch is not None and bases.is_long_lived(branch))
    tip_commit = (
        await repo.cached_by_topics(cache_topics.HISTORY, read_commit, repo_location, tip)
        if tip
        else None
    )
    if worktree.is_main:
        return Staleness(tip_commit, tip_commit.time if tip_commit else None, permanent=True)

    added_at = await repo.cached_by_topics(
        cache_topics.of_admin(admin, "commondir"), _added_at, admin
    )
    if tip is None or tip_commit is None:
        orphaned = branch is not None and not bases.on_remotes(branch)
        return Staleness(
            None, added_at, orphaned=orphaned, permanent=permanent, created_at=added_at
        )

    log_topics = cache_topics.of_admin(admin, "HEAD", "logs/HEAD", "reftable")
    if branch:
        log_topics += cache_topics.of_refs(LOCAL + branch, f"logs/{LOCAL}{branch}")
    head_reflog, branch_reflog = await repo.cached_by_topics(
        log_topics, _read_reflogs, admin, branch
    )
    moved_at = head_reflog[0].time if head_reflog else added_at
    # Copying a repository renews its files' times, but not those in the reflog.
    created_at = min([added_at, *(entry.time for entry in head_reflog[-1:])])
    if permanent:
        return Staleness(
            tip_commit, tip_commit.time, moved_at, permanent=True, created_at=created_at
        )

    if record and (record.adopted or record.branch != branch):
        record = None
    targets = bases.merge_targets_of(branch, record.base if record else None)
    own_commit_id = _last_own_commit(head_reflog, branch_reflog, record)
    if own_commit_id is None and record:
        own_commit_id = record.start_commit if record.brought_work else None
    elif own_commit_id is None and branch and _came_from_remote(branch, branch_reflog, bases):
        own_commit_id = None if await _was_once_a_base(repo, tip, targets) else tip
    if own_commit_id is None:
        return Staleness(tip_commit, created_at, moved_at, created_at=created_at)

    own_commit = await repo.cached_by_topics(
        cache_topics.HISTORY, read_commit, repo_location, own_commit_id
    )
    # Both commits must be merged. After a reset, the tip can be in the base while the last commit
    # that was made in the worktree is not.
    merged_into = await merged_target(repo, bases, targets, tip, own_commit_id)
    by_request = False
    if request_merged_into and not merged_into:
        at_tip = {request_merged_into: tip}
        merged_into = await merged_target(repo, bases, at_tip, own_commit_id)
        by_request = merged_into is not None
    return Staleness(
        tip_commit,
        max(tip_commit.time, own_commit.time),
        moved_at,
        merged_into,
        created_at=created_at,
        merged_by_request=by_request,
    )


async def _added_at(_git: Git, admin: Location) -> int:
    return await read_in_thread(added_at_ns, admin.git_dir) // 10**9


async def _read_reflogs(
    git: Git, admin: Location, branch: str | None
) -> tuple[tuple[ReflogEntry, ...], tuple[ReflogEntry, ...]]:
    """Return the reflogs of the worktree's HEAD and of its branch, newest entry first."""
    head_reflog = await read_reflog(git, admin, "HEAD")
    return head_reflog, await read_reflog(git, admin, LOCAL + branch) if branch else ()


def _last_own_commit(
    head_reflog: tuple[ReflogEntry, ...],
    branch_reflog: tuple[ReflogEntry, ...],
    record: WorktreeRecord | None,
) -> str | None:
    """Return the newest commit that was made in the worktree since its last checkout.

    If there is none, return the newest commit that was made on the branch since the branch started.
    """
    already_merged = record.start_commit if record and not record.brought_work else None
    in_worktree = takewhile(lambda entry: not _starts_new_work(entry), head_reflog)
    on_branch = takewhile(
        lambda entry: not BRANCH_START.match(entry.reason) and entry.commit != already_merged,
        branch_reflog,
    )
    return _newest_made_commit(in_worktree) or _newest_made_commit(on_branch)


def _newest_made_commit(reflog: Iterable[ReflogEntry]) -> str | None:
    """Return the newest commit that was made, or the one that a sync or a landing put in its place.

    `git rebase` logs each commit that it makes, but worktreed logs only the move of the branch.
    """
    later = []
    for made in reflog:
        if is_new_commit(made):
            break
        later.append(made)
    else:
        return None
    own = previous = made.commit
    versions = {own}
    for entry in reversed(later):
        if entry.commit in versions or (previous == own and OUR_REBASE.match(entry.reason)):
            versions.add(own := entry.commit)
        previous = entry.commit
    return own


def _starts_new_work(entry: ReflogEntry) -> bool:
    """Return whether the entry is a checkout, other than one that names a detached commit.

    Creating a branch at the detached commit that HEAD is already on continues the same work.
    """
    only_adds_a_branch = entry.reason.startswith(f"checkout: moving from {entry.commit} to ")
    return entry.reason.startswith("checkout:") and not only_adds_a_branch


def _came_from_remote(branch: str, branch_reflog: tuple[ReflogEntry, ...], bases: Bases) -> bool:
    """Return whether the branch started as a copy of a remote branch with the same name.

    The commits that such a branch started with count as its own.
    """
    for entry in branch_reflog:
        if match := BRANCH_START.match(entry.reason):
            remote, name = bases.split_remote(short_name(match[2]))
            return remote is not None and name == branch
    return bool(branch_reflog) and branch_reflog[-1].reason.startswith("fetch")


async def _was_once_a_base(repo: Repo, commit: str, targets: Mapping[str, str]) -> bool:
    """Return whether a base branch once pointed at `commit`, as opposed to having merged it."""
    for base in set(targets.values()):
        if await repo.cached_by_topics(
            cache_topics.HISTORY, is_on_mainline, repo.here.repo_location, commit, base
        ):
            return True
    return False
