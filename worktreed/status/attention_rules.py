"""Decides why a worktree needs a person, and how far it is on its way to landing."""

from worktreed.agents.session_state import BUSY_STATES, SessionState
from worktreed.status.attention import Attention, Landing
from worktreed.status.row import ListedWorktree
from worktreed.status.worktree_facts import WorktreeFacts
from worktreed.store.landing_queue import QueuedLanding
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.staleness import FLAGGED_FROM_S, WorktreeStage


def last_activity_of(facts: WorktreeFacts, agent_event: float | None, now: float) -> int | None:
    staleness = facts.staleness
    times = staleness.active_at, staleness.created_at, facts.edited_at, agent_event
    # A commit can be dated in the future, which says nothing about when it was made.
    return max((int(each) for each in times if each is not None and each <= now + 1), default=None)


def attention_of(
    row: ListedWorktree, facts: WorktreeFacts, has_lost_work: bool, now: float
) -> list[Attention]:
    states = [agent.state for agent in row.agents]
    is_idle = row.last_activity is not None and now - row.last_activity >= FLAGGED_FROM_S
    applies = (
        (Attention.WAITING, SessionState.WAITING in states),
        (Attention.FAILED, SessionState.FAILED in states),
        (Attention.LOST_WORK, has_lost_work),
        (Attention.PAUSED_OPERATION, row.operation),
        (Attention.SETUP_FAILED, facts.record and facts.record.setup_failed),
        (Attention.CHECK_FAILED, _has_failed_check(row, facts)),
        (Attention.BASE_CONFLICT, row.base and row.base.conflicts),
        (Attention.CONFLICT, row.conflicts_with),
        (Attention.SHARED_CHECKOUT, len(row.agents) > 1),
        (Attention.DONE, SessionState.DONE in states),
        (Attention.MERGED, row.status is WorktreeStage.MERGED),
        (Attention.STALE, is_idle and not facts.staleness.permanent),
    )
    return [reason for reason, holds in applies if holds]


def _has_failed_check(row: ListedWorktree, facts: WorktreeFacts) -> bool:
    failed_at = facts.record and facts.record.check_failed_at
    # The work may have reached its target by other means since.
    return bool(failed_at) and failed_at == row.head and row.status is not WorktreeStage.MERGED


def landing_in_queue(queued: QueuedLanding) -> Landing:
    return Landing.CHECKING if queued.is_checking else Landing.QUEUED


def landing_of(
    row: ListedWorktree, facts: WorktreeFacts, bases: Bases, queued: QueuedLanding | None
) -> Landing | None:
    if queued:
        return landing_in_queue(queued)
    # git can be configured to leave untracked files out of `dirty_count`.
    is_clean = row.dirty_count == 0 and facts.dirty and not facts.dirty.untracked
    if not (is_clean and row.base and row.base.ahead) or row.base.conflicts or row.operation:
        return None
    # After a squash merge, a worktree is still ahead of its target, but has nothing to land.
    if row.status is WorktreeStage.MERGED or (row.branch and bases.is_long_lived(row.branch)):
        return None
    return None if any(agent.state in BUSY_STATES for agent in row.agents) else Landing.READY
