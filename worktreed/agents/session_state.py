"""Defines the states of an agent's session, which tell a person whether it needs them."""

from enum import StrEnum


class SessionState(StrEnum):
    """What an agent's session is doing.

    `working` means that it has a prompt and has not finished the turn. `waiting` means that it
    needs the person, for a permission or a question. `done` means that it has finished a turn, and
    none of its subagents is still running. `idle` means that it has had no prompt yet, or that its
    turn was interrupted. `failed` means that its turn ended in an error. `unknown` means that it
    sends no events, or that its last one can no longer be trusted.
    """

    WORKING = "working"
    WAITING = "waiting"
    DONE = "done"
    IDLE = "idle"
    FAILED = "failed"
    UNKNOWN = "unknown"


# In these states a turn is going on.
BUSY_STATES = (SessionState.WORKING, SessionState.WAITING)
# In these states no turn is going on.
ENDED_STATES = (SessionState.DONE, SessionState.FAILED, SessionState.IDLE)
