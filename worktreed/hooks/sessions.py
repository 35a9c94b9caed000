"""Where each session of one agent's process is working, so that its claims can follow it.

A claim belongs to a process, which may host several sessions and subagents. The process has a
claim wherever one of them is. The list is a file in the state directory, so that a hook that runs
without the daemon shares it. Losing it loses nothing: claims lapse with their process.
"""

import contextlib
import os
import time

from worktreed.agents import claims
from worktreed.agents.claim_files import files_of
from worktreed.agents.process_scan import Caller
from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.locks import locked
from worktreed.base.paths import names_in, read_text, state_dir
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.hooks.formats import Event, EventKind
from worktreed.tracking.facts import Repo
from worktreed.watch.processes import birth, descends

_RENEW_S = 60
# A subagent's end, or a cleared session's, may never be announced.
_SILENT_S = 1800
_LOCK_PATIENCE_S = 2


class _Session(Model):
    id: str
    subagent: str
    git_dir: str
    seen: float


class _Stored(Model):
    birth: str | None
    sessions: list[_Session]


# By session, subagent and directory: whose it is, and when its claim was last seen to.
_followed: dict[tuple[str, str, str | None], tuple[int, float]] = {}


def has_stayed(event: Event, caller: Caller) -> bool:
    """Whether its claim is already where it should be, which spares most events all other work."""
    pid, at = _followed.get((event.session, event.subagent, event.cwd), (0, 0.0))
    is_recent = pid and time.monotonic() - at < _RENEW_S
    return bool(
        event.kind in (EventKind.SHELL, EventKind.OTHER) and is_recent and descends(caller.pid, pid)
    )


class Sessions:
    def __init__(self, pid: int, event: Event) -> None:
        self._pid, self._event = pid, event
        self._directory = f"{state_dir()}/sessions"
        self._all = self._load()

    def _load(self) -> list[_Session]:
        with contextlib.suppress(OSError, ValueError):
            stored = from_json(read_text(f"{self._directory}/{self._pid}") or "", _Stored)
            return stored.sessions if stored.birth == birth(self._pid) else []
        return []

    def _is_caller(self, session: _Session) -> bool:
        return (session.id, session.subagent) == (self._event.session, self._event.subagent)

    def _is_heard_from(self, session: _Session) -> bool:
        is_callers_parent = session.id == self._event.session and not session.subagent
        return is_callers_parent or time.time() - session.seen < _SILENT_S

    def others_in(self, git_dir: str) -> int:
        others = (
            each for each in self._all if each.git_dir == git_dir and not self._is_caller(each)
        )
        return sum(map(self._is_heard_from, others))

    async def follow(self, repo: Repo | None, caller: Caller) -> None:
        """A session that steps outside every checkout still has its work in the last one."""
        kind, git_dir = self._event.kind, repo.here.git_dir if repo and repo.here.root else None
        event = self._event
        for key, (pid, at) in list(_followed.items()):
            is_superseded = pid == self._pid and (
                kind is EventKind.END or key[:2] == (event.session, event.subagent)
            )
            if is_superseded or time.monotonic() - at > _RENEW_S:
                del _followed[key]
        own = next(filter(self._is_caller, self._all), None)
        if kind is EventKind.END:
            await self._move(None, git_dir)
        elif repo and git_dir and (own or kind is not EventKind.OTHER):
            arrives = own is None or own.git_dir != git_dir or kind is EventKind.START
            # A start recurs, as on compaction, and must not replace the baseline.
            if arrives and not await finish_in_thread(claims.holds_claim, git_dir, self._pid):
                await claims.claim(repo, caller, self._pid)
            if arrives or (own and time.time() - own.seen > _RENEW_S):
                await self._move(git_dir, None)
            _followed[event.session, event.subagent, event.cwd] = self._pid, time.monotonic()

    async def _move(self, git_dir: str | None, also_leaving: str | None) -> None:
        os.makedirs(os.path.dirname(self._directory), 0o700, exist_ok=True)
        os.makedirs(self._directory, 0o700, exist_ok=True)
        async with locked(self._directory + "/", _LOCK_PATIENCE_S):
            await finish_in_thread(self._rewrite, git_dir, also_leaving)

    def _rewrite(self, git_dir: str | None, also_leaving: str | None) -> None:
        event, before = self._event, self._load()

        def stays(session: _Session) -> bool:
            ends_with_caller = (
                git_dir is None and session.id == event.session and not event.subagent
            )
            is_gone = session.subagent and not self._is_heard_from(session)
            return not (self._is_caller(session) or ends_with_caller or is_gone)

        now = list(filter(stays, before))
        if git_dir:
            now.append(_Session(event.session, event.subagent, git_dir, time.time()))
        left = {each.git_dir for each in before} | {None if event.subagent else also_leaving}
        for abandoned in filter(None, left - {each.git_dir for each in now}):
            claims.delete_claim(files_of(abandoned, self._pid))
        stored = to_json(_Stored(birth(self._pid), now)).encode()
        write_own_file(f"{self._directory}/{self._pid}", stored, durable=False)
        for name in names_in(self._directory):
            if name.isdecimal() and birth(int(name)) is None:
                delete_own_file(f"{self._directory}/{name}")
