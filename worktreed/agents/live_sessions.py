"""Works out which of the stored sessions are still running, and which checkouts each one is in.

A session is one conversation with an agent, and its host is the process that runs its hooks. A
session is in the checkout where it last worked, and in any other where it has uncommitted edits.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from worktreed.agents.claude_status import pids_with_status
from worktreed.agents.current_state import CurrentState, current_state, state_of_claude_process
from worktreed.agents.last_events import keep_latest, remembered_events
from worktreed.agents.own_work import last_change
from worktreed.agents.sessions import (
    MAX_SILENCE_S,
    Edit,
    Host,
    Session,
    is_running,
    read_host,
    stored_host,
    stored_pids,
)
from worktreed.base.errors import Failure
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings


@dataclass(frozen=True, slots=True)
class LiveSession:
    """A session that is running."""

    stored: Session
    host_pid: int
    # This process is shown for the session: its window if it has one, and otherwise its host.
    pid: int

    def has_no_checkout(self) -> bool:
        """Whether the session has not worked in any checkout that still exists."""
        return not any(map(self.stored.visit_to, self.stored.working_checkouts(time.time())))


@dataclass(frozen=True, slots=True)
class LiveSessions:
    """All of the user's running sessions, and those in each worktree that was asked for."""

    all: tuple[LiveSession, ...]
    by_git_dir: Mapping[str, list[LiveSession]]
    # Each pair is a host's pid and the git directory of a claim that the hooks made in its name.
    hook_claims: frozenset[tuple[int, str]]
    # This maps a git directory to the time of the last event there, also of a session that ended.
    last_events: Mapping[str, float]
    # This is false if the repository's settings forbid keeping any text of a prompt.
    shows_tasks: bool


def running_sessions(pid: int, host: Host, now: float) -> Iterator[LiveSession]:
    """Yield the sessions of one host that have not ended.

    A daemon reports the end of a session long after its window has closed, so the windows decide.
    """
    open_windows = {
        session.id: [w.pid for w in session.windows if is_running(w.pid, w.start_id)]
        for session in host.sessions
    }
    shown_in: dict[int, Session] = {}
    last_seen = max((session.seen for session in host.sessions), default=0)
    # A session whose window is certain chooses first, and then the most recently active one.
    for session in sorted(host.sessions, key=lambda s: (len(open_windows[s.id]), -s.seen)):
        windows = open_windows[session.id]
        if not session.windows:
            is_silent = session.seen < last_seen and now - session.seen > MAX_SILENCE_S
            if session.may_have_edits or not is_silent:
                yield LiveSession(session, pid, pid)
        elif free := [window for window in windows if window not in shown_in]:
            shown_in[free[0]] = session
            yield LiveSession(session, pid, free[0])
        elif windows and session.may_have_edits and not _is_replaced(session, shown_in[windows[0]]):
            # More sessions are left than windows, and we cannot tell which has gone. One that may
            # have work to lose stays until its end is reported.
            yield LiveSession(session, pid, windows[0])


def _is_replaced(session: Session, successor: Session) -> bool:
    """Return whether the person has begun a new conversation in this session's window."""
    is_same_window = len(session.windows) == 1 and session.windows == successor.windows
    return is_same_window and session.seen < successor.began


def all_running_sessions() -> tuple[list[LiveSession], set[tuple[int, str]]]:
    """Return every running session, and the claims that hooks made. This does blocking I/O."""
    sessions, claims, now = list[LiveSession](), set[tuple[int, str]](), time.time()
    for pid in stored_pids():
        host = read_host(pid)
        sessions += running_sessions(pid, host, now)
        claims.update((pid, git_dir) for git_dir in host.claimed)
    return sessions, claims


def session_whereabouts(
    is_wanted: Callable[[int, Iterable[str]], bool] = lambda _pid, _visited: True,
) -> set[tuple[int, str, frozenset[str], CurrentState]]:
    """Return a value that changes whenever a session starts, ends, moves or changes its state.

    `is_wanted` gets a session's pid, and the git directories of the checkouts that it has visited.
    """
    sessions, now = all_running_sessions()[0], time.time()
    found = {
        (s.pid, s.stored.id, frozenset(s.stored.working_checkouts(now)), current_state(s))
        for s in sessions
        if is_wanted(s.pid, s.stored.visits)
    }
    without_hooks = set(pids_with_status()).difference(each.host_pid for each in sessions)
    return found | {
        (pid, "", frozenset(), state_of_claude_process(pid))
        for pid in without_hooks
        if is_wanted(pid, ())
    }


def _last_events() -> dict[str, float]:
    times = dict(remembered_events())
    # The file of a process that crashed is there until the next hook runs.
    for host in filter(None, map(stored_host, stored_pids())):
        keep_latest(times, host.last_events())
    return times


async def keeps_prompts(repo: Repo) -> bool:
    """Return whether the text of prompts may be kept. If the setting is unreadable, it may not."""
    with contextlib.suppress(Failure, OSError):
        return settings.PROMPTS.read(await repo.config())
    return False


async def read_live_sessions(repo: Repo, worktrees: Iterable[Worktree]) -> LiveSessions:
    """Read the running sessions, and find those that are in each of these worktrees."""
    (sessions, claims), now = all_running_sessions(), time.time()
    wanted = {worktree.git_dir: worktree for worktree in worktrees} if sessions else {}
    by_git_dir = defaultdict(list)
    for session in sessions:
        working_in = session.stored.working_checkouts(now)
        for git_dir in wanted.keys() & session.stored.visits.keys():
            if (visit := session.stored.visit_to(git_dir)) and (
                git_dir in working_in or await _has_uncommitted(repo, wanted[git_dir], visit.edits)
            ):
                by_git_dir[git_dir].append(session)
    shows_tasks = any(each.stored.turn.task for each in sessions) and await keeps_prompts(repo)
    return LiveSessions(tuple(sessions), by_git_dir, frozenset(claims), _last_events(), shows_tasks)


async def _has_uncommitted(repo: Repo, worktree: Worktree, edits: Mapping[str, Edit]) -> bool:
    if not edits:
        return False
    # If git cannot tell, the edits may well be there.
    with contextlib.suppress(Failure, OSError):
        location = await repo.checkout_of(worktree)
        return bool(location and await uncommitted_edits(repo, location, edits))
    return True


async def uncommitted_edits(
    repo: Repo, location: Location, edits: Mapping[str, Edit]
) -> dict[str, Edit]:
    """Return the edits that have been neither committed nor discarded."""
    changed = await changed_files(repo, location)
    # A commit may have taken only a part of an edit. The file is then as the edit left it.
    return {
        path: edit
        for path, edit in edits.items()
        if changed.get(path) == edit.committed_blob
        or (path in changed and last_change(f"{location.root}/{path}") <= edit.time)
    }


async def changed_files(repo: Repo, location: Location) -> dict[str, str]:
    """Map each changed or untracked path to its blob in HEAD, or to "" if HEAD lacks it."""
    status = await repo.status(location)
    changed = dict.fromkeys((await dirty_files(repo, location, status)).untracked, "")
    for entry in status.entries:
        if entry.is_tracked:
            changed[entry.path] = entry.committed_blob
            if entry.origin:
                changed[entry.origin] = entry.committed_blob
    return changed
