"""Follows one repository for all of its subscribers, so that they share one computation.

A feed has no task of its own. Each subscriber asks for a reading that is newer than its last one.
The first to ask waits for a change and then reads the repository, and the others get that same
reading. Nothing is queued, so a subscriber that falls behind skips to the newest reading.
"""

import time
from dataclasses import dataclass
from functools import partial

import anyio

from worktreed.agents.caller import NO_CALLER, Caller
from worktreed.agents.session_changes import listen_for_session_changes
from worktreed.api.request_context import RequestContext
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import as_reported_failure, operational_failure
from worktreed.base.tasks import Wakeup
from worktreed.forge.answer_cache import Patience
from worktreed.forge.branch_requests import (
    NO_REQUESTS,
    BranchRequests,
    read_branch_requests,
    wants_requests,
)
from worktreed.forge.programs import Login
from worktreed.rescue.lost_work import roots_with_lost_work
from worktreed.status.listing import build_listing, scan_for
from worktreed.status.repo_facts import read_repo_facts
from worktreed.status.subscription_view import RepoState, View
from worktreed.status.whereabouts import Whereabouts
from worktreed.status.worktree_facts import WorktreeFacts
from worktreed.system.processes import process_start_id
from worktreed.tracking.repo import Repo

# No file event tells of an agent's or a server's coming or going, so they are checked each second.
# Among many processes the pause grows to this many times the check's cost, up to a limit.
_CHECK_FACTOR, _MIN_CHECK_PAUSE_S, _MAX_CHECK_PAUSE_S = 1000, 1, 3
# Nor does any event tell that a branch has gone stale. So with no sign of a change the repository
# is read again anyway, after this many times as long as a reading takes. The longest pause is
# `_MAX_IDLE_S` for each `_WORKTREES_PER_MAX_IDLE` worktrees, so that a large repository rests too.
_IDLE_FACTOR, _MAX_IDLE_S, _WORKTREES_PER_MAX_IDLE = 1000, 10, 50
_SETTLE_S = 0.005
# Each reading owes a rest of this many times its cost, so that endless changes take a bounded share
# of a core. The feed may owe `_DEFERRED_REST_S` before it has to rest, so that a few changes in
# quick succession are each told at once.
_REST_FACTOR = 6
_DEFERRED_REST_S, _MIN_REST_S, _MAX_REST_S = 1, 0.02, 10


@dataclass
class Reading:
    """A repository's state at one moment, or the reason why it could not be read."""

    began: float
    whereabouts: Whereabouts | None = None
    # This is the summary of lost work, which like the whereabouts can change without any event.
    losses: object = None
    state: RepoState | None = None
    problem: str | None = None
    # When the work on this reading last ended, and how long that work has taken in all.
    ended: float = 0
    cost_s: float = 0

    async def view_for(self, caller: Caller) -> tuple[View, str | None]:
        """Return the worktrees as this subscriber sees them, and the problem, if there is one."""
        if self.state is None:
            return View(), self.problem
        began = time.monotonic()
        try:
            return await self.state.view_for(caller), None
        except Exception as error:
            return View(), _report(error, str(self.state.repo.here))
        finally:
            # Subscribers wait for each other here, and that time must count only once.
            self.add_cost(max(began, self.ended))

    def add_cost(self, since: float) -> None:
        self.ended = time.monotonic()
        self.cost_s += self.ended - since

    def running_claimants(self) -> set[int]:
        """Return the listed processes that still run, of those that have only made a claim."""
        rows = self.state.listing.entries if self.state else ()
        pids = (agent.pid for row in rows for agent in row.agents if agent.name == "claim")
        return set(filter(process_start_id, pids))

    def shows_ended_landing(self) -> bool:
        """Return whether a landing that was in the queue has ended, perhaps by being killed."""
        landings = self.state.listing.landings if self.state else ()
        try:
            return not all(each.is_live() for each in landings)
        except OSError:
            return True


class RepoFeed:
    """Reads one repository whenever it changes, and hands each reading to every subscriber."""

    def __init__(self, context: RequestContext, git_dir: str, path: str, pr: bool | None) -> None:
        self._context, self._git_dir, self.path = context, git_dir, path
        self._pr = pr
        self._changed = Wakeup()
        self._reader = anyio.Lock()
        self._latest: Reading | None = None
        # This stays set if the subscriber that noticed a change is cancelled before it has read.
        self._is_outdated = False
        self._claimants: set[int] = set()
        self._rest_owed_until = self._next_idle_reading = 0.0
        self._check_cost_s = 0.0
        listen_for_session_changes(self._changed)

    async def read_now(self) -> Reading:
        """Read for a new subscriber, whose first answer must show every change made before it."""
        reading = await self._read(None, set())
        self._latest = self._latest or reading
        # Changes are found by comparing with `_latest`. An agent that only this reading has seen
        # could otherwise leave again without the new subscriber being told.
        ours, latest = reading.whereabouts, self._latest.whereabouts
        if ours and (not latest or ours.differs_from(latest)):
            self._changed.wake()
        self._claimants |= reading.running_claimants()
        return reading

    async def reading_after(self, seen: Reading) -> Reading:
        """Wait until there is a reading that began later than `seen` did."""
        assert self._latest
        if self._latest.began <= seen.began:
            async with self._reader:
                if (last := self._latest).began <= seen.began:
                    await self._rest_after(last)
                    await self._wait_for_change(last)
                    self._latest = await self._read(last.state, self._due_for_rereading(last))
                    self._is_outdated, self._claimants = False, self._latest.running_claimants()
                    self._owe_rest(last, self._latest)
        return self._latest

    async def _read(self, earlier: RepoState | None, read_anyway: set[WorktreeFacts]) -> Reading:
        context, reading = self._context, Reading(time.monotonic())
        try:
            repo = await context.repo_source.open(await context.git(), self.path)
            if repo.here.common_dir != self._git_dir:
                raise operational_failure(f"{self.path} is no longer that repository", "")
            facts = await read_repo_facts(
                repo,
                earlier.facts if earlier else None,
                read_anyway=read_anyway,
                changed=self._changed,
                requests=await self._known_requests(repo),
            )
            # These come before the listing, so that a change in between leads to a new reading.
            scan = scan_for(facts)
            worktrees = [each.worktree for each in facts.worktrees]
            reading.whereabouts = Whereabouts(scan, worktrees, facts.bases)
            reading.losses = await context.shared.snapshots.losses.read()
            lost = await roots_with_lost_work(context.shared.snapshots, repo)
            listing = await build_listing(repo, facts, scan, NO_CALLER, lost)
            reading.state = RepoState(repo, facts, scan, listing, context.shared.tasks, earlier)
        except Exception as error:
            reading.problem = _report(error, self.path)
        reading.add_cost(reading.began)
        return reading

    async def _known_requests(self, repo: Repo) -> BranchRequests:
        """Never wait for the forge. Its answer leads to a new reading, as any change does."""
        if not await wants_requests(repo, self._pr):
            return NO_REQUESTS
        caller, answers = self._context.caller, self._context.shared.forge_answers
        ask = partial(answers.answer, patience=Patience.NONE, on_renewal=self._changed.wake)
        return await read_branch_requests(repo, Login.of(caller.env, caller.env_is_own), ask)

    def _due_for_rereading(self, last: Reading) -> set[WorktreeFacts]:
        """Return the facts to read again although no event concerns them.

        Those that failed may work now. The others take turns, one at a time, so that a change that
        raises no event is found in the end without a burst of work.
        """
        if not last.state or time.monotonic() < self._next_idle_reading:
            return set()
        self._next_idle_reading = time.monotonic() + _idle_interval_s(last)
        facts = last.state.facts.worktrees
        failed = {each for each in facts if not each.is_complete}
        return {min(facts, key=lambda each: each.began), *failed}

    def _owe_rest(self, previous: Reading, reading: Reading) -> None:
        # One costly reading among cheap ones, as after a base branch has moved, delays nothing.
        owed_s = min(min(previous.cost_s, reading.cost_s) * _REST_FACTOR, _MAX_REST_S)
        self._rest_owed_until = max(self._rest_owed_until, reading.began) + owed_s

    async def _rest_after(self, last: Reading) -> None:
        until = max(self._rest_owed_until - _DEFERRED_REST_S, last.ended + _MIN_REST_S)
        await anyio.sleep(max(until - time.monotonic(), 0))

    async def _wait_for_change(self, last: Reading) -> None:
        while not self._is_outdated:
            pause_s = max(self._check_cost_s * _CHECK_FACTOR, _MIN_CHECK_PAUSE_S)
            with anyio.move_on_after(min(pause_s, _MAX_CHECK_PAUSE_S)):
                await self._changed.wait()
                self._is_outdated = True
            if self._is_outdated:
                await anyio.sleep(_SETTLE_S)
                # The reading that follows covers whatever woke us meanwhile.
                self._changed.clear()
            elif time.monotonic() > last.began + _idle_interval_s(last):
                self._is_outdated = True
            else:
                self._is_outdated = await self._has_changed_without_event(last)

    async def _has_changed_without_event(self, last: Reading) -> bool:
        if not last.whereabouts:
            return False
        began = time.thread_time()
        has_moved = last.whereabouts.is_outdated()
        self._check_cost_s = time.thread_time() - began
        if has_moved or not all(map(process_start_id, self._claimants)):
            return True
        if last.shows_ended_landing():
            return True
        return await self._context.shared.snapshots.losses.read() != last.losses


def _idle_interval_s(last: Reading) -> float:
    count = len(last.state.facts.worktrees) if last.state else 0
    return min(last.cost_s * _IDLE_FACTOR, _MAX_IDLE_S * max(count / _WORKTREES_PER_MAX_IDLE, 1))


def _report(error: Exception, path: str) -> str:
    log_error("subscription", error, path=path)
    return as_reported_failure(error, "subscribe").message
