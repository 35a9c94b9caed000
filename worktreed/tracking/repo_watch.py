"""Watches a repository's git directory, and the configuration and rule files outside it.

Each change is recorded under its topics (see cache_topics.py), with the time of the logical clock
(see memo.py). The caches compare those times with the times of their own reads.
"""

import contextlib
import os
import re
import weakref
from collections.abc import Callable, Iterator
from functools import partial

import anyio

from worktreed.base.errors import describe
from worktreed.base.paths import join_relative
from worktreed.base.tasks import Wakeup, finish_in_thread
from worktreed.git.config import Config, read_config, standard_files
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import OPERATION_FILES, TOKEN_FILE
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import (
    ANY_REF,
    ANY_REFLOG,
    ANY_TICKET,
    ANY_WORKTREE,
    GLOBAL_INVALIDATION,
    STORE_DIRECTORY,
    TICKET_PREFIX,
    Topics,
)
from worktreed.tracking.memo import Memo, logical_now
from worktreed.tracking.watch_set import WatchSet
from worktreed.watch.stat_backend import StatWatcher
from worktreed.watch.stat_probe import Probe
from worktreed.watch.watcher import CannotWatch, FileEventKind, Watcher

_WATCHED = re.compile(
    rf"|(refs|logs)(/.*)?|reftable|info|{STORE_DIRECTORY}"
    r"|worktrees(/[^/]+(/(logs|reftable|info))?)?",
    re.DOTALL,
)
# This splits a path into the worktree's own git directory, if any, and the rest.
_ADMIN_AND_REST = re.compile(r"(worktrees/[^/]+/)?(.*)", re.DOTALL)
_GIT_DIRECTORY = re.compile(r"|worktrees/[^/]+")
_INVALIDATES_EVERYTHING = re.compile(r"config|shallow|objects|refs/replace(/.*)?", re.DOTALL)
_DESCRIBES_WORKTREE = {"HEAD", "locked", "gitdir", "commondir", TOKEN_FILE, *OPERATION_FILES}
# None of these files may be a symbolic link, because changes to the link's target would go unseen.
_MUST_NOT_BE_LINKS = {"packed-refs", "index", "shallow", "config.worktree"}
_MAX_TOPICS = 50_000


class RepoWatch:
    """Records when each topic of one repository last changed.

    `problem` says why the repository cannot be watched, and is None if it can be.
    """

    def __init__(
        self, watcher: Watcher, git: Git, common_dir: str, on_change: Callable[[], None]
    ) -> None:
        self.watcher = watcher
        self.git = git
        self.common_dir = common_dir
        self.problem: str | None = None
        # These are woken by every event, even by one that outdates no cached fact.
        self.listeners: weakref.WeakSet[Wakeup] = weakref.WeakSet()
        self._on_change = on_change
        self._watches = WatchSet(watcher, common_dir, self._on_event)
        self._changed_at = {GLOBAL_INVALIDATION: logical_now()}
        self.any_changed_at = 0
        self._probes: dict[str, Probe] = {}
        self._probe_added_at = 0
        self._running_reads: list[Topics] = []
        self._configs: dict[Location, Memo[Config]] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def complete(self) -> bool:
        """Return whether every directory that matters is being watched."""
        return self._watches.complete and self.problem is None

    @property
    def trusted(self) -> bool:
        """Return whether no event can be missed, so that cached facts may be used."""
        return self.watcher.exact and self.complete

    def last_change(self, depends_on: Topics) -> int:
        """Return the logical time of the last known change to any of the topics."""
        last, changed_at = 0, self._changed_at
        for topic in depends_on:
            if topic in changed_at and changed_at[topic] > last:
                last = changed_at[topic]
        return last

    def changed_at(self, depends_on: Topics) -> int:
        """Return the latest logical time at which any of the topics can have changed."""
        return self.last_change(depends_on) if self.trusted else logical_now()

    def poll(self) -> None:
        """Record every change that has finished by now."""
        if not self.watcher.exact:
            return
        self.watcher.drain()
        if self._watches.root_replaced():
            self._on_event("", "", FileEventKind.DIRECTORY)
        # The list keeps `any` from stopping early, so that every probe records its file's new
        # state.
        if any([probe.changed() for probe in self._probes.values()]):  # noqa: C419
            self.mark_changed(GLOBAL_INVALIDATION)

    @contextlib.contextmanager
    def reading(self, depends_on: Topics) -> Iterator[None]:
        """Enclose the read of a fact that will be cached until one of these topics changes."""
        if not isinstance(self.watcher, StatWatcher):
            yield
            return
        self._running_reads.append(depends_on)
        try:
            with self.watcher.reading():
                yield
        finally:
            self._running_reads.remove(depends_on)

    def mark_changed(self, *changed: str) -> None:
        """Record that these topics have just changed."""
        if len(self._changed_at) > _MAX_TOPICS:
            self._changed_at.clear()
            changed = (GLOBAL_INVALIDATION,)
        self.any_changed_at = logical_now()
        self._changed_at.update(dict.fromkeys(changed, self.any_changed_at))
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
                self._watches.schedule_rescan("")

    async def config(self, location: Location) -> Config:
        if (known := self.last_config(location)) and not known.follows_branch:
            return known
        memo = self._configs.get(location) or self._configs.setdefault(location, Memo())
        return await memo.get(
            partial(self.changed_at, cache_topics.of_head(location)),
            partial(self._read_config, location),
        )

    def last_config(self, location: Location) -> Config | None:
        """Return the cached configuration, or None if more than HEAD has changed since its read."""
        memo, files = (
            self._configs.get(location),
            cache_topics.of_admin(location, "commondir", "config.worktree"),
        )
        return memo.value if memo and memo.began > self.changed_at(files) else None

    def forget_config(self, location: Location) -> None:
        self._configs.pop(location, None)

    async def _read_config(self, location: Location) -> Config:
        # A read counts only if each file that it names was being probed before it began.
        while True:
            began = logical_now()
            config = await read_config(self.git, location)
            self._add_probes(config.files - {f"{location.git_dir}/config.worktree"})
            if self._probe_added_at < began:
                return config

    def _add_probes(self, paths: frozenset[str] | set[str]) -> None:
        if self.watcher.exact:
            for path in paths - self._probes.keys():
                self._probes[path] = Probe(path)
                self._probe_added_at = logical_now()

    async def _scan(self, directories: set[str]) -> None:
        if "" in directories:
            own = ("config", "info/exclude", "info/attributes", "info/grafts")
            self._add_probes({f"{self.common_dir}/{name}" for name in own})
            self._add_probes(await standard_files(self.git))
        await self._watches.drop(directories)
        await finish_in_thread(self._watch_recursively, list(directories))
        # Changes made in these directories before their watches were in place raised no event.
        for directory in directories:
            self._mark_directory_changed(directory)

    def _watch_recursively(self, queue: list[str]) -> None:
        for directory in queue:
            if os.path.islink(join_relative(self.common_dir, directory)):
                raise CannotWatch(f"{self.common_dir}/{directory} is a symbolic link")
            for entry in self._watches.watch_and_list(directory) or ():
                path = join_relative(directory, entry.name)
                if entry.is_symlink():
                    if entry.name in _MUST_NOT_BE_LINKS or _WATCHED.fullmatch(path):
                        queue.append(path)
                elif entry.is_dir() and _WATCHED.fullmatch(path):
                    queue.append(path)

    def _mark_directory_changed(self, path: str) -> None:
        self.mark_changed(GLOBAL_INVALIDATION if _INVALIDATES_EVERYTHING.fullmatch(path) else path)
        if path != STORE_DIRECTORY:
            self.mark_changed(ANY_REF, ANY_WORKTREE)

    def _mark_entries_changed(self, directory: str) -> None:
        """Outdate the facts that a short-lived file in this directory can have affected."""
        if (top := directory.partition("/")[0]) in ("refs", "logs"):
            # Marking the directory's own topic would make one commit outdate every branch's facts.
            absent = {
                path
                for depends_on in self._running_reads
                for path in depends_on
                if os.path.dirname(path) == directory
                and not os.path.lexists(f"{self.common_dir}/{path}")
            }
            self.mark_changed(*absent, ANY_REF if top == "refs" else ANY_REFLOG)
        elif directory == STORE_DIRECTORY:
            self.mark_changed(ANY_TICKET)
        elif directory == "worktrees" or _GIT_DIRECTORY.fullmatch(directory):
            self.mark_changed(ANY_WORKTREE)

    def _on_event(self, directory: str, name: str, event_kind: FileEventKind) -> None:
        if event_kind is FileEventKind.ENTRIES:
            self._mark_entries_changed(directory)
            return
        path = join_relative(directory, name)
        for listener in () if name.endswith(".lock") else self.listeners:
            listener.wake()
        if event_kind is FileEventKind.DIRECTORY and _WATCHED.fullmatch(path):
            self._watches.schedule_rescan(path)
            self._mark_directory_changed(path)
        elif name.endswith(".lock"):
            return
        elif _INVALIDATES_EVERYTHING.fullmatch(path):
            self.mark_changed(GLOBAL_INVALIDATION)
        elif directory.endswith("reftable") and not directory.startswith(("refs/", "logs/")):
            self.mark_changed(directory, ANY_REF)
        elif path == "packed-refs" or path.startswith("refs/"):
            self.mark_changed(path, ANY_REF)
        elif directory == STORE_DIRECTORY:
            self.mark_changed(ANY_TICKET if name.startswith(TICKET_PREFIX) else directory)
        elif own := _ADMIN_AND_REST.fullmatch(path):
            if own[2] in _DESCRIBES_WORKTREE or own[2] == "config.worktree":
                self.mark_changed(path, ANY_WORKTREE)
            elif own[2].startswith("logs/"):
                self.mark_changed(path, ANY_REFLOG)
            elif own[2] in ("index", "info/sparse-checkout"):
                self.mark_changed(path)
