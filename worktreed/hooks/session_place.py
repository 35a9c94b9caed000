"""Moves a session between checkouts, and its claims with it.

A session moves only when it works in another checkout, by an edit or by a command that is not a
mere read. It also stays in each checkout where it leaves uncommitted edits. A worker is a session's
main thread or one of its subagents, and each worker moves on its own.
"""

import contextlib
import os
import time
from collections.abc import Iterable

from worktreed.agents import claims
from worktreed.agents.caller import Caller
from worktreed.agents.own_work import OwnWork
from worktreed.agents.sessions import (
    MAIN_THREAD,
    Edit,
    Host,
    Session,
    ToolCall,
    Visit,
    Worker,
    checkout_stamp,
    read_host,
)
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.discovery import top_level
from worktreed.hooks import session_edits
from worktreed.hooks.formats import Event
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.session_store import update_host
from worktreed.tracking.repo import Repo


class SessionPlace:
    """The session and worker that sent one event. The process `pid` hosts the session."""

    def __init__(self, pid: int, event: Event, caller: Caller, open_repo: OpenRepo) -> None:
        self.pid, self.event, self._caller, self._open = pid, event, caller, open_repo
        self.now = time.time()
        # The event has the session working in these checkouts. The keys are git directories.
        self.checkouts: dict[str, Repo] = {}
        # If the event ends a tool call, this is that call's record from before its end.
        self.ending_call: ToolCall | None = None
        self._checkouts_by_directory: dict[str, Repo | None] = {}

    def session_in(self, host: Host) -> Session | None:
        return host.session(self.event.session, self.event.transcript)

    @property
    def session(self) -> Session | None:
        return self.session_in(read_host(self.pid))

    def mark_seen(self, host: Host) -> Worker | None:
        session = self.session_in(host)
        if worker := session and session.workers.get(self.event.subagent):
            worker.seen = self.now
            return worker
        return None

    async def claim(self, repos: Iterable[Repo]) -> None:
        for repo in repos:
            self.checkouts[repo.here.git_dir] = repo
            # An existing claim keeps its baseline.
            if not await finish_in_thread(claims.holds_claim, repo.here.git_dir, self.pid):
                await claims.claim(repo, self._caller, self.pid)

    async def move(
        self, repos: Iterable[Repo], call: ToolCall | None, working_in: Iterable[str] = ()
    ) -> None:
        """Put the worker in these checkouts, or leave it where it is if there are none."""
        if not (known := self.session):
            return
        arriving = {repo.here.git_dir: repo for repo in await self._with_superprojects(repos)}
        occupied = set(filter(known.visit_to, known.working_checkouts(self.now)))
        await self.claim(repo for git_dir, repo in arriving.items() if git_dir not in occupied)
        self.checkouts |= arriving
        left = await self.edits_left_behind(known, set(arriving)) if arriving else {}

        def move(host: Host) -> None:
            if not ((session := self.session_in(host)) and (worker := self.mark_seen(host))):
                return
            for git_dir, repo in arriving.items():
                visit = arrive(session, repo, self.now)
                # The command that created the checkout is forgotten in time, so note it now.
                visit.is_own = OwnWork(session, MAIN_THREAD, git_dir, visit.root).is_own_checkout()
                if git_dir in working_in:
                    visit.working_since = visit.working_since or self.now
                    worker.last_command = self.now
            worker.checkouts = list(arriving) or worker.checkouts
            leave(session, left, self.now)
            if call:
                session.calls.append(call)

        await update_host(self.pid, move)

    async def edits_left_behind(
        self, session: Session, arriving: set[str]
    ) -> dict[str, dict[str, Edit]]:
        """Return the uncommitted edits in each checkout where no worker will be working."""
        leaver = session.workers.get(self.event.subagent)
        staying = arriving.union(
            *(w.checkouts for w in session.running_workers(self.now).values() if w is not leaver)
        )
        left = {}
        for git_dir, visit in session.visits.items():
            is_leaving = leaver and git_dir in leaver.checkouts
            if git_dir not in staying and (is_leaving or visit.edits or visit.working_since):
                repo = await self.checkout_holding(visit.root) if visit.root else None
                left[git_dir] = (
                    await session_edits.edits_left_behind(repo, session, visit)
                    if repo and repo.here.git_dir == git_dir and session.visit_to(git_dir)
                    else {}
                )
        return left

    async def checkout_holding(self, directory: str) -> Repo | None:
        """Return the innermost checkout around a directory, which need not exist yet."""
        if directory not in self._checkouts_by_directory:
            self._checkouts_by_directory[directory] = await self._find_checkout(directory)
        return self._checkouts_by_directory[directory]

    async def _find_checkout(self, directory: str) -> Repo | None:
        with contextlib.suppress(ValueError):
            if root := await read_in_thread(lambda: top_level(real_path(directory))):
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
            if is_submodule and (outer := await self.checkout_holding(os.path.dirname(root))):
                found.append(outer)
        return found


def arrive(session: Session, repo: Repo, now: float) -> Visit:
    git_dir = repo.here.git_dir
    visit = session.visits[git_dir] = session.visit_to(git_dir) or Visit("", now)
    if visit.arrived is None:
        visit.arrived = now
    visit.root, visit.stamp = repo.here.require_root(), checkout_stamp(git_dir)
    return visit


def leave(session: Session, left: dict[str, dict[str, Edit]], now: float) -> None:
    for git_dir in left.keys() & session.visits.keys() - session.working_checkouts(now):
        visit = session.visits[git_dir]
        visit.edits, visit.working_since, visit.arrived = left[git_dir], None, None
