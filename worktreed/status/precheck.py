"""Implements `precheck`, which says whether a worktree is safe to start work in.

It checks two things: whether the worktree has uncommitted changes, and whether its branch is ahead
of its upstream or behind it. It does not look for other agents: `verdict/decision.py` does that.
"""

from enum import StrEnum
from typing import Annotated

from worktreed.base.wire import Model, about
from worktreed.git.status import Status


class PrecheckState(StrEnum):
    """Whether a worktree has uncommitted changes, and whether it differs from its upstream.

    DIRTY means that it has uncommitted changes. DIVERGENT means that its branch is ahead of its
    upstream or behind it. AMBIGUOUS means both, and CLEAN means neither.
    """

    CLEAN = "CLEAN"
    DIRTY = "DIRTY"
    # Being only ahead, or only behind, is enough. git uses "diverged" only for both at once.
    DIVERGENT = "DIVERGENT"
    # The worktree is both DIRTY and DIVERGENT. Nothing about it is uncertain, despite the name.
    AMBIGUOUS = "AMBIGUOUS"


class Precheck(Model):
    """A worktree's state, with the counts from which it was decided."""

    state: Annotated[PrecheckState, about("The state that follows from the three counts.")]
    dirty_count: Annotated[
        int,
        about(
            "The number of lines that `git status --porcelain` prints, apart from those for the "
            "placeholder files of Claude Code's sandbox."
        ),
    ]
    ahead: Annotated[
        int,
        about(
            "The number of commits that the upstream lacks. It is 0 if there is no upstream, or "
            "if the upstream is gone."
        ),
    ]
    behind: Annotated[
        int,
        about(
            "The number of the upstream's commits that the branch lacks. It is 0 if there is no "
            "upstream, or if the upstream is gone."
        ),
    ]


def classify(status: Status) -> Precheck:
    if status.ahead or status.behind:
        state = PrecheckState.AMBIGUOUS if status.dirty_count else PrecheckState.DIVERGENT
    else:
        state = PrecheckState.DIRTY if status.dirty_count else PrecheckState.CLEAN
    return Precheck(state, status.dirty_count, status.ahead, status.behind)
