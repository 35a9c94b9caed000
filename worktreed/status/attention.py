"""Defines the reasons why a worktree needs a person, and the steps towards landing."""

from enum import StrEnum


class Attention(StrEnum):
    """A reason why a worktree needs a person. They are listed from the most urgent to the least.

    `waiting`, `failed` and `done` mean that a session there is in that state. `lost_work` means
    that uncommitted work has disappeared, and that `rescue` can bring it back. `paused_operation`
    means that a rebase, a merge or the like is unfinished. `setup_failed` means that a step of the
    last setup failed. `check_failed` means that the check refused to land the worktree's present
    commit. `base_conflict` means that the work conflicts with the branch that it will land on, and
    `conflict` that it conflicts with another worktree's. `shared_checkout` means that several
    agents are there. `merged` means that `status` is MERGED. `stale` means that there has been no
    activity for 3 days.
    """

    WAITING = "waiting"
    FAILED = "failed"
    LOST_WORK = "lost_work"
    PAUSED_OPERATION = "paused_operation"
    SETUP_FAILED = "setup_failed"
    CHECK_FAILED = "check_failed"
    BASE_CONFLICT = "base_conflict"
    CONFLICT = "conflict"
    SHARED_CHECKOUT = "shared_checkout"
    DONE = "done"
    MERGED = "merged"
    STALE = "stale"


class Landing(StrEnum):
    """How far a worktree is on its way to landing.

    `ready` means that it is clean, is ahead of its target and does not conflict with it, and that
    no session there is `working` or `waiting`. `queued` means that a `land` has put it in the
    repository's queue, and `checking` that the check of its result is running.
    """

    READY = "ready"
    QUEUED = "queued"
    CHECKING = "checking"
