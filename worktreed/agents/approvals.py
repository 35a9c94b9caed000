"""Tells that a command has been permitted, from the process that the agent then starts for it.

Codex and Gemini CLI report a permission neither in an event nor in a transcript until the command
has ended, which may take hours. This works only on Linux. Everything here does blocking I/O.
"""

import os
import time

from worktreed.agents.turns import Request
from worktreed.base.caches import cached_while_busy
from worktreed.system.child_processes import children_of

# Other hooks for the same request start at once, and a person takes longer than this to answer.
MIN_ANSWER_S = 0.3
# An agent also runs short commands of its own, such as git.
_MIN_AGE_S = 1


@cached_while_busy
def _remembered(_pid: int, _asked: float) -> list[float]:
    """Return a list that holds the answer, once there is one, after the command has ended too."""
    return []


def approval_time(request: Request) -> float | None:
    """Return when the agent started the requested command, or None if it does not seem to have."""
    if not (request.directory and request.asked_by):
        return None
    if not (found := _remembered(request.asked_by, request.time)):
        earliest, latest = request.time + MIN_ANSWER_S, time.time() - _MIN_AGE_S
        found += [
            child.started
            for child in children_of(request.asked_by)
            if earliest < child.started < latest
            and os.path.realpath(request.directory) == child.directory
        ]
    return min(found, default=None)
