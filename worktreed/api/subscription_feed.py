"""Follows one repository for all of its subscribers, so that they share one computation.

A feed has no task of its own. Each subscriber asks for a reading that is newer than its last one.
The first to ask waits for a change and then reads the repository, and the others get that same
reading. Nothing is queued, so a subscriber that falls behind skips to the newest reading.
"""

import time
from dataclasses import dataclass

import anyio

from worktreed.agents.caller import Caller
from worktreed.agents.catalog import KNOWN_AGENTS, AgentKind
from worktreed.agents.live_sessions import session_whereabouts
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.api.request_context import RequestContext
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import as_reported_failure, operational_failure
from worktreed.base.tasks import Wakeup
from worktreed.status.subscription_view import RepoState, WatchedWorktree, read_repo_state

# No file event tells of an agent's coming or going, so the processes are checked this often.
_PROCESS_CHECK_S = 1
# Nor does any event tell that a branch has gone stale. So with no sign of a change the repository
# is read again anyway, after this many times as long as a reading takes.
_IDLE_FACTOR, _MAX_IDLE_S = 200, 10
_SETTLE_S = 0.02
# Between two readings the feed rests this many times as long as one took, so that a burst of
# changes becomes a few messages.
_REST_FACTOR = 5
_MIN_REST_S, _MAX_REST_S = 0.05, 10


@dataclass
class Reading:
    """A repository's state at one moment, or the reason why it could not be read."""

    began: float
    kinds: tuple[AgentKind, ...]
    # This is the result of `_whereabouts`. A difference calls for a new reading.
    whereabouts: object
    state: RepoState | None = None
    problem: str | None = None
    # When the work on this reading last ended, and how long that work has taken in all.
    ended: float = 0
    cost_s: float = 0

    async def view_for(self, caller: Caller) -> tuple[list[WatchedWorktree], str | None]:
        """Return the worktrees as this subscriber sees them, and the problem, if there is one."""
        if self.state is None:
            return [], self.problem
        began = time.monotonic()
        try:
            return await self.state.view_for(caller), None
        except Exception as error:
            return [], _report(error, str(self.state.repo.here))
        finally:
            # Subscribers wait for each other here, and that time must count only once.
            self.add_cost(max(began, self.ended))

    def add_cost(self, since: float) -> None:
        self.ended = time.monotonic()
        self.cost_s += self.ended - since


class RepoFeed:
    """Reads one repository whenever it changes, and hands each reading to every subscriber."""

    def __init__(self, context: RequestContext, git_dir: str, path: str) -> None:
        self._context, self._git_dir, self.path = context, git_dir, path
        self._changed = Wakeup()
        self._reader = anyio.Lock()
        self._latest: Reading | None = None
        # This stays set if the subscriber that noticed a change is cancelled before it has read.
        self._is_outdated = False

    async def read_now(self) -> Reading:
        """Read for a new subscriber, whose first answer must show every change made before it."""
        reading = await self._read()
        self._latest = self._latest or reading
        # Changes are found by comparing with `_latest`. An agent that only this reading has seen
        # could otherwise leave again without the new subscriber being told.
        if reading.whereabouts != self._latest.whereabouts:
            self._changed.wake()
        return reading

    async def reading_after(self, seen: Reading) -> Reading:
        """Wait until there is a reading that began later than `seen` did."""
        assert self._latest
        if self._latest.began <= seen.began:
            async with self._reader:
                if self._latest.began <= seen.began:
                    await self._wait_for_change(self._latest)
                    self._latest, self._is_outdated = await self._read(), False
        return self._latest

    async def _read(self) -> Reading:
        context = self._context
        reading = Reading(
            time.monotonic(), self._latest.kinds if self._latest else KNOWN_AGENTS, None
        )
        try:
            reading.whereabouts = _whereabouts(reading.kinds)
            repo = await context.repo_source.open(await context.git(), self.path)
            if repo.here.common_dir != self._git_dir:
                raise operational_failure(f"{self.path} is no longer that repository", "")
            if (kinds := agent_kinds(await repo.config())) != reading.kinds:
                reading.kinds = kinds
                reading.whereabouts = _whereabouts(kinds)
            reading.state = await read_repo_state(repo, context.tasks, self._changed)
        except Exception as error:
            reading.problem = _report(error, self.path)
        reading.add_cost(reading.began)
        return reading

    async def _wait_for_change(self, last: Reading) -> None:
        rest_s = min(max(last.cost_s * _REST_FACTOR, _MIN_REST_S), _MAX_REST_S)
        await anyio.sleep(max(last.ended + rest_s - time.monotonic(), 0))
        while not self._is_outdated:
            with anyio.move_on_after(_PROCESS_CHECK_S):
                await self._changed.wait()
                self._is_outdated = True
            if self._is_outdated:
                await anyio.sleep(_SETTLE_S)
            elif time.monotonic() > last.began + min(last.cost_s * _IDLE_FACTOR, _MAX_IDLE_S):
                self._is_outdated = True
            else:
                self._is_outdated = _whereabouts(last.kinds) != last.whereabouts


def _whereabouts(kinds: tuple[AgentKind, ...]) -> object:
    """Return where every agent and every session on the machine is."""
    return ProcessScan(kinds).all_agent_directories(), session_whereabouts()


def _report(error: Exception, path: str) -> str:
    log_error("subscription", error, path=path)
    return as_reported_failure(error, "subscribe").message
