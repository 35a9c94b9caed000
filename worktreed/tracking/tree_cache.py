"""One worktree's status, kept current."""

import copy
import os
import time
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import anyio

from worktreed.base.boundaries import error_boundary
from worktreed.base.errors import Failure, describe
from worktreed.base.logs import log
from worktreed.base.paths import read_text
from worktreed.base.tasks import Wakeup
from worktreed.base.tuning import Tuning
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, possible_full_names
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status
from worktreed.tracking import topics
from worktreed.tracking.facts import Derivation, TreeReport
from worktreed.tracking.memo import Memo, now
from worktreed.tracking.partial_status import PartialStatus
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.topics import Topics
from worktreed.tracking.tree_watch import TreeWatch
from worktreed.watch.mounts import Mounts
from worktreed.watch.watcher import CannotWatch, OverBudget, Watcher

Value = TypeVar("Value")

_SETTLE_S = 0.05
_MAX_SETTLE_ROUNDS = 20
# Background work rests this many times as long as it ran, and twice that each time nobody asked.
_REST_FACTOR = 10
_MAX_REST_S = 60
_FOLLOWED_S = 1800


@dataclass(frozen=True)
class SharedResources:
    """What all of the daemon's caches share."""

    tuning: Tuning
    mounts: Mounts
    # Tries to free this many watches from idle worktrees last asked before this time.
    make_room: Callable[[int, float], bool]


class TreeCache:
    def __init__(
        self,
        repo: RepoWatch,
        watcher: Watcher,
        git: Git,
        location: Location,
        surroundings: SharedResources,
    ) -> None:
        self.location = location
        # The git that read the cached status. Background refreshes use it too.
        self.git = git
        # The git of the last read, even if that failed.
        self._last_tried_git = git
        self.asked_at = time.monotonic()
        self.bell = Wakeup()
        self.listeners: weakref.WeakSet[Wakeup] = weakref.WeakSet()
        self.scope = anyio.CancelScope()
        self._repo = repo
        self._watcher = watcher
        self._surroundings = surroundings
        self._status: Memo[Status] = Memo()
        self._ref_topics = topics.REFS
        self._checked_at = time.monotonic()
        self._recheck_due = False
        self._problem: tuple[str, float] | None = None
        self._asked = Wakeup()
        self._catching_up = anyio.Lock(fast_acquire=True)
        self._full_refreshes = self._partial_refreshes = 0
        self._derived: dict[object, tuple[Status, Memo[Any]]] = {}
        self._follower: tuple[Callable[[], Awaitable[None]], float] | None = None
        self._followed_at = 0
        self._start_watch()

    def _start_watch(self) -> None:
        shared = self._surroundings
        self.watch = TreeWatch(
            self._repo, self._watcher, shared.mounts, self.location, self.note_change
        )
        self._partial = PartialStatus(self.watch, shared.tuning.partial_files)

    def note_change(self) -> None:
        self.bell.wake()
        for bell in self.listeners or ():
            bell.wake()

    def close(self) -> None:
        self.note_change()
        self.scope.cancel()
        self._stop_watch("no longer watched")

    def _stop_watch(self, reason: str) -> None:
        self._problem = reason, time.monotonic()
        self.watch.close()

    async def status(self, git: Git) -> Status:
        """As this git would give it. The repository has been polled since the request arrived."""
        self.asked_at = time.monotonic()
        self.watch.poll()
        if self._trusted() and self._status.began > self._last_change():
            status = self._status.value
            if git.search_path != self.git.search_path and not await self._answers_alike(git):
                status = await self._read_shared(git, now)
        else:
            status = await self._refreshed(git)
        self._asked.wake()
        if self.asked_at - self._checked_at > self._surroundings.tuning.recheck_seconds:
            self._recheck_due = True
            self.bell.wake()
        return status

    def touched_since(self, since: int) -> tuple[int, set[str] | None]:
        """The repository has been polled since the request arrived."""
        self.asked_at = time.monotonic()
        self.watch.poll()
        if not self._trusted():
            return now(), None
        if since > self._last_change():
            return now(), set()
        head = (*topics.of_head(self.location), *self._ref_topics)
        if since < max(self.watch.last_full_invalidation(), self._repo.last_change(head)):
            return now(), None
        return now(), self.watch.coverage.touched_since(since)

    async def status_unasked(self) -> Status:
        """For background work, which must not keep the worktree from counting as idle."""
        return await self._read_shared(self.git, self._changed_at)

    async def derive(self, git: Git, status: Status, read: Derivation[Value]) -> Value:
        """Any change to a file brings a new status, so what is read after one lasts as it does."""
        if read not in self._derived or self._derived[read][0] is not status:
            self._derived[read] = status, Memo()
        memo: Memo[Value] = self._derived[read][1]
        return await memo.get(lambda: 0, partial(read, git, self.location, status))

    def follow(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` after each refresh, until nobody has asked for it in a long while."""
        self.asked_at = time.monotonic()
        self._follower = work, self.asked_at + _FOLLOWED_S
        if self._has_work():
            self.bell.wake()

    def _follower_is_behind(self) -> bool:
        if not self._follower or time.monotonic() > self._follower[1]:
            return False
        return self._followed_at < max(self._repo.touched_at, self._status.began)

    async def _refreshed(self, git: Git) -> Status:
        idle_seconds = self._surroundings.tuning.idle_seconds
        retry = self._problem and time.monotonic() - self._problem[1] > idle_seconds
        if retry and not self.scope.cancel_called:
            self._problem = None
            self._start_watch()
        # Completing the watch first pays only if it can spare a full status.
        began = self._status.began
        spares = self._partial.can_follow(began) or began > self._last_change()
        if spares and self.watch.exact and not self.watch.coverage.watches.starts_over:
            await self._update_watch()
        status = await self._read_shared(git, self._changed_at)
        self.bell.wake()
        return status

    async def _read_shared(self, git: Git, changed_at: Callable[[], int]) -> Status:
        """Another caller's read will do, unless that caller's PATH may have changed the outcome."""
        try:
            status = await self._status.get(changed_at, partial(self._read, git))
        except Failure:
            if git.search_path == self._last_tried_git.search_path:
                raise
        else:
            if await self._answers_alike(git):
                return status
        return await read_status(git, self.location)

    async def _answers_alike(self, git: Git) -> bool:
        """Whether this git is known to give the same status as the one that filled the cache."""
        if git.search_path == self.git.search_path:
            return True
        return self._trusted() and await self.watch.filters_alike(git, self.git)

    def _trusted(self) -> bool:
        return self.watch.exact and self.watch.complete

    def _last_change(self) -> int:
        return max(self.watch.last_change(), self._repo.last_change(self._ref_topics))

    def _changed_at(self) -> int:
        return self._last_change() if self._trusted() else now()

    async def _read(self, git: Git | None = None) -> Status:
        # A copy, since the PATH of the daemon's own git can grow later.
        git = self._last_tried_git = copy.copy(git or self.git)
        status = None
        if self._status.began and await self._answers_alike(git) and self._trusted():
            status = await self._partial.status(git, self._status.value, self._status.began)
        if status:
            self._partial_refreshes += 1
        else:
            status = await self._read_everything(git)
        self.git = git
        if self.watch.exact:
            self._ref_topics = _refs_behind(self.location, status)
        return status

    async def _read_everything(self, git: Git) -> Status:
        began = time.monotonic()
        status = await read_status(git, self.location)
        self._full_refreshes += 1
        self._checked_at = began
        return status

    async def _update_watch(self, *, may_evict: bool = True) -> None:
        watch = self.watch
        if self._problem or watch.complete:
            return None
        try:
            await watch.update()
        except (CannotWatch, OSError) as error:
            if watch is not self.watch or self._problem:
                return None
            needed = max(len(watch.coverage.tracked.directories), watch.watch_count()) + 1
            evict = may_evict and isinstance(error, OverBudget)
            if evict and self._surroundings.make_room(needed, self.asked_at):
                return await self._update_watch(may_evict=False)
            reason = describe(error) if isinstance(error, OSError) else str(error)
            log.warning("watch.abandoned", path=self.location.root, reason=reason)
            self._stop_watch(reason)

    def _has_work(self) -> bool:
        if self._problem or not (self._status.began or self._follower):
            return False
        if not self.watch.complete:
            return True
        return self.watch.exact and (
            self._recheck_due
            or self._status.began <= self._last_change()
            or self._partial.wants_map
            or (self._repo.trusted and self._follower_is_behind())
        )

    async def catch_up(self) -> None:
        """Do now what the background would do."""
        async with self._catching_up:
            for _ in range(2):
                self._repo.poll()
                self.watch.poll()
                await self._update_watch()
            if not self._trusted():
                return
            await self._status.get(self._changed_at, self._read)
            if self._recheck_due:
                await self._recheck()
            if self._trusted() and self._partial.wants_map:
                await self._partial.map_index()
            if self._follower and self._repo.trusted and self._follower_is_behind():
                self._followed_at = now()
                # Whoever asks next meets the same failure, and can be told of it.
                with error_boundary("refresh", path=self.location.root):
                    await self._follower[0]()

    async def _recheck(self) -> None:
        """Catches what raises no event: writes through outside hard links and open mappings."""
        self._recheck_due, self._checked_at = False, time.monotonic()
        if await self._read_everything(self.git) != self._status.value:
            self.watch.coverage.reset()

    async def tend(self, still_here: Callable[[], Awaitable[bool]]) -> None:
        """Refresh as changes settle. Returns when the worktree is gone, or git fails in it."""
        unasked_rounds = 0
        while True:
            await self.bell.wait()
            if not self._has_work():
                continue
            await self._quiet()
            await anyio.sleep(max(self.watch.paused_until() - time.monotonic(), 0))
            began = time.monotonic()
            try:
                # Discovery again, or git would be aimed at whatever has taken the tree's place.
                if not await still_here():
                    return
                await self.catch_up()
            except Failure as failure:
                log.info("refresh.failed", path=self.location.root, cause=failure.message)
                return
            rest = (time.monotonic() - began) * _REST_FACTOR * 2**unasked_rounds
            with anyio.move_on_after(min(rest, _MAX_REST_S)) as resting:
                await self._asked.wait()
            unasked_rounds = min(unasked_rounds + 1, 16) if resting.cancelled_caught else 0

    async def _quiet(self) -> None:
        for _ in range(_MAX_SETTLE_ROUNDS):
            before = self._last_change()
            await anyio.sleep(_SETTLE_S)
            if self._last_change() == before:
                return

    def report(self) -> TreeReport:
        reason: str | None
        if self._problem:
            reason = self._problem[0]
        elif not self.watch.exact:
            reason = "watchfiles may miss a change, so git answers"
        elif self.watch.complete:
            reason = None
        elif time.monotonic() < self.watch.paused_until():
            reason = "files are changing so fast that asking git costs less"
        else:
            reason = "the watches are not all in place yet"
        return TreeReport(
            path=self.location.require_root(),
            cached=reason is None,
            reason=reason,
            watches=self.watch.watch_count(),
            changes=self.watch.coverage.changes,
            full_refreshes=self._full_refreshes,
            partial_refreshes=self._partial_refreshes,
        )


def _refs_behind(location: Location, status: Status) -> Topics:
    """The refs that a status was computed from, so that other branches' commits don't stale it.

    git names only the end of a chain of symbolic refs. Where there may be one, every ref counts.
    """
    branch = [LOCAL + status.branch] if status.branch else []
    upstream = possible_full_names(status.upstream) if status.upstream else []
    try:
        head = read_text(f"{location.git_dir}/HEAD") or ""
        direct = head == f"ref: {branch[0]}\n" if branch else not head.startswith("ref:")
        for path in (f"{location.common_dir}/{ref}" for ref in upstream):
            if os.path.islink(path) or (read_text(path) or "").startswith("ref:"):
                direct = False
    except OSError:
        direct = False
    return topics.of_refs(*branch, *upstream) if direct else topics.REFS
