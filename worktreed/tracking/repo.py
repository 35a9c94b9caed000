"""Defines `Repo`, the one interface through which features get facts about a repository.

A fact is anything that is read from the repository, such as a status or the list of branches.
`DirectRepo` asks git every time. In the daemon, `CachedRepo` (repo_cache.py) reuses a fact until
something that it depends on changes.
"""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Annotated, Protocol, Self, TypeVar, TypeVarTuple

import anyio

from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import Wakeup, read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git import discovery
from worktreed.git.config import Config, read_config
from worktreed.git.history import ReflogEntry
from worktreed.git.location import Location
from worktreed.git.refs import Refs, read_refs
from worktreed.git.runner import Git
from worktreed.git.stash import STASH, read_stash
from worktreed.git.status import Status, read_status
from worktreed.git.worktrees import Worktree, read_worktrees
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import Topics

Value = TypeVar("Value")
Args = TypeVarTuple("Args")
Derivation = Callable[[Git, Location, Status], Awaitable[Value]]

_STASH_TOPICS = cache_topics.of_refs(STASH, f"logs/{STASH}")


class Repo(ABC):
    """A repository as one request sees it. `here` is the checkout that the request is about."""

    def __init__(self, git: Git, here: Location) -> None:
        self.git = git
        self.here = here

    @abstractmethod
    async def locate(self, path: str) -> Location: ...

    @abstractmethod
    async def status(self, location: Location) -> Status: ...

    @abstractmethod
    async def config(self) -> Config: ...

    @abstractmethod
    async def cached_by_topics(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        """Return `read(git, *args)`, or its earlier result if no topic has changed since.

        The topics in `depends_on` name the parts of the git directory that the result depends on
        (see cache_topics.py). Pass `only_latest` if earlier arguments will not be used again, so
        that only the newest result is kept.
        """

    def is_local(self, path: str) -> bool:
        """Return whether the path is known to be on a local disk, where a read cannot hang."""
        return False

    async def cached_until_files_change(
        self, location: Location, status: Status, read: Derivation[Value]
    ) -> Value:
        """Return `read(git, location, status)`, or its earlier result if no file has changed."""
        return await read(self.git, location, status)

    def note_direct_status(self) -> None:  # noqa: B027
        """If there is a cache, have it watch this checkout, whose status git has just given."""

    def keep_fresh(  # noqa: B027
        self, location: Location, work: Callable[["Repo"], Awaitable[None]]
    ) -> None:
        """If there is a cache, rerun `work` after file events, so that its facts stay cached."""

    async def wait_at_most(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work`, but return after this long. With a cache, `work` goes on to fill it."""
        with anyio.move_on_after(seconds):
            await work()

    async def renewed(self) -> Self:
        """Return the repository as a request that arrived now would see it."""
        return self

    async def collect_changes(self, checkouts: Iterable[Location | None]) -> None:  # noqa: B027
        """Learn of the changes in these checkouts, where git's fsmonitor has to be asked for them.

        Without this call, `touched_since` and `is_unchanged_since` may answer "unknown".
        """

    def touched_since(self, location: Location, since: int) -> tuple[int, set[str] | None]:
        """Return the current time, and the paths that had file events after the time `since`.

        Both times are values of a counter that only rises (see memo.py), and not of a clock. Pass
        the returned time as `since` in the next call. The paths are None if they are unknown,
        or if HEAD, the index, or the ignore or attribute rules have changed too.
        """
        return 0, None

    def listen(self, location: Location, wakeup: Wakeup) -> None:  # noqa: B027
        """If the checkout is watched, wake `wakeup` on each of its file events.

        There is no call to stop listening: that happens when `wakeup` is garbage collected.
        """

    def listen_to_git_dir(self, wakeup: Wakeup) -> None:  # noqa: B027
        """As `listen`, for the files in the git directories, such as refs and claims."""

    def is_unchanged_since(self, checkout: Location | None, since: int) -> bool:
        """Return whether the checkout, the refs, the worktrees and our records are all unchanged.

        `since` is a time of the logical clock (see memo.py). The answer is false if it is unknown.
        This is cheaper than `status`, and never starts the check for changes that raise no event.
        """
        return False

    def seen_from(self, here: Location) -> Self:
        """Return the same request's view from another of the repository's checkouts."""
        view = copy.copy(self)
        view.here = here
        return view

    async def stash(self) -> tuple[ReflogEntry, ...]:
        return await self.cached_by_topics(_STASH_TOPICS, read_stash, self.here.repo_location)

    async def refs(self) -> Refs:
        return await self.cached_by_topics(cache_topics.REFS, read_refs, self.here.repo_location)

    async def worktrees(self) -> tuple[Worktree, ...]:
        """Return the repository's worktrees, with the main checkout first."""
        main, *linked = await self.cached_by_topics(
            cache_topics.WORKTREES, read_worktrees, self.here.repo_location
        )
        # For a submodule or a separate git directory, git lists that directory as the checkout.
        if main.path == self.here.common_dir and not main.bare:
            if self.here.root and not self.here.linked:
                main = replace(main, path=self.here.root)
            else:
                # A linked worktree may not see the main checkout's setting, or may have its own.
                config = await self.seen_from(self.here.repo_location).config()
                if root := config.get("core.worktree"):
                    main = replace(main, path=os.path.normpath(os.path.join(main.path, root)))
        return (main, *linked)

    async def checkout_of(self, worktree: Worktree) -> Location | None:
        """Return the worktree's location, or None unless its folder and git directory match.

        The two must point at each other. Without this check, a nested worktree that has lost its
        `.git` file would be taken for the checkout around it.
        """
        try:
            location = await self.locate(worktree.path)
        except Failure as failure:
            if failure.code is Code.NOT_A_REPO:
                return None
            raise
        if location.git_dir != worktree.git_dir or location.root is None:
            return None
        if location.root == worktree.path:
            return location
        return location if location.root == await read_in_thread(real_path, worktree.path) else None


class DirectRepo(Repo):
    """A Repo that asks git every time. A removal may rely only on this kind."""

    async def locate(self, path: str) -> Location:
        return await discovery.locate(self.git, path)

    async def status(self, location: Location) -> Status:
        return await read_status(self.git, location)

    async def config(self) -> Config:
        return await read_config(self.git, self.here)

    async def cached_by_topics(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        return await read(self.git, *args)


class TreeReport(Model):
    """The state of the daemon's cache for one worktree."""

    path: Annotated[str, about("The absolute path of the worktree's root.")]
    cached: Annotated[
        bool, about("True if the cache can answer for this worktree, and false if git is asked.")
    ]
    reason: Annotated[
        str | None, about("Why the cache cannot answer. It is null when `cached` is true.")
    ]
    watches: Annotated[
        int, about("The number of directories watched in the worktree and its submodules.")
    ]
    # The API calls this field `changes`, but it counts file events.
    changes: Annotated[
        int, about("The number of file events seen in the worktree since its watch last started.")
    ]
    full_refreshes: Annotated[
        int, about("How many times the cache has run `git status` on the whole worktree.")
    ]
    partial_refreshes: Annotated[
        int, about("How many times the cache has run `git status` on the changed paths alone.")
    ]


class RepoReport(Model):
    """The state of one repository's cache. `watcher` names its file-event backend."""

    git_dir: str
    watcher: str
    worktrees: list[TreeReport]


class RepoSource(Protocol):
    """Opens repositories. The daemon uses its Tracker, and other processes use `DirectSource`."""

    async def open(
        self, git: Git, path: str, *, fresh: bool = False, in_passing: bool = False
    ) -> Repo:
        """Return the repository that `path` is in. With `fresh`, bypass the cache.

        A shell's prompt opens repositories `in_passing`. Only a few caches are kept for it alone.
        """

    def note_request(self, git: Git, path: str) -> bool:
        """Return whether this is the first request about a path that no cache covers."""

    def forget(self, path: str) -> None:
        """Stop watching the worktree with this root, or the repository with this git directory."""

    def warm(self, git: Git, path: str) -> None:
        """Start watching every worktree of the repository, in the background."""


class DirectSource:
    """A RepoSource without a cache, for commands that run without the daemon."""

    async def open(
        self, git: Git, path: str, *, fresh: bool = False, in_passing: bool = False
    ) -> DirectRepo:
        return DirectRepo(git, await discovery.locate(git, path))

    def note_request(self, git: Git, path: str) -> bool:
        return False

    def forget(self, path: str) -> None:
        """Do nothing, because nothing is watched without the daemon."""

    def warm(self, git: Git, path: str) -> None:
        """Do nothing, because nothing is watched without the daemon."""
