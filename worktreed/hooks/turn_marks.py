"""Marks the start of a session's turn in each checkout where it works, so that it can be rewound.

A turn is all that an agent does for one prompt. The prompt marks it where the session is. If the
session then goes to work in another checkout, its first command or edit there marks it there too.
"""

import functools
import time
from dataclasses import dataclass, replace

import anyio

from worktreed.agents.catalog import KIND_BY_HOOK_NAME
from worktreed.agents.live_sessions import keeps_prompts
from worktreed.agents.sessions import Session, stored_host
from worktreed.base.clock_jumps import clock_setting
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.session_recorder import recent_host
from worktreed.hooks.turn_events import Step
from worktreed.rescue.limits import are_enabled, limits_from
from worktreed.rescue.notices import post_notice
from worktreed.rescue.snapshots import Snapshots, describe_for_warning
from worktreed.rewind.marks import FORMAT, TurnMark, TurnMarks
from worktreed.rewind.present_state import read_present_state
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context

_SNAPSHOT_REASON = "the start of a turn"
# The snapshot, and then the reading of the files that it missed, each get this share of the time
# that is left.
_SHARE = 0.5
# A hook that is out of time still has this long to store a mark that says so.
_GRACE_S = 0.5
_MAX_REMEMBERED = 256
_OUT_OF_TIME = "the hook ran out of time"
_NO_PROMPTS = "its agent's hooks report no prompts, which `worktreectl install` mends"
_EDITED_FIRST = "no hook ran before its first edit"


@dataclass(slots=True)
class _LastMarked:
    """This spares each of a turn's many commands the reading of the checkout's marks."""

    turn_began: float | None = None


@functools.lru_cache(_MAX_REMEMBERED)
def _last_marked(_session: str, _git_dir: str, _checkout_stamp: int | None) -> _LastMarked:
    return _LastMarked()


class TurnMarker:
    """Marks the turn for one event. Use it once the event's session has been recorded."""

    def __init__(
        self, event: Event, request: VerdictRequest, open_repo: OpenRepo, snapshots: Snapshots
    ) -> None:
        self._event, self._request, self._open = event, request, open_repo
        self._snapshots = snapshots
        self._is_prompt = bool(event.turn and event.turn.step is Step.PROMPT and not event.subagent)
        # This finds a mark missing only if no event came before the edit.
        self._is_after_edit = event.kind is EventKind.TOOL_ENDED and bool(event.file_changes)
        self._gaps: list[str] = []

    async def mark(self, deadline: float) -> list[str]:
        """Return the gaps in protection: the checkouts where the turn could not be marked whole."""
        is_before_call = self._event.kind in (EventKind.SHELL, EventKind.EDIT)
        if not (self._is_prompt or is_before_call or self._is_after_edit):
            return []
        host = stored_host(pid) if (pid := recent_host(self._event, self._request.caller)) else None
        session = host.session(self._event.session, self._event.transcript) if host else None
        marked: set[str] = set()
        for directory, last in self._places(session):
            try:
                with anyio.CancelScope(deadline=deadline + _GRACE_S) as scope:
                    await self._mark_in(directory, session, marked, deadline)
                if scope.cancelled_caught:
                    await self._report(directory, _OUT_OF_TIME)
            except Exception as error:
                if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                    log_error("turn_mark", error, path=directory)
                    await self._report(directory, describe_for_warning(error))
            # The event after an edit marks less than the one before the next edit must.
            if not self._is_after_edit:
                last.turn_began = session.turn.began if session else None
        return self._gaps

    def _places(self, session: Session | None) -> list[tuple[str, _LastMarked]]:
        """Return a directory in each checkout that may still need a mark."""
        places = []
        if session and (worker := session.workers.get(self._event.subagent)):
            for git_dir in worker.checkouts:
                if (visit := session.visits.get(git_dir)) and visit.root:
                    last = _last_marked(session.id, git_dir, visit.stamp)
                    if self._is_prompt or last.turn_began != session.turn.began:
                        places.append((visit.root, last))
        if self._is_prompt and (cwd := self._event.cwd) and all(cwd != root for root, _ in places):
            places.append((cwd, _LastMarked()))
        return places

    async def _mark_in(
        self, directory: str, session: Session | None, marked: set[str], deadline: float
    ) -> None:
        repo = await self._open(directory)
        if not (root := repo.here.root) or root in marked:
            return
        marked.add(root)
        # Some agents go on naming the directory where they started, after they have left it.
        visit = session and session.visits.get(repo.here.git_dir)
        if (visit and visit.arrived is None) or not are_enabled(config := await repo.config()):
            return
        marks = await read_in_thread(TurnMarks.of_checkout, root)
        if (
            session
            and not self._is_prompt
            and not await read_in_thread(_lacks_turn, marks, session)
        ):
            return
        # It is too late to read the files. A mark only serves to end another session's turn.
        if self._is_after_edit and not await read_in_thread(_follows_other, marks, session):
            return
        mark = TurnMark(
            FORMAT,
            cause="prompt" if self._is_prompt else "arrival",
            time=time.time(),
            clock=clock_setting(),
            keep_s=limits_from(config).keep_s,
            state=None,
            session=session.id if session else self._event.session,
            agent=KIND_BY_HOOK_NAME[self._event.agent].name,
        )
        prompt = None
        if not await keeps_prompts(repo):
            await finish_in_thread(marks.forget_prompts)
        elif self._is_prompt and self._event.turn:
            prompt = self._event.turn.task
        # A mark is stored whatever fails. Without it, `rewind` would undo the turn before this too.
        try:
            mark.problem = _OUT_OF_TIME
            with anyio.CancelScope(deadline=deadline):
                mark.shared_with = await self._others_in(repo, mark.session)
                if not (self._is_prompt or (session and session.turn.began)):
                    mark.problem = _NO_PROMPTS
                elif self._is_after_edit:
                    mark.problem = _EDITED_FIRST
                else:
                    await self._add_state(mark, repo)
        except (Failure, OSError) as error:
            mark.problem = describe_for_warning(error)
        with anyio.CancelScope(shield=True):
            await finish_in_thread(marks.add, mark, prompt)
        if mark.problem not in ("", _NO_PROMPTS, _EDITED_FIRST):
            await self._report(root, mark.problem)

    async def _others_in(self, repo: Repo, session: str) -> list[str]:
        request = replace(self._request, caller=replace(self._request.caller, session=session))
        present, caller = await (await load_verdict_context(repo, request)).presence()
        return [f"{each.name} (pid {each.pid})" for each in present.other_agents(caller)]

    async def _add_state(self, mark: TurnMark, repo: Repo) -> None:
        def share_of_time_left() -> float:
            return (anyio.current_effective_deadline() - anyio.current_time()) * _SHARE

        await self._snapshots.take_within(repo, repo.here, _SNAPSHOT_REASON, share_of_time_left())
        mark.state, mark.problem = await read_present_state(repo, share_of_time_left()), ""
        for failure in self._snapshots.failures(repo.here.require_root()):
            self._gaps.append(f"{failure}, so a rewind of this turn may leave files out")

    async def _report(self, root: str, cause: str) -> None:
        self._gaps.append(gap := f"this turn cannot be rewound in {root}: {cause}")
        with anyio.CancelScope(shield=True):
            await finish_in_thread(post_notice, root, gap)


def _follows_other(marks: TurnMarks, session: Session | None) -> bool:
    """Return whether the latest turn of an agent is another session's. This does blocking I/O."""
    for mark in marks.newest_first():
        if isinstance(mark, TurnMark) and mark.cause != "rewind":
            return session is not None and mark.session != session.id
    return False


def _lacks_turn(marks: TurnMarks, session: Session) -> bool:
    """Return whether the session's work needs a new mark here. This does blocking I/O."""
    began = session.turn.on_present_clock().began
    for mark in marks.newest_first():
        if isinstance(mark, TurnMark) and mark.cause != "rewind":
            if mark.corrected_time < began:
                break
            # A session that reports no prompts needs a mark only to end another session's turn.
            if mark.session == session.id or not began:
                return mark.session != session.id
    return bool(began)
