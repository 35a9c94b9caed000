"""Sees every change to a repository's git directory, and to the config and rules outside it."""

import os
import re
from collections.abc import Callable
from functools import partial

import anyio

from worktreed.base.errors import describe
from worktreed.base.paths import beneath
from worktreed.base.tasks import finish_in_thread
from worktreed.git.config import Config, read_config, standard_files
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import OPERATION_FILES, TOKEN_FILE
from worktreed.tracking import topics
from worktreed.tracking.memo import Memo, now
from worktreed.tracking.topics import ANY_REF, ANY_WORKTREE, EVERYTHING, STORE_DIRECTORY, Topics
from worktreed.tracking.watch_set import WatchSet
from worktreed.watch.probe import Probe
from worktreed.watch.watcher import CannotWatch, FileChange, Watcher

_WATCHED = re.compile(
    rf"|(refs|logs)(/.*)?|reftable|info|{STORE_DIRECTORY}"
    r"|worktrees(/[^/]+(/(logs|reftable|info))?)?",
    re.DOTALL,
)
# Splits a path into the worktree's admin directory, if any, and the rest.
_ADMIN = re.compile(r"(worktrees/[^/]+/)?(.*)", re.DOTALL)
_CHANGES_EVERYTHING = re.compile(r"config|shallow|objects|refs/replace(/.*)?", re.DOTALL)
_DESCRIBES_WORKTREE = {"HEAD", "locked", "gitdir", "commondir", TOKEN_FILE, *OPERATION_FILES}
# Changes behind a link of one of these names would go unseen.
_UNLINKABLE = {"packed-refs", "index", "shallow", "config.worktree"}
_MAX_TOPICS = 50_000


class RepoWatch:
    def __init__(
        self, watcher: Watcher, git: Git, common_dir: str, on_change: Callable[[], None]
    ) -> None:
        self.watcher = watcher
        self.git = git
        self.common_dir = common_dir
        self.problem: str | None = None
        self._on_change = on_change
        self._watches = WatchSet(watcher, common_dir, self._on_event)
        self._changed_at = {EVERYTHING: now()}
        self.touched_at = 0
        self._probes: dict[str, Probe] = {}
        self._probed_at = 0
        self._configs: dict[Location, Memo[Config]] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def complete(self) -> bool:
        return self._watches.complete and self.problem is None

    @property
    def trusted(self) -> bool:
        return self.watcher.exact and self.complete

    def last_change(self, depends_on: Topics) -> int:
        """The last one that we heard of."""
        last, changed_at = 0, self._changed_at
        for topic in depends_on:
            if topic in changed_at and changed_at[topic] > last:
                last = changed_at[topic]
        return last

    def changed_at(self, depends_on: Topics) -> int:
        """The latest moment at which one can have happened."""
        return self.last_change(depends_on) if self.trusted else now()

    def poll(self) -> None:
        """Learn of every change that has finished."""
        if not self.watcher.exact:
            return
        self.watcher.drain()
        if self._watches.root_replaced():
            self._on_event("", "", FileChange.DIRECTORY)
        # A list, so that every probe takes a new look.
        if any([probe.changed() for probe in self._probes.values()]):  # noqa: C419
            self.touch(EVERYTHING)

    def touch(self, *changed: str) -> None:
        if len(self._changed_at) > _MAX_TOPICS:
            self._changed_at.clear()
            changed = (EVERYTHING,)
        self.touched_at = now()
        self._changed_at.update(dict.fromkeys(changed, self.touched_at))
        self._on_change()

    def close(self) -> None:
        self._watches.close()

    async def update(self) -> None:
        """Watch the directories that have appeared."""
        async with self._lock:
            if self.problem:
                return
            try:
                await self._watches.rescan(self._scan)
            except (CannotWatch, OSError) as error:
                self.problem = describe(error) if isinstance(error, OSError) else str(error)
                await self._watches.drop({""})
                self._watches.schedule("")

    async def config(self, location: Location) -> Config:
        memo = self._configs.get(location) or self._configs.setdefault(location, Memo())
        return await memo.get(
            partial(self.changed_at, topics.of_head(location)), partial(self._read_config, location)
        )

    def last_config(self, location: Location) -> Config | None:
        """None unless HEAD alone has changed since it was read."""
        memo, files = self._configs.get(location), topics.of_admin(location, "config.worktree")
        return memo.value if memo and memo.began > self.changed_at(files) else None

    def forget_config(self, location: Location) -> None:
        self._configs.pop(location, None)

    async def _read_config(self, location: Location) -> Config:
        # A read counts only if each file that it names was being probed before it began.
        while True:
            began = now()
            config = await read_config(self.git, location)
            self._probe(config.files - {f"{location.git_dir}/config.worktree"})
            if self._probed_at < began:
                return config

    def _probe(self, paths: frozenset[str] | set[str]) -> None:
        if self.watcher.exact:
            for path in paths - self._probes.keys():
                self._probes[path] = Probe(path)
                self._probed_at = now()

    async def _scan(self, directories: set[str]) -> None:
        if "" in directories:
            own = ("config", "info/exclude", "info/attributes", "info/grafts")
            self._probe({f"{self.common_dir}/{name}" for name in own})
            self._probe(await standard_files(self.git))
        await self._watches.drop(directories)
        await finish_in_thread(self._enter_all, list(directories))
        # Whatever happened there before the watches were in place raised no event.
        for directory in directories:
            self._touch_directory(directory)

    def _enter_all(self, queue: list[str]) -> None:
        for directory in queue:
            if os.path.islink(beneath(self.common_dir, directory)):
                raise CannotWatch(f"{self.common_dir}/{directory} is a symbolic link")
            for entry in self._watches.enter(directory) or ():
                path = beneath(directory, entry.name)
                if entry.is_symlink():
                    if entry.name in _UNLINKABLE or _WATCHED.fullmatch(path):
                        queue.append(path)
                elif entry.is_dir() and _WATCHED.fullmatch(path):
                    queue.append(path)

    def _touch_directory(self, path: str) -> None:
        self.touch(EVERYTHING if _CHANGES_EVERYTHING.fullmatch(path) else path)
        if path != STORE_DIRECTORY:
            self.touch(ANY_REF, ANY_WORKTREE)

    def _on_event(self, directory: str, name: str, change: FileChange) -> None:
        path = beneath(directory, name)
        if change is FileChange.DIRECTORY and _WATCHED.fullmatch(path):
            self._watches.schedule(path)
            self._touch_directory(path)
        elif name.endswith(".lock"):
            return
        elif _CHANGES_EVERYTHING.fullmatch(path):
            self.touch(EVERYTHING)
        elif directory.endswith("reftable") and not directory.startswith(("refs/", "logs/")):
            self.touch(directory, ANY_REF)
        elif path == "packed-refs" or path.startswith("refs/"):
            self.touch(path, ANY_REF)
        elif directory == STORE_DIRECTORY:
            self.touch(directory)
        elif own := _ADMIN.fullmatch(path):
            if own[2] in _DESCRIBES_WORKTREE or own[2] == "config.worktree":
                self.touch(path, ANY_WORKTREE)
            elif own[2] in ("index", "info/sparse-checkout") or own[2].startswith("logs/"):
                self.touch(path)
