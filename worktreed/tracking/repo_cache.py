"""Caches the facts about one repository, and defines the `Repo` that answers from that cache.

Callers share a cache if their `Git.fingerprint` is the same. Their PATHs may still differ, so
whatever a request needs is read with that request's own `Git`.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Self, TypeVar, TypeVarTuple

import anyio

from worktreed.base.error_boundaries import error_boundary
from worktreed.base.errors import Failure
from worktreed.base.paths import is_within, names_in
from worktreed.base.tasks import Wakeup, map_concurrently
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import Topics
from worktreed.tracking.first_watch_queue import FirstWatchQueue
from worktreed.tracking.location_cache import LocationCache
from worktreed.tracking.memo import Memo, Memos
from worktreed.tracking.repo import Derivation, Repo, RepoReport
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.tree_cache import SharedResources, TreeCache
from worktreed.watch.watcher import Watcher
from worktreed.watch.watchfiles_backend import PortableWatcher

Value = TypeVar("Value")
Args = TypeVarTuple("Args")


# Where the cache never answers, a later request is no quicker, so git gets at least this long.
_MIN_UNCACHED_WAIT_S = 0.5


class RepoCache:
    """Holds one repository's watch, its cached facts and a TreeCache for each worktree."""

    def __init__(
        self,
        git: Git,
        common_dir: str,
        watcher: Watcher,
        resources: SharedResources,
    ) -> None:
        self.watch = RepoWatch(watcher, git, common_dir, self._notify_trees)
        self.locations = LocationCache(self.watch, resources.mounts)
        self.trees: dict[Location, TreeCache] = {}
        self.last_used_at = self.opened_at = time.monotonic()
        self.is_used_only_in_passing = True
        self.closed = False
        self.mounts = resources.mounts
        self._resources = resources
        self._supervisor = resources.supervisor
        self._memos = Memos()
        self._first_watches = FirstWatchQueue()
        self._cancel_scopes: list[anyio.CancelScope] = []
        # This watcher polls the worktrees that are on a network mount when the repository is not.
        self._polling_watcher: Watcher | None = None
        self._start_watcher(watcher)

    def mark_used(self, *, in_passing: bool) -> None:
        self.last_used_at = time.monotonic()
        self.is_used_only_in_passing &= in_passing

    async def barrier(self) -> None:
        """Invalidate the facts affected by every change that finished before this call."""
        self.watch.poll()
        await self.complete_watch()

    async def complete_watch(self) -> None:
        """Watch all of the git directory. Until that is done, every fact is read from git."""
        if self.watch.watcher.exact and not self.watch.complete:
            await self.watch.update()

    def close(self) -> None:
        self.closed = True
        for tree in list(self.trees.values()):
            self.drop(tree)
        self.watch.close()
        for scope in self._cancel_scopes:
            scope.cancel()

    def drop(self, tree: TreeCache) -> None:
        tree.close()
        if self.trees.get(tree.location) is tree:
            del self.trees[tree.location]
            self.locations.forget(tree.location)

    def trim(self) -> None:
        """Drop the least recently used memos, down to a number that suits the worktree count.

        Counting the worktrees is blocking I/O, so they are counted only on a local disk. On other
        disks no memo is ever current.
        """
        if self._memos.exceeds_capacity(1):
            local = self.watch.watcher.exact
            linked = names_in(f"{self.watch.common_dir}/worktrees") if local else []
            self._memos.trim_to_capacity(1 + len(linked))

    def overlaps(self, point: str) -> bool:
        """Return whether a mount at `point` would change what any of our paths leads to."""
        paths = [self.watch.common_dir, *map(str, self.trees), *self.locations.roots()]
        return any(is_within(path, point) or is_within(point, path) for path in paths)

    def tree(self, git: Git, location: Location) -> TreeCache | None:
        if self.closed or location.common_dir != self.watch.common_dir:
            return None
        return self.trees.get(location) or self._open_tree(git, location)

    async def status(self, git: Git, location: Location, polled_ns: int) -> Status:
        if (tree := self.tree(git, location)) is None:
            return await read_status(git, location)
        try:
            if tree.was_read:
                return await tree.status(git, polled_ns)
            with self._first_watches:
                return await tree.status(git, polled_ns)
        except Failure:
            # The worktree is dropped only if the PATHs match. Otherwise the fault may lie in this
            # caller's PATH, and not in the worktree.
            if git.search_path == tree.git.search_path:
                self.drop(tree)
            raise

    async def cached_by_topics(
        self,
        git: Git,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        if not self.watch.complete:
            await self.complete_watch()
        memos = self._memos
        memo: Memo[Value] = (
            memos.get_or_replace(read, args) if only_latest else memos.get_or_create((read, *args))
        )
        if memo.began > self.watch.changed_at(depends_on):
            return memo.value
        changed_at = partial(self.watch.changed_at, depends_on)

        async def read_for_cache() -> Value:
            with self.watch.reading(depends_on):
                return await read(git, *args)

        with contextlib.nullcontext() if memo.began else self._first_watches:
            return await memo.get(changed_at, read_for_cache)

    async def wait_at_most(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Implement `Repo.wait_at_most`. A failure is raised only if it comes in time."""
        ended, failures = anyio.Event(), list[Failure | OSError]()

        async def run() -> None:
            try:
                await work()
            except (Failure, OSError) as failure:
                failures.append(failure)
            finally:
                ended.set()

        self._supervisor.run_once("warming", run, path=self.watch.common_dir)
        with anyio.move_on_after(
            seconds if self.watch.watcher.exact else max(seconds, _MIN_UNCACHED_WAIT_S)
        ):
            await ended.wait()
        if failures:
            raise failures[0]

    async def settle(self) -> None:
        """Finish now the refreshes that the background tasks would do later."""
        await self.barrier()
        for tree in list(self.trees.values()):
            with contextlib.suppress(Failure):
                if await self._still_exists(tree):
                    await tree.catch_up(retry_now=True)
                    continue
            self.drop(tree)

    def report(self) -> RepoReport:
        trees = [tree.report() for tree in self.trees.values()]
        return RepoReport(self.watch.common_dir, self.watch.watcher.name, trees)

    def _notify_trees(self) -> None:
        for tree in self.trees.values():
            tree.note_change()

    def _start_watcher(self, watcher: Watcher) -> None:
        self._cancel_scopes.append(scope := anyio.CancelScope())

        async def run() -> None:
            with scope:
                with error_boundary("watch", path=self.watch.common_dir):
                    await watcher.run()
                # Events may have been lost, so the next request starts again with a new cache.
                self.close()

        self._supervisor.run_once("watch", run, path=self.watch.common_dir)

    def _open_tree(self, git: Git, location: Location) -> TreeCache:
        watcher = self.watch.watcher
        if watcher.exact and not self.mounts.is_local(location.require_root()):
            if self._polling_watcher is None:
                self._polling_watcher = PortableWatcher(polling=True)
                self._start_watcher(self._polling_watcher)
            watcher = self._polling_watcher
        tree = TreeCache(self.watch, watcher, git, location, self._resources)
        self.trees[location] = tree
        self._supervisor.run_once(
            "refresh", partial(self._keep_tree_fresh, tree), path=location.root
        )
        return tree

    async def _keep_tree_fresh(self, tree: TreeCache) -> None:
        """Keep the worktree's cache fresh, and drop it when that ends.

        The next request, or the next update for a subscriber, opens a dropped worktree again.
        """
        try:
            with tree.cancel_scope:
                async with anyio.create_task_group() as tasks:
                    if tree.monitor:
                        tasks.start_soon(tree.monitor.run)
                    still_exists = partial(self._still_exists, tree)
                    await tree.refresh_continuously(still_exists, self._first_watches)
                    tasks.cancel_scope.cancel()
        finally:
            self.drop(tree)

    async def _still_exists(self, tree: TreeCache) -> bool:
        await self.barrier()
        return await self.locations.locate(tree.location.require_root()) == tree.location


class CachedRepo(Repo):
    """A Repo that answers from the cache. It is made for one request, just after a poll."""

    def __init__(self, cache: RepoCache, git: Git, here: Location) -> None:
        super().__init__(git, here)
        self._cache = cache
        self._polled_ns = time.monotonic_ns()

    async def locate(self, path: str) -> Location:
        return await self._cache.locations.locate(path)

    async def status(self, location: Location) -> Status:
        return await self._cache.status(self.git, location, self._polled_ns)

    async def config(self) -> Config:
        await self._cache.complete_watch()
        return await self._cache.watch.config(self.here)

    async def cached_by_topics(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        return await self._cache.cached_by_topics(
            self.git, depends_on, read, *args, only_latest=only_latest
        )

    def is_local(self, path: str) -> bool:
        return self._cache.watch.trusted and self._cache.mounts.is_local(path)

    async def cached_until_files_change(
        self, location: Location, status: Status, read: Derivation[Value]
    ) -> Value:
        if tree := self._cache.trees.get(location):
            return await tree.cached_until_files_change(self.git, status, read)
        return await super().cached_until_files_change(location, status, read)

    async def wait_at_most(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        await self._cache.wait_at_most(seconds, work)

    async def renewed(self) -> Self:
        await self._cache.barrier()
        self._polled_ns = time.monotonic_ns()
        return self

    async def collect_changes(self, checkouts: Iterable[Location | None]) -> None:
        trees = (self._cache.trees.get(checkout) for checkout in checkouts if checkout)
        if monitors := [tree.monitor for tree in trees if tree and tree.monitor]:
            await map_concurrently(
                lambda each: each.collect(self._polled_ns), monitors, len(monitors)
            )

    def touched_since(self, location: Location, since: int) -> tuple[int, set[str] | None]:
        tree = self._cache.tree(self.git, location)
        return tree.touched_since(since, self._polled_ns) if tree else (0, None)

    def listen(self, location: Location, wakeup: Wakeup) -> None:
        if tree := self._cache.tree(self.git, location):
            tree.listen(wakeup)

    def listen_to_git_dir(self, wakeup: Wakeup) -> None:
        self._cache.watch.listeners.add(wakeup)

    def is_unchanged_since(self, checkout: Location | None, since: int) -> bool:
        if since <= self._cache.watch.changed_at(cache_topics.SHARED_BY_WORKTREES):
            return False
        if checkout is None:
            return True
        tree = self._cache.trees.get(checkout)
        return tree is not None and tree.is_unchanged_since(since, self._polled_ns)

    def note_direct_status(self) -> None:
        if tree := self._cache.tree(self.git, self.here):
            tree.note_direct_status()

    def keep_fresh(self, location: Location, work: Callable[[Repo], Awaitable[None]]) -> None:
        if tree := self._cache.tree(self.git, location):
            tree.run_after_refresh(partial(work, _BackgroundRepo(self._cache, tree)))


class _BackgroundRepo(CachedRepo):
    """One worktree's view for background work, whose reads do not count as use of the worktree."""

    def __init__(self, cache: RepoCache, tree: TreeCache) -> None:
        super().__init__(cache, tree.git, tree.location)
        self._tree = tree

    async def status(self, location: Location) -> Status:
        assert location == self.here
        return await self._tree.background_status()
