"""Is this tree safe to start work in?"""

from enum import StrEnum

from worktreed.base.wire import Model
from worktreed.git.status import Status


class PrecheckState(StrEnum):
    CLEAN = "CLEAN"
    DIRTY = "DIRTY"
    DIVERGENT = "DIVERGENT"
    AMBIGUOUS = "AMBIGUOUS"


class Precheck(Model):
    state: PrecheckState
    dirty_count: int
    ahead: int
    behind: int


def classify(status: Status) -> Precheck:
    if status.ahead or status.behind:
        state = PrecheckState.AMBIGUOUS if status.dirty_count else PrecheckState.DIVERGENT
    else:
        state = PrecheckState.DIRTY if status.dirty_count else PrecheckState.CLEAN
    return Precheck(state, status.dirty_count, status.ahead, status.behind)
