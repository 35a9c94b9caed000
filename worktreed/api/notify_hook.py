"""The part of `worktreed.notify` that runs in a hook: it finds out whether a notification is due.

This happens before the hook answers, because a headless agent ends its session straight afterwards.
The command itself is left to a `Notifier`, so that the agent never waits for it.
"""

import time

import anyio

from worktreed.agents.live_sessions import LiveSession, running_sessions
from worktreed.agents.presence import agent_name_of
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.agents.session_state import SessionState
from worktreed.agents.sessions import MAIN_THREAD, read_host, stored_host, stored_pids
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.turn_events import Step
from worktreed.status.notified_states import FollowedSession, followed_sessions, look_at_sessions
from worktreed.status.notify_command import INSIDE_NOTIFY_VARIABLE
from worktreed.status.notify_failures import note_failure
from worktreed.worktrees import settings


async def notify_after_event(context: RequestContext, event: Event, deadline: float) -> None:
    """Call this once the event is recorded. A failure is kept for `doctor`, and not raised."""
    caller = context.caller
    if not (event.turn or event.kind is EventKind.END):
        return
    if caller.env_is_own and caller.env.get(INSIDE_NOTIFY_VARIABLE):
        return

    def is_of_event(followed: FollowedSession) -> bool:
        return followed.id == (new.id if new else event.session)

    new: FollowedSession | None = None
    try:
        known = list(filter(is_of_event, followed_sessions()))
        if event.turn and event.turn.step in (Step.TOOL_STARTS, Step.TOOL_ENDS):
            # These are nearly all events, and they matter only if they end a wait.
            if not any(each.state is SessionState.WAITING for each in known):
                return
        elif event.turn and (session := _session_of(event)):
            with anyio.CancelScope(deadline=deadline) as scope:
                new = await _to_follow(context, session, event)
            if scope.cancelled_caught:
                raise operational_failure("a hook ran out of time", "raise WORKTREED_HOOK_TIMEOUT")
        if new or known:
            # This import is late because it is slow, and nearly all events have returned by now.
            from worktreed.api.notifier import hand_over_to_new_process

            due = await finish_in_thread(look_at_sessions, is_of_event, new)
            hand_over = context.hand_over_notifications or hand_over_to_new_process
            hand_over(list(filter(is_of_event, followed_sessions())), due, caller.env)
    except Exception as error:
        await finish_in_thread(note_failure, new.common_dir if new else "", error)


def _session_of(event: Event) -> LiveSession | None:
    """Return the event's session. If it was resumed in a second process, return the latest."""
    found = [
        each
        for pid in stored_pids()
        if (host := stored_host(pid)) and (named := host.session(event.session, event.transcript))
        for each in running_sessions(pid, read_host(pid), time.time())
        if each.stored.id == named.id
    ]
    return max(found, key=lambda each: each.stored.seen, default=None)


async def _to_follow(
    context: RequestContext, session: LiveSession, event: Event
) -> FollowedSession | None:
    """Return a new record for the session, or None if its repository wants no notifications."""
    stored = session.stored
    visits = filter(None, map(stored.visit_to, stored.workers[MAIN_THREAD].checkouts))
    if not (directory := next((each.root for each in visits), None) or event.cwd):
        return None
    try:
        repo = await context.open(directory)
    except Failure as failure:
        if failure.code is not Code.NOT_A_REPO:
            raise
        return None
    if not (repo.here.root and settings.NOTIFY.read(config := await repo.config())):
        return None
    name = await read_in_thread(agent_name_of, ProcessScan(agent_kinds(config)), session)
    return FollowedSession(
        session.host_pid, stored.id, stored.agent, name, repo.here.root, repo.here.common_dir
    )
