"""Watches everything that can alter one worktree's status, including its submodules.

Times of changes come from the logical clock in memo.py.
"""

from collections.abc import Callable
from functools import partial

import anyio

from worktreed.base.paths import join_relative
from worktreed.git.config import Config
from worktreed.git.discovery import locate
from worktreed.git.filters import filters_that_may_differ, is_filter_in_use
from worktreed.git.index import TrackedPaths, read_tracked
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking import cache_topics
from worktreed.tracking.memo import Memo, logical_now
from worktreed.tracking.repo_watch import RepoWatch
from worktreed.tracking.watched_dirs import WatchedDirs
from worktreed.watch.mounts import Mounts
from worktreed.watch.watcher import CannotWatch, Watcher


class TreeWatch:
    """Combines the watches on a working tree, on its git directory and on each submodule."""

    def __init__(
        self,
        repo_watch: RepoWatch,
        watcher: Watcher,
        mounts: Mounts,
        location: Location,
        on_change: Callable[[], None],
    ) -> None:
        self.repo_watch = repo_watch
        self.location = location
        self.exact = watcher.exact and repo_watch.watcher.exact
        self.dirs = WatchedDirs(watcher, mounts, repo_watch.git, location, on_change)
        self.config: Config | None = None
        self._watcher = watcher
        self._mounts = mounts
        self._on_change = on_change
        self._index_topics = cache_topics.of_admin(location, "index", "info/sparse-checkout")
        self._own_topics = tuple({*self._index_topics, *cache_topics.of_head(location)})
        self._rule_topics = (
            *cache_topics.HISTORY,
            *cache_topics.of_admin(location, "info/sparse-checkout"),
        )
        self._classified_at = 0
        self._offered: tuple[TrackedPaths, int] | None = None
        self._submodules: dict[str, TreeWatch] = {}
        self._filters_in_use: dict[str, Memo[bool]] = {}
        self._updating = False
        self._closed = False
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def complete(self) -> bool:
        """Return whether everything that matters is being watched."""
        return (
            not self._updating
            and self.repo_watch.complete
            and self.dirs.watches.complete
            and not self._needs_reclassifying()
            and all(submodule.complete for submodule in self._submodules.values())
        )

    def last_change(self) -> int:
        """Return the time of the last known change, apart from the branch's and upstream's refs."""
        own = max(self.dirs.changed_at, self.repo_watch.last_change(self._own_topics))
        return max(own, self._last_submodule_change()) if self._submodules else own

    def last_index_change(self) -> int:
        return self.repo_watch.last_change(self._index_topics)

    def last_full_invalidation(self) -> int:
        """Return the time of the last change that a list of changed paths cannot describe."""
        return max(self.last_change_of_rules(), self.last_index_change())

    def last_change_of_rules(self) -> int:
        """Return the same as `last_full_invalidation`, but leave out changes to the index file."""
        own = max(self.dirs.invalidated_at, self.repo_watch.last_change(self._rule_topics))
        return max(own, self._last_submodule_change())

    def offer_tracked(self, tracked: TrackedPaths, read_at: int) -> None:
        """Take a summary of the index, which spares the next update from asking git for one."""
        self._offered = tracked, read_at

    def _last_submodule_change(self) -> int:
        watches = self._submodules.values()
        return max(
            (max(w.last_change(), w.repo_watch.last_change(cache_topics.REFS)) for w in watches),
            default=0,
        )

    async def has_same_filters(self, one: Git, other: Git) -> bool:
        """Return whether both Gits run the same clean filters here and in each submodule.

        Call this method only while the watch is complete, since only then is its configuration
        current.
        """
        assert self.config
        for name in filters_that_may_differ(self.config, one, other):
            memo = self._filters_in_use.get(name) or self._filters_in_use.setdefault(name, Memo())
            read = partial(is_filter_in_use, one, self.location, name)
            if await memo.get(self._last_change_of_attributes, read):
                return False
        for submodule in list(self._submodules.values()):
            if not submodule.config or not await submodule.has_same_filters(one, other):
                return False
        return True

    def _last_change_of_attributes(self) -> int:
        # A folder that is moved in can bring a `.gitattributes` with it.
        folders = (at for path, at in self.dirs.touched.items() if path.endswith("/"))
        return max(self.last_full_invalidation(), max(folders, default=0))

    def paused_until(self) -> float:
        return max([self.dirs.paused_until, *(w.paused_until() for w in self._submodules.values())])

    def watch_count(self) -> int:
        own = len(self.dirs.watches)
        return own + sum(submodule.watch_count() for submodule in self._submodules.values())

    def poll(self) -> None:
        """Record the changes that raise no event. The caller polls the repository separately."""
        if self.exact:
            self.dirs.poll()
            for submodule in self._submodules.values():
                submodule.repo_watch.poll()
                submodule.poll()

    def close(self) -> None:
        self._closed = True
        self.dirs.watches.close()
        self.repo_watch.forget_config(self.location)
        for path in list(self._submodules):
            self._close_submodule(path)

    async def update(self) -> None:
        """Put all missing watches in place, or raise CannotWatch or OSError."""
        async with self._lock:
            await self.repo_watch.update()
            if self.repo_watch.problem:
                raise CannotWatch(self.repo_watch.problem)
            # The flag stays set if the update is interrupted, as the submodules' watches may then
            # be outdated.
            self._updating = True
            if self._needs_reclassifying():
                await self._reclassify()
            await self.dirs.update()
            await self._update_submodules()
            self._updating = False

    def _needs_reclassifying(self) -> bool:
        last = max(self.dirs.rules_changed_at, self.repo_watch.last_change(self._own_topics))
        return self._classified_at < last

    async def _reclassify(self) -> None:
        """Read the configuration and the index again, and decide which directories to watch."""
        began = logical_now()
        config = await self.repo_watch.config(self.location)
        if config != self.config:
            self.config = config
            self.dirs.invalidate_all()
        tracked = self.dirs.tracked
        offered, self._offered = self._offered, None
        if offered and offered[1] > self.last_index_change():
            tracked = offered[0]
        elif self._classified_at < self.last_index_change():
            tracked = await read_tracked(self.repo_watch.git, self.location)
        has_same_rules = self._classified_at > self.last_change_of_rules()
        await self.dirs.reclassify(tracked, has_same_rules=has_same_rules)
        self._classified_at = began

    async def _update_submodules(self) -> None:
        wanted = self.dirs.submodules()
        for path, submodule in list(self._submodules.items()):
            if wanted.get(path) != submodule.location.git_dir:
                self._close_submodule(path)
                self.dirs.invalidate_all()
        for path, git_dir in wanted.items():
            if path not in self._submodules:
                await self._open_submodule(path, git_dir)
            await self._submodules[path].update()

    async def _open_submodule(self, path: str, git_dir: str) -> None:
        root = join_relative(self.location.require_root(), path)
        location = await locate(self.repo_watch.git, root)
        has_usual_layout = (location.root, location.git_dir) == (root, git_dir)
        if (
            self._closed
            or not has_usual_layout
            or (self.exact and not self._mounts.is_local(git_dir))
        ):
            raise CannotWatch(f"the submodule {path} is laid out in a way that cannot be watched")
        repo_watch = RepoWatch(
            self._watcher, self.repo_watch.git, location.common_dir, self._on_change
        )
        self._submodules[path] = TreeWatch(
            repo_watch, self._watcher, self._mounts, location, self._on_change
        )

    def _close_submodule(self, path: str) -> None:
        submodule = self._submodules.pop(path)
        submodule.close()
        submodule.repo_watch.close()
