"""Changes the stored sessions of one process, and releases the claims that they no longer need.

A claim belongs to a process, which may host several sessions. The process has a claim on every
checkout that one of its sessions is in, and on no other.
"""

import os
import time
from collections.abc import Callable

from worktreed.agents import claims
from worktreed.agents.claim_files import files_of
from worktreed.agents.last_events import remember_events
from worktreed.agents.live_sessions import running_sessions
from worktreed.agents.session_changes import announce_session_change
from worktreed.agents.session_lock import sessions_lock
from worktreed.agents.sessions import (
    Host,
    read_host_for_update,
    sessions_dir,
    write_host,
)
from worktreed.base.tasks import finish_in_thread

_MAX_CALLS = 100
# An older call than these is taken to have been refused, so its files are forgotten.
_MAX_RUNNING_CALLS = 20
_MAX_VISITS = 100


async def update_host(pid: int, change: Callable[[Host], object]) -> None:
    """Apply `change` to the latest version of the process's file, under the lock.

    An agent runs several tools at once, so its hooks may all be here at the same time.
    """
    if not os.path.isdir(folder := sessions_dir()):
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
    async with sessions_lock():
        await finish_in_thread(_rewrite, pid, change)
    announce_session_change()


def _rewrite(pid: int, change: Callable[[Host], object]) -> None:
    host = read_host_for_update(pid)
    events_before = host.last_events()
    change(host)
    now, occupied = time.time(), set[str]()
    running = {each.stored.id for each in running_sessions(pid, host, now)}
    # A session that seems to have ended may yet send an event, and would then need its records.
    host.sessions = [s for s in host.sessions if s.id in running or s.may_have_edits]
    for session in host.sessions:
        session.workers = session.running_workers(now)
        session.calls = session.calls[-_MAX_CALLS:]
        for call in session.calls[:-_MAX_RUNNING_CALLS]:
            call.pending, call.checkouts = [], []
        held = session.working_checkouts(now) | {
            git_dir for git_dir, visit in session.visits.items() if visit.edits
        }
        for git_dir in [each for each in session.visits if each not in held][:-_MAX_VISITS]:
            del session.visits[git_dir]
        for worker in session.workers.values():
            worker.told = {key: told for key, told in worker.told.items() if key in session.visits}
        if session.id in running:
            occupied |= held
    for abandoned in set(host.claimed) - occupied:
        claims.delete_claim(files_of(abandoned, pid))
    host.claimed = sorted(occupied)
    events = host.last_events()
    remember_events({each: at for each, at in events_before.items() if at > events.get(each, 0)})
    write_host(pid, host)
