"""One repository's cached facts, for callers whose git has one fingerprint.

Their PATHs may differ, so whatever a request needs is read with that request's own git.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar, TypeVarTuple

import anyio

from worktreed.base.boundaries import error_boundary
from worktreed.base.errors import Failure
from worktreed.base.paths import is_within, names_in
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status
from worktreed.tracking.facts import Derivation, Repo, RepoReport
from worktreed.tracking.location_cache import LocationCache
from worktreed.tracking.memo import Memo, Memos
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.topics import Topics
from worktreed.tracking.tree_cache import SharedResources, TreeCache
from worktreed.watch.portable import PortableWatcher
from worktreed.watch.watcher import Watcher

Value = TypeVar("Value")
Args = TypeVarTuple("Args")


class RepoCache:
    def __init__(
        self,
        git: Git,
        common_dir: str,
        watcher: Watcher,
        surroundings: SharedResources,
        supervisor: Supervisor,
    ) -> None:
        self.watch = RepoWatch(watcher, git, common_dir, self._ring_trees)
        self.places = LocationCache(self.watch, surroundings.mounts)
        self.trees: dict[Location, TreeCache] = {}
        self.asked_at = self.opened_at = time.monotonic()
        self.closed = False
        self.mounts = surroundings.mounts
        self._surroundings = surroundings
        self._supervisor = supervisor
        self._memos = Memos()
        self._scopes: list[anyio.CancelScope] = []
        # For worktrees on a network mount when the repository is not.
        self._poller: Watcher | None = None
        self._start(watcher)

    async def barrier(self) -> None:
        """After this, every change that finished before the call has marked its facts stale."""
        self.watch.poll()
        await self.complete()

    async def complete(self) -> None:
        """Watch all of the git directory. Until then, every fact is read from git."""
        if self.watch.watcher.exact and not self.watch.complete:
            await self.watch.update()

    def close(self) -> None:
        self.closed = True
        for tree in list(self.trees.values()):
            self.drop(tree)
        self.watch.close()
        for scope in self._scopes:
            scope.cancel()

    def drop(self, tree: TreeCache) -> None:
        tree.close()
        if self.trees.get(tree.location) is tree:
            del self.trees[tree.location]
            self.places.forget(tree.location)

    def trim(self) -> None:
        """Blocks, but only on a local disk. Elsewhere no memo is ever current."""
        if self._memos.exceed_the_needs_of(1):
            local = self.watch.watcher.exact
            linked = names_in(f"{self.watch.common_dir}/worktrees") if local else []
            self._memos.trim_to_the_needs_of(1 + len(linked))

    def overlaps(self, point: str) -> bool:
        """Whether a mount at `point` would change what any of our paths leads to."""
        paths = [self.watch.common_dir, *map(str, self.trees), *self.places.roots()]
        return any(is_within(path, point) or is_within(point, path) for path in paths)

    def tree(self, git: Git, location: Location) -> TreeCache | None:
        if self.closed or location.common_dir != self.watch.common_dir:
            return None
        return self.trees.get(location) or self._open_tree(git, location)

    async def status(self, git: Git, location: Location) -> Status:
        if (tree := self.tree(git, location)) is None:
            return await read_status(git, location)
        try:
            return await tree.status(git)
        except Failure:
            # Otherwise the fault may lie in this caller's PATH, and not in the worktree.
            if git.search_path == tree.git.search_path:
                self.drop(tree)
            raise

    async def remember(
        self,
        git: Git,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        if not self.watch.complete:
            await self.complete()
        memos = self._memos
        memo: Memo[Value] = memos.latest_of(read, args) if only_latest else memos.of((read, *args))
        if memo.began > self.watch.changed_at(depends_on):
            return memo.value
        return await memo.get(partial(self.watch.changed_at, depends_on), lambda: read(git, *args))

    async def settle(self) -> None:
        """Finish now what the background would get to."""
        await self.barrier()
        for tree in list(self.trees.values()):
            with contextlib.suppress(Failure):
                if await self._still_here(tree):
                    await tree.catch_up()
                    continue
            self.drop(tree)

    def report(self) -> RepoReport:
        trees = [tree.report() for tree in self.trees.values()]
        return RepoReport(self.watch.common_dir, self.watch.watcher.name, trees)

    def _ring_trees(self) -> None:
        for tree in self.trees.values():
            tree.note_change()

    def _start(self, watcher: Watcher) -> None:
        self._scopes.append(scope := anyio.CancelScope())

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
            if self._poller is None:
                self._poller = PortableWatcher(polling=True)
                self._start(self._poller)
            watcher = self._poller
        tree = TreeCache(self.watch, watcher, git, location, self._surroundings)
        self.trees[location] = tree
        self._supervisor.run_once("refresh", partial(self._tend, tree), path=location.root)
        return tree

    async def _tend(self, tree: TreeCache) -> None:
        """Once the tree is dropped, the next request or subscriber's look opens it again."""
        try:
            with tree.scope:
                await tree.tend(partial(self._still_here, tree))
        finally:
            self.drop(tree)

    async def _still_here(self, tree: TreeCache) -> bool:
        await self.barrier()
        return await self.places.locate(tree.location.require_root()) == tree.location


class CachedRepo(Repo):
    """Made for one request, just after the repository has been polled."""

    def __init__(self, cache: RepoCache, git: Git, here: Location) -> None:
        super().__init__(git, here)
        self._cache = cache

    async def locate(self, path: str) -> Location:
        return await self._cache.places.locate(path)

    async def status(self, location: Location) -> Status:
        return await self._cache.status(self.git, location)

    async def config(self) -> Config:
        await self._cache.complete()
        return await self._cache.watch.config(self.here)

    async def remember(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        return await self._cache.remember(
            self.git, depends_on, read, *args, only_latest=only_latest
        )

    def is_local(self, path: str) -> bool:
        return self._cache.watch.trusted and self._cache.mounts.is_local(path)

    async def derive(self, location: Location, status: Status, read: Derivation[Value]) -> Value:
        if tree := self._cache.trees.get(location):
            return await tree.derive(self.git, status, read)
        return await super().derive(location, status, read)

    async def renewed(self) -> Self:
        await self._cache.barrier()
        return self

    def touched_since(self, location: Location, since: int) -> tuple[int, set[str] | None]:
        tree = self._cache.tree(self.git, location)
        return tree.touched_since(since) if tree else (0, None)

    def listen(self, location: Location, bell: Wakeup) -> None:
        if tree := self._cache.tree(self.git, location):
            tree.listeners.add(bell)

    def keep_fresh(self, location: Location, work: Callable[[Repo], Awaitable[None]]) -> None:
        if tree := self._cache.tree(self.git, location):
            tree.follow(partial(work, _Unasked(self._cache, tree)))


class _Unasked(CachedRepo):
    """One worktree's view, for background work."""

    def __init__(self, cache: RepoCache, tree: TreeCache) -> None:
        super().__init__(cache, tree.git, tree.location)
        self._tree = tree

    async def status(self, location: Location) -> Status:
        assert location == self.here
        return await self._tree.status_unasked()
