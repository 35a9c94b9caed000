"""Caches one worktree's status, and refreshes it in the background after files change.

The cached status is used only while the watch is *trusted*: its backend misses no event, and every
directory that matters is watched. Otherwise each request runs git. Names that end in `_at` hold
either seconds of `time.monotonic` or a time of the logical clock in memo.py.
"""

import copy
import os
import time
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import anyio

from worktreed.base.error_boundaries import error_boundary
from worktreed.base.errors import Failure, describe
from worktreed.base.logs import log
from worktreed.base.paths import read_text
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup
from worktreed.base.tuning import Tuning
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, possible_full_names
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import Topics
from worktreed.tracking.first_watch_queue import FirstWatchQueue
from worktreed.tracking.held_index import HeldIndexes
from worktreed.tracking.memo import Memo, logical_now
from worktreed.tracking.partial_status import PartialStatus
from worktreed.tracking.repo import Derivation, TreeReport
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.tree_watch import TreeWatch
from worktreed.watch.fsmonitor_backend import MonitorWatcher
from worktreed.watch.mounts import Mounts
from worktreed.watch.stat_backend import StatWatcher
from worktreed.watch.watcher import CannotWatch, OverBudget, Watcher

Value = TypeVar("Value")

_SETTLE_S = 0.05
_MAX_SETTLE_ROUNDS = 20
# After a background refresh, the task rests this many times as long as the refresh took. The rest
# doubles each time that it passes without a request.
_REST_FACTOR = 10
_MAX_REST_S = 60
_AFTER_REFRESH_EXPIRY_S = 1800


@dataclass(frozen=True)
class SharedResources:
    """The settings and services that all of the daemon's caches share."""

    tuning: Tuning
    mounts: Mounts
    # This function tries to free the given number of watches, from idle worktrees that were last
    # used before the given time. It returns whether it freed any.
    free_watches: Callable[[int, float], bool]
    held_indexes: HeldIndexes
    supervisor: Supervisor


class TreeCache:
    """One worktree's cached status, and the values that are derived from that status."""

    def __init__(
        self,
        repo_watch: RepoWatch,
        watcher: Watcher,
        git: Git,
        location: Location,
        resources: SharedResources,
    ) -> None:
        self.location = location
        # This is the Git that read the cached status. Background refreshes use it too.
        self.git = git
        # This is the Git of the last read, even if that read failed.
        self._last_tried_git = git
        self.last_used_at = time.monotonic()
        self.wakeup = Wakeup()
        self._listeners: weakref.WeakSet[Wakeup] = weakref.WeakSet()
        self.cancel_scope = anyio.CancelScope()
        self._repo_watch = repo_watch
        self._watcher = watcher
        self.monitor: MonitorWatcher | None = None
        # `stat` suits only git directories. The tree is left to git's fsmonitor, and to watchfiles
        # for as long as no monitor answers.
        if isinstance(watcher, StatWatcher):
            self._watcher = watcher.wake_ups
            on_loss = partial(self._switch_to, watcher.wake_ups)
            self.monitor = MonitorWatcher(
                git, location, watcher, resources.supervisor, resources.tuning, on_loss
            )
        self._resources = resources
        self._status: Memo[Status] = Memo()
        self._ref_topics = cache_topics.REFS
        self._checked_at = time.monotonic()
        self._recheck_due = False
        # If watching has stopped, this holds the reason and the time.
        self._problem: tuple[str, float] | None = None
        self._requested = Wakeup()
        self._catching_up = anyio.Lock(fast_acquire=True)
        self._full_refreshes = self._partial_refreshes = 0
        self._derived: dict[object, tuple[Status, Memo[Any]]] = {}
        # This holds the job to run after each refresh, and the time at which the job expires.
        self._after_refresh: tuple[Callable[[], Awaitable[None]], float] | None = None
        self._after_refresh_ran_at = 0
        self._start_watch()

    def _start_watch(self) -> None:
        resources = self._resources
        self.watch = TreeWatch(
            self._repo_watch, self._watcher, resources.mounts, self.location, self.note_change
        )
        self._partial = PartialStatus(
            self.watch, resources.tuning.partial_files, resources.held_indexes
        )

    def _switch_to(self, watcher: Watcher) -> None:
        """Start again with another backend. Nothing that is cached counts as current after this."""
        self._watcher = watcher
        if not self._problem:
            self.watch.close()
            self._partial.close()
            self._start_watch()
            self.note_change()

    def listen(self, wakeup: Wakeup) -> None:
        """Implement `Repo.listen`. A watch that was put off is now needed."""
        self._listeners.add(wakeup)
        if not self.watch.complete:
            self.wakeup.wake()

    def note_change(self) -> None:
        self.wakeup.wake()
        for listener in self._listeners or ():
            listener.wake()

    def close(self) -> None:
        self.note_change()
        self.cancel_scope.cancel()
        self._stop_watch("no longer watched")
        if self.monitor:
            self.monitor.close()

    def _stop_watch(self, reason: str) -> None:
        self._problem = reason, time.monotonic()
        self.watch.close()
        self._partial.close()

    def _has_collected(self, polled_ns: int) -> bool:
        return not self.monitor or self.monitor.has_collected(polled_ns)

    async def status(self, git: Git, polled_ns: int) -> Status:
        """Return the status as `git` would give it.

        The caller polled the repository at `polled_ns`, a time of `time.monotonic_ns`.
        """
        self.last_used_at = time.monotonic()
        if self.monitor:
            await self.monitor.collect(polled_ns)
        self.watch.poll()
        if self._trusted() and self._status.began > self._last_change():
            status = self._status.value
            if git.search_path != self.git.search_path and not await self._gives_same_status(git):
                status = await self._read_shared(git, logical_now)
        else:
            status = await self._refreshed(git)
        self._requested.wake()
        if self.last_used_at - self._checked_at > self._resources.tuning.recheck_seconds:
            self._recheck_due = True
            self.wakeup.wake()
        return status

    @property
    def was_read(self) -> bool:
        return self._full_refreshes > 0

    def note_direct_status(self) -> None:
        """Count a status that a request has read by itself, and start watching as after any."""
        self._full_refreshes += 1
        self.wakeup.wake()

    def is_unchanged_since(self, since: int, polled_ns: int) -> bool:
        """Implement `Repo.is_unchanged_since`. The caller has polled the repository."""
        self.last_used_at = time.monotonic()
        self.watch.poll()
        return self._trusted() and self._has_collected(polled_ns) and since > self._last_change()

    def touched_since(self, since: int, polled_ns: int) -> tuple[int, set[str] | None]:
        """Implement `Repo.touched_since`. The caller has polled the repository."""
        self.last_used_at = time.monotonic()
        self.watch.poll()
        if not (self._trusted() and self._has_collected(polled_ns)):
            return logical_now(), None
        if since > self._last_change():
            return logical_now(), set()
        head = (*cache_topics.of_head(self.location), *self._ref_topics)
        if since < max(self.watch.last_full_invalidation(), self._repo_watch.last_change(head)):
            return logical_now(), None
        return logical_now(), self.watch.dirs.touched_since(since)

    async def background_status(self) -> Status:
        """Return the status for background work, which must not count as use of the worktree."""
        return await self._read_shared(self.git, self._changed_at)

    async def cached_until_files_change(
        self, git: Git, status: Status, read: Derivation[Value]
    ) -> Value:
        """Return the result of `read`, which is cached for as long as `status` is current.

        That is safe because any change to a file produces a new status object.
        """
        if read not in self._derived or self._derived[read][0] is not status:
            self._derived[read] = status, Memo()
        memo: Memo[Value] = self._derived[read][1]
        return await memo.get(lambda: 0, partial(read, git, self.location, status))

    def run_after_refresh(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` after each refresh, until nobody has called this method for a long while."""
        self.last_used_at = time.monotonic()
        self._after_refresh = work, self.last_used_at + _AFTER_REFRESH_EXPIRY_S
        if self._has_work():
            self.wakeup.wake()

    def _after_refresh_is_due(self) -> bool:
        if not self._after_refresh or time.monotonic() > self._after_refresh[1]:
            return False
        return self._after_refresh_ran_at < max(self._repo_watch.any_changed_at, self._status.began)

    async def _refreshed(self, git: Git) -> Status:
        idle_seconds = self._resources.tuning.idle_seconds
        retry = self._problem and time.monotonic() - self._problem[1] > idle_seconds
        if retry and not self.cancel_scope.cancel_called:
            self._problem = None
            self._start_watch()
        # Completing the watch first is worth its cost only if that can avoid a full status.
        began = self._status.began
        self._partial.follow_index()
        may_avoid_full_status = self._partial.can_update(began) or began > self._last_change()
        if (
            may_avoid_full_status
            and self.watch.exact
            and not self.watch.dirs.watches.needs_full_scan
        ):
            await self._update_watch()
        status = await self._read_shared(git, self._changed_at)
        self.wakeup.wake()
        return status

    async def _read_shared(self, git: Git, changed_at: Callable[[], int]) -> Status:
        """Share another caller's read, unless that caller's PATH may have changed the result."""
        try:
            status = await self._status.get(changed_at, partial(self._read, git))
        except Failure:
            if git.search_path == self._last_tried_git.search_path:
                raise
        else:
            if await self._gives_same_status(git):
                return status
        return await read_status(git, self.location)

    async def _gives_same_status(self, git: Git) -> bool:
        """Return whether `git` is known to give the same status as `self.git` does."""
        if git.search_path == self.git.search_path:
            return True
        return self._trusted() and await self.watch.has_same_filters(git, self.git)

    def _trusted(self) -> bool:
        return self.watch.exact and self.watch.complete

    def _last_change(self) -> int:
        return max(self.watch.last_change(), self._repo_watch.last_change(self._ref_topics))

    def _changed_at(self) -> int:
        return self._last_change() if self._trusted() else logical_now()

    async def _read(self, git: Git | None = None) -> Status:
        # The Git is copied, since the PATH of the daemon's own Git can grow later.
        git = self._last_tried_git = copy.copy(git or self.git)
        status, began = None, logical_now()
        with self._repo_watch.reading(self._ref_topics):
            if self._status.began and await self._gives_same_status(git) and self._trusted():
                status = await self._partial.status(git, self._status.value, self._status.began)
            if status:
                self._partial_refreshes += 1
            else:
                status = await self._read_full_status(git)
        self.git = git
        if self.watch.exact:
            self._ref_topics = _ref_topics_of(self.location, status)
            self._partial.note_read(status, began, self._ref_topics)
        return status

    async def _read_full_status(self, git: Git) -> Status:
        began = time.monotonic()
        status = await read_status(git, self.location)
        self._full_refreshes += 1
        self._checked_at = began
        return status

    async def _update_watch(self, *, may_evict: bool = True) -> None:
        watch = self.watch
        if self._problem or watch.complete:
            return None
        self._partial.follow_index()
        try:
            await watch.update()
        except (CannotWatch, OSError) as error:
            if watch is not self.watch or self._problem:
                return None
            needed = max(len(watch.dirs.tracked.directories), watch.watch_count()) + 1
            evict = may_evict and isinstance(error, OverBudget)
            if evict and self._resources.free_watches(needed, self.last_used_at):
                return await self._update_watch(may_evict=False)
            reason = describe(error) if isinstance(error, OSError) else str(error)
            log.warning("watch.abandoned", path=self.location.root, reason=reason)
            self._stop_watch(reason)

    def _has_work(self) -> bool:
        if self._problem or not (self.was_read or self._after_refresh):
            return False
        if not self.watch.complete or (self.monitor and self.monitor.is_due_to_connect):
            return True
        return self.watch.exact and (
            self._recheck_due
            or self._status.began <= self._last_change()
            or self._partial.needs_index_map
            or (self._repo_watch.trusted and self._after_refresh_is_due())
        )

    async def catch_up(self, *, retry_now: bool = False) -> None:
        """Complete the watch, refresh the status and do any other pending background work.

        With `retry_now`, a monitor that has failed is tried again without the usual pause.
        """
        async with self._catching_up:
            if monitor := self.monitor:
                await monitor.collect(time.monotonic_ns())
                if monitor.is_due_to_connect or (monitor.problem and retry_now):
                    await monitor.connect()
                    if not monitor.problem:
                        self._switch_to(monitor)
            for _ in range(2):
                self._repo_watch.poll()
                self.watch.poll()
                await self._update_watch()
            if not self._trusted():
                return
            await self._status.get(self._changed_at, self._read)
            if self._recheck_due:
                await self._recheck()
            if self._trusted() and self._partial.needs_index_map:
                await self._partial.map_index()
                self._partial.note_read(self._status.value, self._status.began, self._ref_topics)
            if self._after_refresh and self._repo_watch.trusted and self._after_refresh_is_due():
                self._after_refresh_ran_at = logical_now()
                # A failure is only logged. The next request meets the same failure, and can report
                # it.
                with error_boundary("refresh", path=self.location.root):
                    await self._after_refresh[0]()

    async def _recheck(self) -> None:
        """Run a full status, to catch the changes that raise no event.

        Those are writes through a hard link outside the worktree, or through an open memory
        mapping.
        """
        self._recheck_due, self._checked_at = False, time.monotonic()
        if await self._read_full_status(self.git) != self._status.value:
            self.watch.dirs.invalidate_all()

    async def refresh_continuously(
        self, still_exists: Callable[[], Awaitable[bool]], first_watches: FirstWatchQueue
    ) -> None:
        """Refresh after each burst of changes. Return when the worktree is gone or git fails."""
        idle_rounds = 0
        while True:
            await self.wakeup.wait()
            if not self._has_work():
                continue
            await self._wait_for_quiet()
            await first_watches.wait(self.wakeup, self._is_watch_needed)
            await anyio.sleep(max(self.watch.paused_until() - time.monotonic(), 0))
            began = time.monotonic()
            try:
                # Locate the worktree again. Otherwise git would run on whatever has taken the
                # worktree's place.
                if not await still_exists():
                    return
                await self.catch_up()
            except Failure as failure:
                log.info("refresh.failed", path=self.location.root, cause=failure.message)
                return
            rest_s = (time.monotonic() - began) * _REST_FACTOR * 2**idle_rounds
            with anyio.move_on_after(min(rest_s, _MAX_REST_S)) as resting:
                await self._requested.wait()
            idle_rounds = min(idle_rounds + 1, 16) if resting.cancelled_caught else 0

    def _is_watch_needed(self) -> bool:
        """Return whether someone waits for this worktree's events, or has asked about it again."""
        return bool(self._listeners or self._after_refresh or self._full_refreshes != 1)

    async def _wait_for_quiet(self) -> None:
        for _ in range(_MAX_SETTLE_ROUNDS):
            before = self._last_change()
            await anyio.sleep(_SETTLE_S)
            if self._last_change() == before:
                return

    def report(self) -> TreeReport:
        reason: str | None
        if self._problem:
            reason = self._problem[0]
        elif self.monitor and self.monitor.problem:
            reason = self.monitor.problem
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
            changes=self.watch.dirs.changes,
            full_refreshes=self._full_refreshes,
            partial_refreshes=self._partial_refreshes,
        )


def _ref_topics_of(location: Location, status: Status) -> Topics:
    """Return the topics of the refs that a status was computed from.

    Depending on those alone keeps commits on other branches from invalidating the status. git names
    only the end of a chain of symbolic refs, so where there may be such a chain, every ref counts.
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
    return cache_topics.of_refs(*branch, *upstream) if direct else cache_topics.REFS
