"""Keeps the daemon's caches: one for each repository that a client has asked about."""

import os
import time
from functools import partial
from typing import TYPE_CHECKING

from worktreed.base.error_boundaries import error_boundary
from worktreed.base.errors import describe
from worktreed.base.logs import log
from worktreed.base.paths import is_within
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning
from worktreed.git import discovery
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.system.file_events import HAS_INOTIFY, PREFERS_INOTIFY
from worktreed.tracking.cache_topics import GLOBAL_INVALIDATION
from worktreed.tracking.held_index import HeldIndexes
from worktreed.tracking.repo import DirectRepo, Repo, RepoReport
from worktreed.tracking.repo_cache import CachedRepo, RepoCache
from worktreed.tracking.tree_cache import SharedResources
from worktreed.watch.mounts import Mounts
from worktreed.watch.stat_backend import StatWatcher
from worktreed.watch.watcher import Watcher
from worktreed.watch.watchfiles_backend import PortableWatcher

if TYPE_CHECKING or HAS_INOTIFY:
    from worktreed.watch.inotify import InotifyWatcher, WatchBudget

# Callers whose environments differ in a way that git notices each get their own cache of a
# repository, up to this many.
_MAX_ENVIRONMENTS = 3
_MAX_PATHS = 16_384
# Each cache takes one of the user's inotify instances, of which Linux grants 128 by default.
_MAX_CACHES_IN_PASSING = 16


class Tracker:
    """The daemon's RepoSource. It creates and closes the caches, and shares watches among them."""

    def __init__(self, supervisor: Supervisor, tuning: Tuning) -> None:
        self._supervisor = supervisor
        self._tuning = tuning
        self._mounts = Mounts()
        self._resources = SharedResources(
            tuning, self._mounts, self._free_watches, HeldIndexes(), supervisor
        )
        wanted = "inotify" if tuning.watcher == "auto" and PREFERS_INOTIFY else tuning.watcher
        use_inotify = wanted == "inotify" and HAS_INOTIFY
        self._budget = WatchBudget(tuning.max_watches) if use_inotify else None
        self._caches: dict[str, list[RepoCache]] = {}
        # This is only a guess at which cache to try first. That cache's LocationCache checks the
        # guess.
        self._last_found: dict[tuple[object, str], RepoCache] = {}
        # These are hashes of such keys, which also cover the paths that are in no repository.
        self._requested: set[int] = set()

    async def open(
        self, git: Git, path: str, *, fresh: bool = False, in_passing: bool = False
    ) -> Repo:
        if fresh:
            location = await discovery.locate(git, path)
            # A caller that asks for a fresh answer doubts the cache. Invalidate the cache, so that
            # the next cached answer cannot be older than this one.
            for outdated in self._caches.get(location.common_dir, ()):
                outdated.watch.mark_changed(GLOBAL_INVALIDATION)
            return DirectRepo(git, location)

        self._close_caches_on_changed_mounts()
        key = git.fingerprint, path
        cache = self._last_found.get(key)
        if cache and not cache.closed and not self._should_retry_watch(cache):
            await cache.barrier()
            location = await cache.locations.locate(path)
            if location.common_dir == cache.watch.common_dir:
                cache.mark_used(in_passing=in_passing)
                return CachedRepo(cache, git, location)
        else:
            location = await discovery.locate(git, path)

        if (cache := self._cache_for(git, location)) is None:
            return DirectRepo(git, location)
        if len(self._last_found) >= _MAX_PATHS:
            self._last_found.clear()
        self._last_found[key] = cache
        cache.mark_used(in_passing=in_passing)
        self._close_surplus_caches_in_passing()
        cache.locations.add(path, location)
        cache.watch.poll()
        return CachedRepo(cache, git, location)

    def note_request(self, git: Git, path: str) -> bool:
        key = git.fingerprint, path
        if key in self._last_found or hash(key) in self._requested:
            return False
        if len(self._requested) >= _MAX_PATHS:
            self._requested.clear()
        self._requested.add(hash(key))
        checkouts = (location for cache in self._all_caches() for location in cache.trees)
        return not any(is_within(path, str(location)) for location in checkouts)

    def forget(self, path: str) -> None:
        for cache in self._all_caches():
            if cache.watch.common_dir == path:
                self._close(cache)
            for tree in [tree for tree in cache.trees.values() if tree.location.root == path]:
                cache.drop(tree)

    def warm(self, git: Git, path: str) -> None:
        # A failure is not retried here: the first request for that worktree warms it instead.
        self._supervisor.run_once("warming", partial(self._warm, git, path), path=path)

    async def _warm(self, git: Git, path: str) -> None:
        repo = await self.open(git, path)
        for worktree in await repo.worktrees():
            with error_boundary("warming", path=worktree.path):
                if location := await repo.checkout_of(worktree):
                    await repo.status(location)

    async def settle(self) -> None:
        """Finish all pending background work on the caches."""
        self._close_caches_on_changed_mounts()
        for cache in self._all_caches():
            await cache.settle()
        self.tidy()

    def tidy(self) -> None:
        """Close the caches of deleted repositories, and trim the other caches."""
        self._resources.held_indexes.release_quiet()
        for cache in self._all_caches():
            with error_boundary("cache_tidy", path=cache.watch.common_dir):
                if cache.watch.watcher.exact and not os.path.isdir(cache.watch.common_dir):
                    self._close(cache)
                else:
                    cache.trim()
        self._last_found = {k: v for k, v in self._last_found.items() if v.locations.knows(k[1])}

    def budget(self) -> tuple[int, int | None]:
        """Return the number of inotify watches in use, and their limit if inotify is used."""
        return (self._budget.used, self._budget.limit) if self._budget else (0, None)

    def report(self) -> list[RepoReport]:
        return [cache.report() for cache in self._all_caches() if not cache.closed]

    def _all_caches(self) -> list[RepoCache]:
        return [cache for caches in self._caches.values() for cache in caches]

    def _close(self, cache: RepoCache) -> None:
        cache.close()
        caches = self._caches[cache.watch.common_dir]
        caches.remove(cache)
        if not caches:
            del self._caches[cache.watch.common_dir]
        self._last_found = {k: v for k, v in self._last_found.items() if v is not cache}

    def _is_idle(self, since: float) -> bool:
        return time.monotonic() - since > self._tuning.idle_seconds

    def _should_retry_watch(self, cache: RepoCache) -> bool:
        """Return whether watching failed long enough ago to try again with a new cache."""
        return cache.watch.problem is not None and self._is_idle(cache.opened_at)

    def _close_surplus_caches_in_passing(self) -> None:
        caches = [cache for cache in self._all_caches() if cache.is_used_only_in_passing]
        for cache in sorted(caches, key=lambda each: each.last_used_at)[:-_MAX_CACHES_IN_PASSING]:
            self._close(cache)

    def _close_caches_on_changed_mounts(self) -> None:
        if points := self._mounts.changed_points():
            for cache in self._all_caches():
                if any(map(cache.overlaps, points)):
                    self._close(cache)

    def _cache_for(self, git: Git, location: Location) -> RepoCache | None:
        """Find or create the cache for this caller. Return None if git must be asked directly."""
        common_dir = location.common_dir
        if location.linked and os.path.dirname(location.git_dir) != f"{common_dir}/worktrees":
            return None
        for cache in list(self._caches.get(common_dir, ())):
            if cache.closed or self._should_retry_watch(cache):
                self._close(cache)
            elif cache.watch.git.fingerprint == git.fingerprint:
                return cache
        if len(others := self._caches.get(common_dir, [])) >= _MAX_ENVIRONMENTS:
            least_used = min(others, key=lambda cache: cache.last_used_at)
            if not self._is_idle(least_used.last_used_at):
                return None
            self._close(least_used)
        try:
            watcher = self._watcher_for(common_dir)
        except OSError as error:
            log.warning("watch.unavailable", path=common_dir, reason=describe(error))
            return None
        cache = RepoCache(git, common_dir, watcher, self._resources)
        self._caches.setdefault(common_dir, []).append(cache)
        log.info("watch.started", path=common_dir, watcher=watcher.name)
        return cache

    def _watcher_for(self, common_dir: str) -> Watcher:
        local = self._mounts.is_local(common_dir)
        if local and self._budget:
            return InotifyWatcher(self._budget)
        if local and self._tuning.watcher != "watchfiles":
            return StatWatcher()
        return PortableWatcher(polling=not local)

    def _free_watches(self, watches: int, used_before: float) -> bool:
        """Drop idle worktrees, the longest idle first, until this many watches are free.

        Return whether any watch was freed.
        """
        trees = [(tree, cache) for cache in self._all_caches() for tree in cache.trees.values()]
        freed = 0
        for tree, cache in sorted(trees, key=lambda pair: pair[0].last_used_at):
            if (
                freed >= watches
                or tree.last_used_at >= used_before
                or not self._is_idle(tree.last_used_at)
            ):
                break
            freed += tree.watch.watch_count()
            cache.drop(tree)
        return freed > 0
