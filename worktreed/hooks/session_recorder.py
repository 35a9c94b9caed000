"""Records the start and the end of a session or a subagent, as their hook events arrive.

Any event can start the record, because hooks may be installed while an agent runs. The events of
tool calls are passed on to `session_calls.py`.
"""

import time

from worktreed.agents.caller import Caller
from worktreed.agents.catalog import KIND_BY_HOOK_NAME
from worktreed.agents.live_sessions import changed_files, keeps_prompts, running_sessions
from worktreed.agents.own_work import creation_time
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import (
    MAIN_THREAD,
    Host,
    Session,
    Worker,
    read_host,
    stored_host,
)
from worktreed.agents.windows import possible_windows
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.session_calls import begin_call, finish_call, unended_call
from worktreed.hooks.session_place import SessionPlace, arrive, leave
from worktreed.hooks.session_store import update_host
from worktreed.hooks.turn_events import Step
from worktreed.hooks.turn_recorder import TurnRecorder, changes_turn
from worktreed.hooks.unchecked_edits import add_unchecked, has_edits_to_check
from worktreed.system.processes import is_descendant
from worktreed.tracking.repo import Repo

_RENEW_AFTER_S = 60
_MAX_CHANGED_AT_START = 500

# For each session, subagent and directory that was handled recently: the pid of the session's host,
# and the time at which its record was last checked.
_recently_checked: dict[tuple[str, str, str | None], tuple[int, float]] = {}


def recent_host(event: Event, caller: Caller) -> int:
    """Return the pid of the session's host if a recent event has found it, and otherwise 0."""
    pid, at = _recently_checked.get((event.session, event.subagent, event.cwd), (0, 0.0))
    is_recent = pid and time.monotonic() - at < _RENEW_AFTER_S
    is_routine = event.kind not in (EventKind.START, EventKind.END)
    return pid if is_recent and is_routine and is_descendant(caller.pid, pid) else 0


def is_already_recorded(event: Event, caller: Caller) -> bool:
    """Whether an event that writes nothing would leave its session's record as it is."""
    if event.file_changes or not (pid := recent_host(event, caller)):
        return False
    # The host is known to be running, as it is an ancestor of the hook.
    host = stored_host(pid)
    session = host.session(event.session, event.transcript) if host else None
    if event.kind is EventKind.TURN or (session and changes_turn(session.turn, event)):
        return False
    if _has_notices(session, event) or has_edits_to_check(session, event):
        return False
    if event.kind is not EventKind.TOOL_ENDED:
        return True
    return bool(session and session.reports_edits and not unended_call(session, event))


def _has_notices(session: Session | None, event: Event) -> bool:
    worker = session and session.workers.get(event.subagent)
    return bool(worker and worker.notices and event.can_carry_notice)


def _may_follow_the_end(event: Event) -> bool:
    if event.kind is EventKind.TURN:
        return not (event.turn and event.turn.step in (Step.PROMPT, Step.REQUEST))
    is_mere_result = event.kind is EventKind.TOOL_ENDED and not event.file_changes
    return is_mere_result or event.kind is EventKind.OTHER


class SessionRecorder:
    """Records one event of a session that the process `pid` hosts."""

    def __init__(
        self, pid: int, event: Event, caller: Caller, open_repo: OpenRepo, scan: ProcessScan
    ) -> None:
        self.place = SessionPlace(pid, event, caller, open_repo)
        self._pid, self._event, self._now = pid, event, self.place.now
        self._caller, self._scan = caller, scan
        # The event has the session working in these checkouts. The keys are git directories.
        self.checkouts = self.place.checkouts

    @property
    def session(self) -> Session | None:
        return self.place.session

    async def begin_call(self, footprint: Footprint) -> None:
        await begin_call(self.place, footprint)

    async def finish_call(self) -> None:
        await finish_call(self.place)

    async def note_turn(self, repo: Repo | None) -> None:
        """Record what the event says about the session's turn, once the session is recorded."""
        if not ((known := self.session) and changes_turn(known.turn, self._event)):
            return
        # Outside a repository no setting can be read, so no text is kept there.
        may_keep = await keeps_prompts(repo) if repo else bool(known.turn.task)
        is_request = self._event.turn and self._event.turn.step is Step.REQUEST
        sender = await read_in_thread(self._sender) if is_request else self._pid
        recorder = TurnRecorder(
            self._pid,
            self._event,
            self._caller.env,
            self._now,
            sender=sender,
            keeps_prompts=may_keep,
        )

        def record(host: Host) -> None:
            if session := self.place.session_in(host):
                self.place.mark_seen(host)
                recorder.record(host, session)

        await update_host(self._pid, record)

    async def take_notices(self, into: list[str]) -> None:
        """Move the worker's notices to `into`, if the answer to this event can carry them.

        They are taken under the lock, so that only one of several hooks at once passes them on.
        They are not returned, because a hook that runs out of time here would then lose them.
        """

        def take(host: Host) -> None:
            if worker := self.place.mark_seen(host):
                into.extend(worker.notices)
                worker.notices = []

        if _has_notices(self.session, self._event):
            await update_host(self._pid, take)

    def _sender(self) -> int:
        """Return the pid of the agent's process that ran the hook. This does blocking I/O."""
        agents = filter(self._scan.agent_program, self._scan.table.lineage(self._caller.pid))
        return next((process.pid for process in agents), self._pid)

    async def note_event(self, repo: Repo | None) -> None:
        """Record that the session is running. `repo` is the repository of the event's directory."""
        event, host = self._event, read_host(self._pid)
        self._forget_outdated_checks()
        if event.kind is EventKind.END:
            await self._end(repo)
            return
        session = self.place.session_in(host)
        is_running = any(s.stored is session for s in running_sessions(self._pid, host, self._now))
        worker = session.workers.get(event.subagent) if session and is_running else None
        if session and worker:
            if self._now - worker.seen > _RENEW_AFTER_S:
                await update_host(self._pid, self.place.mark_seen)
            await self._follow_process(session, repo)
        # An event may arrive after its session's end, and must not bring that session back.
        elif _may_follow_the_end(event):
            return
        else:
            await self._start(session, repo)
        _recently_checked[event.session, event.subagent, event.cwd] = self._pid, time.monotonic()

    def _forget_outdated_checks(self) -> None:
        for key, (pid, at) in list(_recently_checked.items()):
            has_ended = pid == self._pid and self._event.kind is EventKind.END
            if has_ended or time.monotonic() - at > _RENEW_AFTER_S:
                del _recently_checked[key]

    async def _checkout_of_process(self) -> Repo | None:
        """Return the checkout that the host's directory is in, if the host is itself an agent."""
        directory = (await read_in_thread(self._scan.all_agent_directories)).get(self._pid)
        return await self.place.checkout_holding(directory) if directory else None

    async def _follow_process(self, session: Session, repo: Repo | None) -> None:
        """Move the session if the agent itself has entered a new checkout, as Claude Code can."""
        if repo and repo.here.root and not session.visit_to(repo.here.git_dir):
            entered = await self._checkout_of_process()
            if entered and entered.here.git_dir == repo.here.git_dir:
                await self.place.move([repo], None)

    async def _start(self, known: Session | None, repo: Repo | None) -> None:
        event, now, scan = self._event, self._now, self._scan
        here = home = repo if repo and repo.here.root else None
        if not known and (event.kind is not EventKind.START or event.subagent):
            # We missed the session's start, and this event may come from a passing visit.
            home = await self._checkout_of_process() or here
        roots = [worktree.path for worktree in await repo.worktrees()] if repo else []
        windows = await read_in_thread(possible_windows, scan, self._pid, event.cwd or "/", roots)
        changed_at_start = None
        if here and event.subagent and event.kind is EventKind.START:
            changed = await changed_files(here, here.here)
            changed_at_start = list(changed) if len(changed) <= _MAX_CHANGED_AT_START else None
        await self.place.claim(
            filter(None, [None if known else home, here if event.subagent else None])
        )

        # The end of the session before may go unreported, as agents give that hook little time. A
        # daemon or an editor has other sessions too, so this holds only for an agent's own process.
        process = scan.table.get(self._pid)
        is_replacement = event.replaces_session and process and scan.agent_name(process)

        def start(host: Host) -> None:
            if is_replacement:
                host.sessions = [each for each in host.sessions if each.id == event.session]
            if not (session := self.place.session_in(host)):
                name = KIND_BY_HOOK_NAME[event.agent].name
                workers = {MAIN_THREAD: Worker([], now, now)}
                session = Session(event.session, name, workers, event.transcript, windows)
                host.sessions.append(session)
                if home:
                    workers[MAIN_THREAD].checkouts = [home.here.git_dir]
                    arrive(session, home, now).is_own = True
            elif not any(s.stored is session for s in running_sessions(self._pid, host, now)):
                session.windows = windows
            if event.subagent:
                checkouts = [here.here.git_dir] if here else []
                worker = Worker(checkouts, now, now, changed_at_start=changed_at_start)
                session.workers.setdefault(event.subagent, worker)
                if here:
                    # An agent makes a worktree for a subagent without any command that we see.
                    is_new = creation_time(here.here.git_dir) > session.began
                    arrive(session, here, now).is_own |= is_new and event.kind is EventKind.START
            self.place.mark_seen(host)

        await update_host(self._pid, start)

    async def _end(self, repo: Repo | None) -> None:
        subagent, known = self._event.subagent, self.place.session
        # A subagent's edits stay with its session.
        left = await self.place.edits_left_behind(known, set()) if known and subagent else {}

        def end(host: Host) -> None:
            session = self.place.session_in(host)
            if session and subagent:
                # The main thread is told of the conflicts that the subagent never heard of.
                if ended := session.workers.pop(subagent, None):
                    add_unchecked(session.workers[MAIN_THREAD].unchecked, ended.unchecked)
                leave(session, left, self._now)
            elif not subagent:
                host.sessions = [each for each in host.sessions if each is not session]
                # This releases a claim that the session made by hand, too.
                host.claimed += [repo.here.git_dir] if repo and repo.here.root else []

        await update_host(self._pid, end)
