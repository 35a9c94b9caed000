"""Moves an agent's claims along with its sessions, as its hooks report where each one is.

A claim belongs to a process, and that process may host several sessions and subagents. The process
has a claim on every worktree in which one of its sessions is working, and on no other.
"""

import os
import time

from worktreed.agents import claims
from worktreed.agents.caller import Caller
from worktreed.agents.claim_files import files_of
from worktreed.agents.sessions import Session, read_sessions, sessions_dir, write_sessions
from worktreed.base.locks import locked
from worktreed.base.tasks import finish_in_thread
from worktreed.hooks.formats import Event, EventKind
from worktreed.tracking.repo import Repo
from worktreed.watch.processes import is_descendant

_RENEW_AFTER_S = 60
_LOCK_TIMEOUT_S = 2

# For each session, subagent and directory that was handled recently: the pid of the agent, and the
# time at which its claim was last checked.
_recently_checked: dict[tuple[str, str, str | None], tuple[int, float]] = {}


def is_claim_up_to_date(event: Event, caller: Caller) -> bool:
    """Whether the session's claim is known to be in place. Most events then need no more work."""
    pid, at = _recently_checked.get((event.session, event.subagent, event.cwd), (0, 0.0))
    is_recent = pid and time.monotonic() - at < _RENEW_AFTER_S
    is_routine = event.kind in (EventKind.SHELL, EventKind.OTHER)
    return bool(is_routine and is_recent and is_descendant(caller.pid, pid))


async def update_claims(pid: int, event: Event, repo: Repo | None, caller: Caller) -> None:
    """Record where the event's session is, and make or release the claims of the process `pid`.

    A session that steps outside every checkout keeps its claim, since its work is still there.
    """
    kind, git_dir = event.kind, repo.here.git_dir if repo and repo.here.root else None
    _forget_outdated_checks(pid, event)
    own = next((each for each in read_sessions(pid) if each.key == event.session_key), None)
    if kind is EventKind.END:
        await _move_session(pid, event, None, also_leaving=git_dir)
    elif repo and git_dir and (own or kind is not EventKind.OTHER):
        arrives = own is None or own.git_dir != git_dir or kind is EventKind.START
        # A start event recurs, as after compaction, and must not replace the claim's baseline.
        if arrives and not await finish_in_thread(claims.holds_claim, git_dir, pid):
            await claims.claim(repo, caller, pid)
        if arrives or (own and time.time() - own.seen > _RENEW_AFTER_S):
            await _move_session(pid, event, git_dir, also_leaving=None)
        _recently_checked[event.session, event.subagent, event.cwd] = pid, time.monotonic()


def _forget_outdated_checks(agent_pid: int, event: Event) -> None:
    for key, (pid, at) in list(_recently_checked.items()):
        is_superseded = pid == agent_pid and (
            event.kind is EventKind.END or key[:2] == (event.session, event.subagent)
        )
        if is_superseded or time.monotonic() - at > _RENEW_AFTER_S:
            del _recently_checked[key]


async def _move_session(
    pid: int, event: Event, git_dir: str | None, *, also_leaving: str | None
) -> None:
    """Put the session in the worktree with this git directory or, for None, end the session."""
    folder = sessions_dir()
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    os.makedirs(folder, 0o700, exist_ok=True)
    async with locked(folder + "/", _LOCK_TIMEOUT_S):
        await finish_in_thread(_rewrite_sessions, pid, event, git_dir, also_leaving)


def _rewrite_sessions(
    pid: int, event: Event, git_dir: str | None, also_leaving: str | None
) -> None:
    key, before, now = event.session_key, read_sessions(pid), time.time()

    def stays(session: Session) -> bool:
        ends_with_conversation = git_dir is None and session.id == key.id and not key.subagent
        is_silent_subagent = session.subagent and not session.is_active(key, now)
        return not (session.key == key or ends_with_conversation or is_silent_subagent)

    after = list(filter(stays, before))
    if git_dir:
        after.append(Session(key.id, key.subagent, git_dir, now))
    claimed = {each.git_dir for each in before}
    if also_leaving and not key.subagent:
        claimed.add(also_leaving)
    for abandoned in claimed - {each.git_dir for each in after}:
        claims.delete_claim(files_of(abandoned, pid))
    write_sessions(pid, after)
