"""Tells an agent's model when an edit that it has made will conflict with someone else's work.

A *party* is another worktree, or the branch that the work will land on. Each worker (a session's
main thread or a subagent) is told once for each file and party, for as long as that conflict lasts.
What it has been told is stored with its session, and is updated under the lock of the sessions. So
neither a restart of the daemon nor two hooks at once repeat a notice.
"""

from collections.abc import Mapping
from functools import partial

from worktreed.agents.sessions import (
    Host,
    ToldConflicts,
    UncheckedEdits,
    read_host,
    stored_pids,
)
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.session_calls import unended_call
from worktreed.hooks.session_place import SessionPlace
from worktreed.hooks.session_store import update_host
from worktreed.hooks.unchecked_edits import add_unchecked, edits_of_call
from worktreed.rescue.notices import post_notice


class ConflictNotices:
    """Checks the edits that one event ends or inherits, and adds any notice to `notices`."""

    def __init__(self, event: Event, notices: list[str]) -> None:
        self._event, self._notices = event, notices
        # The handler sets this once it has found the process that hosts the session.
        self.place: SessionPlace | None = None
        self._is_settled = False

    async def check(self, deadline: float) -> None:
        """Tell of the conflicts that are found by the deadline. Call this after `finish_call`."""
        place, event = self.place, self._event
        if not (place and event.can_carry_notice and (session := place.session)):
            return
        if not (worker := session.workers.get(event.subagent)):
            return
        due = dict(worker.unchecked)
        if place.ending_call:
            add_unchecked(due, edits_of_call(session, place.ending_call))
        if not due:
            self._is_settled = True
            return
        # This import is late because it loads the trial merges, and most events follow no edit.
        from worktreed.hooks.conflict_check import changes_nothing, check_until, store_rest, tell

        checks = {}
        for git_dir, edits in due.items():
            told = worker.told.get(git_dir, ToldConflicts())
            checks[git_dir] = await check_until(deadline, place, session, git_dir, edits, told)
        # The usual edit conflicts with nothing, and leaves nothing to store.
        if not worker.unchecked and all(
            changes_nothing(each, worker.told.get(git_dir)) for git_dir, each in checks.items()
        ):
            self._is_settled = True
            return
        gaps: list[tuple[str, str]] = []

        def record(host: Host) -> None:
            if latest := place.mark_seen(host):
                for git_dir, each in checks.items():
                    store_rest(latest, git_dir, each, worker.unchecked.get(git_dir))
                    gaps.extend(tell(event, self._notices, latest, git_dir, each))
            self._is_settled = True

        await update_host(place.pid, record)
        for root, gap in gaps:
            await read_in_thread(post_notice, root, gap)

    async def leave_rest_for_next_event(self) -> None:
        """Store the edits of the call that the event ends, unless `check` has dealt with them.

        This also works if the hook ran out of time before it could record the call's end.
        """
        event, place = self._event, self.place
        if self._is_settled or event.kind is not EventKind.TOOL_ENDED:
            return
        for pid in [place.pid] if place else stored_pids():
            if session := read_host(pid).session(event.session, event.transcript):
                call = (place and place.ending_call) or unended_call(session, event)
                if call and (edits := edits_of_call(session, call)):
                    await update_host(pid, partial(_store_edits, event, edits))


def _store_edits(event: Event, edits: Mapping[str, UncheckedEdits], host: Host) -> None:
    session = host.session(event.session, event.transcript)
    if session and (worker := session.workers.get(event.subagent)):
        add_unchecked(worker.unchecked, edits)
