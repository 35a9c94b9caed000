"""Keeps the record of a session up to date as its hook events arrive, and its claims with it.

A session starts in one checkout. It moves only when it works in another, by an edit or by a command
that is not a mere read. It also stays in each checkout where it leaves uncommitted edits. A worker
is a session's main thread or one of its subagents, and each worker moves on its own.
"""

import contextlib
import os
import time
from collections.abc import Iterable

from worktreed.agents import claims
from worktreed.agents.caller import Caller
from worktreed.agents.catalog import KIND_BY_HOOK_NAME
from worktreed.agents.live_sessions import changed_files, running_sessions
from worktreed.agents.own_work import OwnWork, creation_time
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.sessions import (
    MAIN_THREAD,
    Edit,
    Host,
    PendingEdit,
    Session,
    ToolCall,
    Visit,
    Worker,
    read_host,
)
from worktreed.agents.windows import possible_windows
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.discovery import top_level
from worktreed.hooks import session_edits
from worktreed.hooks.edit_tools import FileChange
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.guard.git_calls import OpenRepo
from worktreed.hooks.session_store import update_host
from worktreed.tracking.repo import Repo
from worktreed.watch.processes import is_descendant

_RENEW_AFTER_S = 60
_MAX_CHANGED_AT_START = 500
_MAX_PATHS = 200

# For each session, subagent and directory that was handled recently: the pid of the session's host,
# and the time at which its record was last checked.
_recently_checked: dict[tuple[str, str, str | None], tuple[int, float]] = {}


def is_already_recorded(event: Event, caller: Caller) -> bool:
    """Whether an event that writes nothing would leave its session's record as it is."""
    pid, at = _recently_checked.get((event.session, event.subagent, event.cwd), (0, 0.0))
    is_recent = pid and time.monotonic() - at < _RENEW_AFTER_S
    if event.kind in (EventKind.START, EventKind.END) or not is_recent:
        return False
    if event.kind is EventKind.TOOL_ENDED:
        session = read_host(pid).session(event.session, event.transcript)
        if not (session and session.reports_edits) or _unended_call(session, event):
            return False
    return not event.file_changes and is_descendant(caller.pid, pid)


def _unended_call(session: Session, event: Event) -> ToolCall | None:
    return next((c for c in reversed(session.calls) if c.id == event.call and not c.ended), None)


class SessionRecorder:
    """Records one event of a session that the process `pid` hosts."""

    def __init__(self, pid: int, event: Event, caller: Caller, open_repo: OpenRepo) -> None:
        self._pid, self._event, self._caller, self._open = pid, event, caller, open_repo
        self._began = time.time()
        # The event has the session working in these checkouts. The keys are git directories.
        self.checkouts: dict[str, Repo] = {}

    def _session_in(self, host: Host) -> Session | None:
        return host.session(self._event.session, self._event.transcript)

    @property
    def session(self) -> Session | None:
        return self._session_in(read_host(self._pid))

    async def note_event(self, repo: Repo | None, scan: ProcessScan) -> None:
        """Record that the session is running. `repo` is the repository of the event's directory."""
        event, host = self._event, read_host(self._pid)
        self._forget_outdated_checks()
        if event.kind is EventKind.END:
            await self._end(repo)
            return
        session = self._session_in(host)
        is_running = any(
            s.stored is session for s in running_sessions(self._pid, host, self._began)
        )
        worker = session.workers.get(event.subagent) if session and is_running else None
        if session and worker:
            if self._began - worker.seen > _RENEW_AFTER_S:
                await update_host(self._pid, self._mark_seen)
            await self._follow_process(session, repo, scan)
        # An event may arrive after its session's end, and must not bring that session back.
        elif event.kind is EventKind.OTHER or (
            event.kind is EventKind.TOOL_ENDED and not event.file_changes
        ):
            return
        else:
            await self._start(session, repo, scan)
        _recently_checked[event.session, event.subagent, event.cwd] = self._pid, time.monotonic()

    def _forget_outdated_checks(self) -> None:
        for key, (pid, at) in list(_recently_checked.items()):
            has_ended = pid == self._pid and self._event.kind is EventKind.END
            if has_ended or time.monotonic() - at > _RENEW_AFTER_S:
                del _recently_checked[key]

    def _mark_seen(self, host: Host) -> Worker | None:
        session = self._session_in(host)
        if worker := session and session.workers.get(self._event.subagent):
            worker.seen = self._began
            return worker
        return None

    async def _checkout_of_process(self, scan: ProcessScan) -> Repo | None:
        """Return the checkout that the host's directory is in, if the host is itself an agent."""
        directory = (await read_in_thread(scan.all_agent_directories)).get(self._pid)
        return await self._checkout_holding(directory) if directory else None

    async def _follow_process(self, session: Session, repo: Repo | None, scan: ProcessScan) -> None:
        """Move the session if the agent itself has entered a new checkout, as Claude Code can."""
        if repo and repo.here.root and repo.here.git_dir not in session.visits:
            entered = await self._checkout_of_process(scan)
            if entered and entered.here.git_dir == repo.here.git_dir:
                await self._move([repo], None)

    async def _start(self, known: Session | None, repo: Repo | None, scan: ProcessScan) -> None:
        event, now = self._event, self._began
        here = home = repo if repo and repo.here.root else None
        if not known and (event.kind is not EventKind.START or event.subagent):
            # We missed the session's start, and this event may come from a passing visit.
            home = await self._checkout_of_process(scan) or here
        roots = [worktree.path for worktree in await repo.worktrees()] if repo else []
        windows = await read_in_thread(possible_windows, scan, self._pid, event.cwd or "/", roots)
        changed_at_start = None
        if here and event.subagent and event.kind is EventKind.START:
            changed = await changed_files(here, here.here, await here.status(here.here))
            changed_at_start = list(changed) if len(changed) <= _MAX_CHANGED_AT_START else None
        await self._claim(filter(None, [None if known else home, here if event.subagent else None]))

        def start(host: Host) -> None:
            if not (session := self._session_in(host)):
                name, workers = (
                    KIND_BY_HOOK_NAME[event.agent].name,
                    {MAIN_THREAD: Worker([], now, now)},
                )
                host.sessions.append(
                    session := Session(event.session, name, workers, event.transcript, windows)
                )
                if home:
                    workers[MAIN_THREAD].checkouts = [home.here.git_dir]
                    _visit(session, home, now).is_own = True
            elif not any(s.stored is session for s in running_sessions(self._pid, host, now)):
                session.windows = windows
            if event.subagent:
                checkouts = [here.here.git_dir] if here else []
                worker = Worker(checkouts, now, now, changed_at_start=changed_at_start)
                session.workers.setdefault(event.subagent, worker)
                if here:
                    # An agent makes a worktree for a subagent without any command that we see.
                    is_new = creation_time(here.here.git_dir) > session.began
                    _visit(session, here, now).is_own |= is_new and event.kind is EventKind.START
            self._mark_seen(host)

        await update_host(self._pid, start)

    async def _claim(self, repos: Iterable[Repo]) -> None:
        for repo in repos:
            self.checkouts[repo.here.git_dir] = repo
            # An existing claim keeps its baseline.
            if not await finish_in_thread(claims.holds_claim, repo.here.git_dir, self._pid):
                await claims.claim(repo, self._caller, self._pid)

    async def _end(self, repo: Repo | None) -> None:
        subagent, known = self._event.subagent, self.session
        # A subagent's edits stay with its session.
        left = await self._edits_left_behind(known, set()) if known and subagent else {}

        def end(host: Host) -> None:
            session = self._session_in(host)
            if session and subagent:
                session.workers.pop(subagent, None)
                _leave(session, left, self._began)
            elif not subagent:
                host.sessions = [each for each in host.sessions if each is not session]
                # This releases a claim that the session made by hand, too.
                host.claimed += [repo.here.git_dir] if repo and repo.here.root else []

        await update_host(self._pid, end)

    async def begin_call(self, footprint: Footprint) -> None:
        """Record a tool call that is about to run, and move its worker to where the call works."""
        event, session = self._event, self.session
        changes: dict[str, FileChange | None] = dict.fromkeys(footprint.written_paths[:_MAX_PATHS])
        for change in event.file_changes[:_MAX_PATHS]:
            changes[os.path.join(event.runs_in or "/", change.path)] = change
        if not (session and (footprint or changes)):
            return
        repos: dict[str, Repo] = {}
        for directory in dict.fromkeys(footprint.work_directories[:_MAX_PATHS]):
            if repo := await self._checkout_holding(directory):
                repos[repo.here.git_dir] = repo
        working_in, by_checkout = set(repos), dict[str, dict[str, FileChange | None]]()
        for path, real_path in zip(changes, await read_in_thread(_resolved, changes), strict=True):
            if repo := await self._checkout_holding(os.path.dirname(real_path)):
                relative = os.path.relpath(real_path, repo.here.require_root())
                if relative.partition("/")[0] != ".git":
                    repos[repo.here.git_dir] = repo
                    by_checkout.setdefault(repo.here.git_dir, {})[relative] = changes[path]
        pending: list[PendingEdit] = []
        for git_dir, named in by_checkout.items():
            pending += await session_edits.prepare_edits(repos[git_dir], session, named)
        call = ToolCall(
            event.call,
            self._began,
            is_command=bool(event.command),
            makes_checkouts=footprint.makes_checkouts,
            pushes_stash=footprint.pushes_stash,
            pending=pending,
        )
        await self._move(repos.values(), call, working_in)

    async def _move(
        self, repos: Iterable[Repo], call: ToolCall | None, working_in: Iterable[str] = ()
    ) -> None:
        """Put the worker in these checkouts, or leave it where it is if there are none."""
        if not (known := self.session):
            return
        arriving = {repo.here.git_dir: repo for repo in await self._with_superprojects(repos)}
        occupied = known.working_checkouts(self._began)
        await self._claim(repo for git_dir, repo in arriving.items() if git_dir not in occupied)
        self.checkouts |= arriving
        left = await self._edits_left_behind(known, set(arriving)) if arriving else {}

        def move(host: Host) -> None:
            if not ((session := self._session_in(host)) and (worker := self._mark_seen(host))):
                return
            for git_dir, repo in arriving.items():
                visit = _visit(session, repo, self._began)
                # The command that created the checkout is forgotten in time, so note it now.
                visit.is_own = OwnWork(session, MAIN_THREAD, git_dir, visit.root).is_own_checkout()
                if git_dir in working_in:
                    visit.working_since = visit.working_since or self._began
                    worker.last_command = self._began
            worker.checkouts = list(arriving) or worker.checkouts
            _leave(session, left, self._began)
            if call:
                session.calls.append(call)

        await update_host(self._pid, move)

    async def _edits_left_behind(
        self, session: Session, arriving: set[str]
    ) -> dict[str, dict[str, Edit]]:
        """Return the uncommitted edits in each checkout where no worker will be working."""
        leaver = session.workers.get(self._event.subagent)
        staying = arriving.union(
            *(w.checkouts for w in session.running_workers(self._began).values() if w is not leaver)
        )
        left = {}
        for git_dir, visit in session.visits.items():
            is_leaving = leaver and git_dir in leaver.checkouts
            if git_dir not in staying and (is_leaving or visit.edits or visit.working_since):
                repo = await self._checkout_holding(visit.root) if visit.root else None
                left[git_dir] = (
                    await session_edits.edits_left_behind(repo, session, visit)
                    if repo and repo.here.git_dir == git_dir
                    else {}
                )
        return left

    async def finish_call(self) -> None:
        """Record that a tool call has ended, and which version it left of each file it named."""
        event = self._event
        if not (known := self.session) or event.subagent not in known.workers:
            return
        if event.file_changes and not _unended_call(known, event):
            await self._record_unannounced_edit()
            return
        call, edited = _unended_call(known, event), {}
        for git_dir in {pending.git_dir for pending in call.pending} if call else ():
            repo = await self._checkout_holding(known.visits[git_dir].root)
            if call and repo and repo.here.git_dir == git_dir:
                edited[git_dir] = await session_edits.finish_edits(
                    repo, known, event.subagent, call
                )

        def finish(host: Host) -> None:
            if session := self._session_in(host):
                session.reports_edits = True
                if ended := _unended_call(session, event):
                    ended.ended, ended.pending = self._began, []
                for git_dir, records in edited.items():
                    _add_edits(session.visits[git_dir], records)
                session.calls = [
                    each for each in session.calls if each.is_command or not each.ended
                ]

        await update_host(self._pid, finish)

    async def _record_unannounced_edit(self) -> None:
        """Record an edit that no event came before. We cannot tell that its files were clean."""
        await self.begin_call(Footprint())

        def forget_earlier_state(host: Host) -> None:
            if (session := self._session_in(host)) and (
                call := _unended_call(session, self._event)
            ):
                for pending in call.pending:
                    pending.before, pending.was_clean, pending.was_own = None, False, False

        await update_host(self._pid, forget_earlier_state)
        if (known := self.session) and _unended_call(known, self._event):
            await self.finish_call()

    async def _checkout_holding(self, directory: str) -> Repo | None:
        """Return the innermost checkout around a directory, which need not exist yet."""
        with contextlib.suppress(ValueError):
            if root := await read_in_thread(lambda: top_level(os.path.realpath(directory))):
                try:
                    repo = await self._open(root)
                except Failure as failure:
                    if failure.code is not Code.NOT_A_REPO:
                        raise
                else:
                    return repo if repo.here.root else None
        return None

    async def _with_superprojects(self, repos: Iterable[Repo]) -> list[Repo]:
        """Add the checkout around each submodule, since work in a submodule is work there too."""
        found = list(repos)
        for repo in found:
            root = repo.here.require_root()
            is_submodule = not repo.here.linked and "/modules/" in repo.here.git_dir
            if is_submodule and (outer := await self._checkout_holding(os.path.dirname(root))):
                found.append(outer)
        return found


def _resolved(changes: dict[str, FileChange | None]) -> list[str]:
    """Resolve the links in each path. An editing tool also follows a link at the path's end."""
    return [
        os.path.realpath(path)
        if change
        else os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        for given, change in changes.items()
        for path in [os.path.normpath(given)]
    ]


def _visit(session: Session, repo: Repo, now: float) -> Visit:
    visit = session.visits.setdefault(repo.here.git_dir, Visit("", now))
    if visit.arrived is None:
        visit.arrived = now
    visit.root = repo.here.require_root()
    return visit


def _leave(session: Session, left: dict[str, dict[str, Edit]], now: float) -> None:
    for git_dir in left.keys() & session.visits.keys() - session.working_checkouts(now):
        visit = session.visits[git_dir]
        visit.edits, visit.working_since, visit.arrived = left[git_dir], None, None


def _add_edits(visit: Visit, records: dict[str, Edit | None]) -> None:
    visit.is_own |= bool(records)
    for path, edit in records.items():
        visit.edits.pop(path, None)
        if edit:
            visit.edits[path] = edit
    # The oldest records go first. Their files then count as someone else's.
    visit.edits = dict(list(visit.edits.items())[-session_edits.MAX_EDITS_IN_CHECKOUT :])
