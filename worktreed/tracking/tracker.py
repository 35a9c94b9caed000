"""The daemon's source of facts: a cache for each repository that has been asked about."""

import os
import sys
import time
from functools import partial
from typing import TYPE_CHECKING

from worktreed.base.boundaries import error_boundary
from worktreed.base.errors import describe
from worktreed.base.logs import log
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning
from worktreed.git import discovery
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking.facts import DirectRepo, Repo, RepoReport
from worktreed.tracking.repo_cache import CachedRepo, RepoCache
from worktreed.tracking.topics import EVERYTHING
from worktreed.tracking.tree_cache import SharedResources
from worktreed.watch.mounts import Mounts
from worktreed.watch.portable import PortableWatcher
from worktreed.watch.watcher import Watcher

if TYPE_CHECKING or sys.platform == "linux":
    from worktreed.watch.inotify import InotifyWatcher, WatchBudget

# Callers whose environments differ in a way that git notices each get a cache, up to this many.
_MAX_ENVIRONMENTS = 3
_MAX_PATHS = 16_384


class Tracker:
    def __init__(self, supervisor: Supervisor, tuning: Tuning) -> None:
        self._supervisor = supervisor
        self._tuning = tuning
        self._mounts = Mounts()
        self._surroundings = SharedResources(tuning, self._mounts, self._make_room)
        wanted = tuning.watcher != "watchfiles" and sys.platform == "linux"
        self._budget = WatchBudget(tuning.max_watches) if wanted else None
        self._caches: dict[str, list[RepoCache]] = {}
        # Only a guess at where to look first: the cache's own places check it.
        self._last_found: dict[tuple[object, str], RepoCache] = {}

    async def open(self, git: Git, path: str, *, fresh: bool = False) -> Repo:
        if fresh:
            location = await discovery.locate(git, path)
            # Whoever asks for this doubts the cache, and the next answer must not go back on it.
            for doubted in self._caches.get(location.common_dir, ()):
                doubted.watch.touch(EVERYTHING)
            return DirectRepo(git, location)

        self._follow_mounts()
        key = git.fingerprint, path
        cache = self._last_found.get(key)
        if cache and not cache.closed and not self._due_another_try(cache):
            await cache.barrier()
            location = await cache.places.locate(path)
            if location.common_dir == cache.watch.common_dir:
                cache.asked_at = time.monotonic()
                return CachedRepo(cache, git, location)
        else:
            location = await discovery.locate(git, path)

        if (cache := self._cache_for(git, location)) is None:
            return DirectRepo(git, location)
        if len(self._last_found) >= _MAX_PATHS:
            self._last_found.clear()
        self._last_found[key] = cache
        cache.asked_at = time.monotonic()
        cache.places.note(path, location)
        cache.watch.poll()
        return CachedRepo(cache, git, location)

    def forget(self, path: str) -> None:
        for cache in self._all():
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
        self._follow_mounts()
        for cache in self._all():
            await cache.settle()
        self.tidy()

    def tidy(self) -> None:
        for cache in self._all():
            with error_boundary("cache_tidy", path=cache.watch.common_dir):
                if cache.watch.watcher.exact and not os.path.isdir(cache.watch.common_dir):
                    self._close(cache)
                else:
                    cache.trim()
        self._last_found = {k: v for k, v in self._last_found.items() if v.places.knows(k[1])}

    def budget(self) -> tuple[int, int | None]:
        """The watches in use, and the most that may be."""
        return (self._budget.used, self._budget.most) if self._budget else (0, None)

    def report(self) -> list[RepoReport]:
        return [cache.report() for cache in self._all() if not cache.closed]

    def _all(self) -> list[RepoCache]:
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

    def _due_another_try(self, cache: RepoCache) -> bool:
        return cache.watch.problem is not None and self._is_idle(cache.opened_at)

    def _follow_mounts(self) -> None:
        if points := self._mounts.moved_points():
            for cache in self._all():
                if any(map(cache.overlaps, points)):
                    self._close(cache)

    def _cache_for(self, git: Git, location: Location) -> RepoCache | None:
        common_dir = location.common_dir
        if location.linked and os.path.dirname(location.git_dir) != f"{common_dir}/worktrees":
            return None
        for cache in list(self._caches.get(common_dir, ())):
            if cache.closed or self._due_another_try(cache):
                self._close(cache)
            elif cache.watch.git.fingerprint == git.fingerprint:
                return cache
        if len(others := self._caches.get(common_dir, [])) >= _MAX_ENVIRONMENTS:
            least_used = min(others, key=lambda cache: cache.asked_at)
            if not self._is_idle(least_used.asked_at):
                return None
            self._close(least_used)
        try:
            watcher = self._watcher_for(common_dir)
        except OSError as error:
            log.warning("watch.unavailable", path=common_dir, reason=describe(error))
            return None
        cache = RepoCache(git, common_dir, watcher, self._surroundings, self._supervisor)
        self._caches.setdefault(common_dir, []).append(cache)
        log.info("watch.started", path=common_dir, watcher=watcher.name)
        return cache

    def _watcher_for(self, common_dir: str) -> Watcher:
        local = self._mounts.is_local(common_dir)
        if local and self._budget:
            return InotifyWatcher(self._budget)
        return PortableWatcher(polling=not local)

    def _make_room(self, watches: int, asked_before: float) -> bool:
        trees = [(tree, cache) for cache in self._all() for tree in cache.trees.values()]
        freed = 0
        for tree, cache in sorted(trees, key=lambda pair: pair[0].asked_at):
            if (
                freed >= watches
                or tree.asked_at >= asked_before
                or not self._is_idle(tree.asked_at)
            ):
                break
            freed += tree.watch.watch_count()
            cache.drop(tree)
        return freed > 0
