"""Sees every change that can alter one worktree's status, its submodules' included."""

from collections.abc import Callable
from functools import partial

import anyio

from worktreed.base.paths import beneath
from worktreed.git.config import Config
from worktreed.git.discovery import locate
from worktreed.git.filters import filters_that_may_differ, is_filter_in_use
from worktreed.git.index import read_tracked
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking import topics
from worktreed.tracking.memo import Memo, now
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.watched_dirs import WatchedDirs
from worktreed.watch.mounts import Mounts
from worktreed.watch.watcher import CannotWatch, Watcher


class TreeWatch:
    def __init__(
        self,
        repo: RepoWatch,
        watcher: Watcher,
        mounts: Mounts,
        location: Location,
        on_change: Callable[[], None],
    ) -> None:
        self.repo = repo
        self.location = location
        self.exact = watcher.exact and repo.watcher.exact
        self.coverage = WatchedDirs(watcher, mounts, repo.git, location, on_change)
        self.config: Config | None = None
        self._watcher = watcher
        self._mounts = mounts
        self._on_change = on_change
        self._index_topics = topics.of_admin(location, "index", "info/sparse-checkout")
        self._own_topics = tuple({*self._index_topics, *topics.of_head(location)})
        self._reviewed_at = 0
        self._submodules: dict[str, TreeWatch] = {}
        self._filters_in_use: dict[str, Memo[bool]] = {}
        self._updating = False
        self._closed = False
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def complete(self) -> bool:
        """Whether everything that matters is being watched."""
        return (
            not self._updating
            and self.repo.complete
            and self.coverage.watches.complete
            and not self._review_due()
            and all(submodule.complete for submodule in self._submodules.values())
        )

    def last_change(self) -> int:
        """The last one that we heard of, not counting the worktree's own branch and upstream."""
        own = max(self.coverage.changed_at, self.repo.last_change(self._own_topics))
        return max(own, self._last_submodule_change()) if self._submodules else own

    def last_index_change(self) -> int:
        return self.repo.last_change(self._index_topics)

    def last_full_invalidation(self) -> int:
        """The last change that a list of touched paths cannot describe."""
        own = (
            self.coverage.reset_at,
            self.last_index_change(),
            self.repo.last_change(topics.HISTORY),
        )
        return max(*own, self._last_submodule_change())

    def _last_submodule_change(self) -> int:
        watches = self._submodules.values()
        return max(
            (max(w.last_change(), w.repo.last_change(topics.REFS)) for w in watches), default=0
        )

    async def filters_alike(self, one: Git, other: Git) -> bool:
        """Whether every filter that is used here, or in a submodule, is the same for both.

        Call only while the watch is complete, since only then is its configuration current.
        """
        assert self.config
        for name in filters_that_may_differ(self.config, one, other):
            memo = self._filters_in_use.get(name) or self._filters_in_use.setdefault(name, Memo())
            read = partial(is_filter_in_use, one, self.location, name)
            if await memo.get(self._last_change_of_attributes, read):
                return False
        for submodule in list(self._submodules.values()):
            if not submodule.config or not await submodule.filters_alike(one, other):
                return False
        return True

    def _last_change_of_attributes(self) -> int:
        # A folder that is moved in can bring a `.gitattributes` with it.
        folders = (at for path, at in self.coverage.touched.items() if path.endswith("/"))
        return max(self.last_full_invalidation(), max(folders, default=0))

    def paused_until(self) -> float:
        return max(
            [self.coverage.paused_until, *(w.paused_until() for w in self._submodules.values())]
        )

    def watch_count(self) -> int:
        own = len(self.coverage.watches)
        return own + sum(submodule.watch_count() for submodule in self._submodules.values())

    def poll(self) -> None:
        """Learn of the changes that raise no event. The repository is polled separately."""
        if self.exact:
            self.coverage.poll()
            for submodule in self._submodules.values():
                submodule.repo.poll()
                submodule.poll()

    def close(self) -> None:
        self._closed = True
        self.coverage.watches.close()
        self.repo.forget_config(self.location)
        for path in list(self._submodules):
            self._close_submodule(path)

    async def update(self) -> None:
        """Raises CannotWatch or OSError if the tree cannot be covered."""
        async with self._lock:
            await self.repo.update()
            if self.repo.problem:
                raise CannotWatch(self.repo.problem)
            # Stays set if this is cut short, as the submodules may then be out of step.
            self._updating = True
            if self._review_due():
                await self._review()
            await self.coverage.update()
            await self._update_submodules()
            self._updating = False

    def _review_due(self) -> bool:
        last = max(self.coverage.rules_changed_at, self.repo.last_change(self._own_topics))
        return self._reviewed_at < last

    async def _review(self) -> None:
        began = now()
        config = await self.repo.config(self.location)
        if config != self.config:
            self.config = config
            self.coverage.reset()
        tracked = self.coverage.tracked
        if self._reviewed_at < self.last_index_change():
            tracked = await read_tracked(self.repo.git, self.location)
        await self.coverage.review(tracked)
        self._reviewed_at = began

    async def _update_submodules(self) -> None:
        wanted = self.coverage.submodules()
        for path, submodule in list(self._submodules.items()):
            if wanted.get(path) != submodule.location.git_dir:
                self._close_submodule(path)
                self.coverage.reset()
        for path, git_dir in wanted.items():
            if path not in self._submodules:
                await self._open_submodule(path, git_dir)
            await self._submodules[path].update()

    async def _open_submodule(self, path: str, git_dir: str) -> None:
        root = beneath(self.location.require_root(), path)
        location = await locate(self.repo.git, root)
        usual = (location.root, location.git_dir) == (root, git_dir)
        if self._closed or not usual or (self.exact and not self._mounts.is_local(git_dir)):
            raise CannotWatch(f"the submodule {path} is laid out in a way that cannot be watched")
        repo = RepoWatch(self._watcher, self.repo.git, location.common_dir, self._on_change)
        self._submodules[path] = TreeWatch(
            repo, self._watcher, self._mounts, location, self._on_change
        )

    def _close_submodule(self, path: str) -> None:
        submodule = self._submodules.pop(path)
        submodule.close()
        submodule.repo.close()
