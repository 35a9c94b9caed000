"""Keeps text for a running session, until a hook can pass it on to that session's model.

A notice is stored with the worker that it is for, which is the session's main thread or one of its
subagents. Every hook reads that record anyway, so looking for notices costs a hook nothing. A
session that starts later has a new record, and a notice ends with its session.

These are not the notices of `rescue/notices.py`, which tell the person of gaps in protection.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from worktreed.agents.live_sessions import LiveSession
from worktreed.agents.session_lock import sessions_lock
from worktreed.agents.sessions import change_stored_host
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import printable

# A session may sit idle through a hundred landings, and its model must not be flooded afterwards.
_MAX_NOTICES = 6
_MAX_CHARACTERS = 1500
_DROPPED = "worktreed: earlier notices were dropped, so files not named here may have changed too."


@dataclass(frozen=True, slots=True)
class Recipient:
    """One worker of a running session."""

    session: LiveSession
    # This is the subagent's id, or `MAIN_THREAD`.
    worker: str


async def leave_notice(recipients: Sequence[Recipient], text: str) -> None:
    """Store the text for each recipient that is still running. Raises Failure or OSError."""
    notice = printable(f"worktreed: {text}")[:_MAX_CHARACTERS]
    async with sessions_lock():
        for recipient in recipients:
            await finish_in_thread(_store, recipient, notice)


def _store(recipient: Recipient, notice: str) -> None:
    with change_stored_host(recipient.session.host_pid) as host:
        session = host and host.session(recipient.session.stored.id)
        if session and (worker := session.workers.get(recipient.worker)):
            worker.notices.append(notice)
            if len(worker.notices) > _MAX_NOTICES:
                worker.notices = [_DROPPED, *worker.notices[1 - _MAX_NOTICES :]]
