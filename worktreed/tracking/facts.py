"""How features get facts: one interface, answered by git directly or from the cache."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol, Self, TypeVar, TypeVarTuple

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import Wakeup, read_in_thread
from worktreed.base.wire import Model
from worktreed.git import discovery
from worktreed.git.config import Config, read_config
from worktreed.git.history import ReflogEntry
from worktreed.git.location import Location
from worktreed.git.refs import Refs, read_refs
from worktreed.git.runner import Git
from worktreed.git.stash import STASH, read_stash
from worktreed.git.status import Status, read_status
from worktreed.git.worktrees import Worktree, read_worktrees
from worktreed.tracking import topics
from worktreed.tracking.topics import Topics

Value = TypeVar("Value")
Args = TypeVarTuple("Args")
Derivation = Callable[[Git, Location, Status], Awaitable[Value]]

_STASH_TOPICS = topics.of_refs(STASH, f"logs/{STASH}")


class Repo(ABC):
    """A repository as one request sees it, from `here`."""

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
    async def remember(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        """`read(git, *args)`, or its earlier result if none of the topics has changed since.

        `only_latest` is for a read whose earlier arguments will not come again.
        """

    def is_local(self, path: str) -> bool:
        """Whether it is known to be on a local disk, where a read cannot hang."""
        return False

    async def derive(self, location: Location, status: Status, read: Derivation[Value]) -> Value:
        """`read(git, location, status)`, or its earlier result if no file has changed since."""
        return await read(self.git, location, status)

    def keep_fresh(  # noqa: B027
        self, location: Location, work: Callable[["Repo"], Awaitable[None]]
    ) -> None:
        """Where there is a cache, have `work` read its facts again after each change."""

    async def renewed(self) -> Self:
        """As a request that arrived now would see it."""
        return self

    def touched_since(self, location: Location, since: int) -> tuple[int, set[str] | None]:
        """A mark for next time, and the paths touched since the mark `since`.

        None if that is unknown, or if HEAD, the index or the rules have changed too.
        """
        return 0, None

    def listen(self, location: Location, bell: Wakeup) -> None:  # noqa: B027
        """Where there is a watch, have each change ring `bell`, for as long as that lives."""

    def seen_from(self, here: Location) -> Self:
        """The same request's view, from another of the repository's checkouts."""
        view = copy.copy(self)
        view.here = here
        return view

    async def stash(self) -> tuple[ReflogEntry, ...]:
        return await self.remember(_STASH_TOPICS, read_stash, self.here.shared)

    async def refs(self) -> Refs:
        return await self.remember(topics.REFS, read_refs, self.here.shared)

    async def worktrees(self) -> tuple[Worktree, ...]:
        """The main checkout comes first."""
        main, *linked = await self.remember(topics.WORKTREES, read_worktrees, self.here.shared)
        # For a submodule or a separate git directory, git lists that directory as the checkout.
        if main.path == self.here.common_dir and not main.bare:
            if self.here.root and not self.here.linked:
                main = replace(main, path=self.here.root)
            elif root := (await self.config()).get("core.worktree"):
                main = replace(main, path=os.path.normpath(os.path.join(main.path, root)))
        return (main, *linked)

    async def checkout_of(self, worktree: Worktree) -> Location | None:
        """None unless the worktree's directory and its admin directory point at each other.

        Without its `.git` file a nested worktree would pass for the checkout around it.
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
        real_path = await read_in_thread(os.path.realpath, worktree.path)
        return location if location.root == real_path else None


class DirectRepo(Repo):
    """Asks git every time. The only kind on which a removal may rely."""

    async def locate(self, path: str) -> Location:
        return await discovery.locate(self.git, path)

    async def status(self, location: Location) -> Status:
        return await read_status(self.git, location)

    async def config(self) -> Config:
        return await read_config(self.git, self.here)

    async def remember(
        self,
        depends_on: Topics,
        read: Callable[[Git, *Args], Awaitable[Value]],
        *args: *Args,
        only_latest: bool = False,
    ) -> Value:
        return await read(self.git, *args)


class TreeReport(Model):
    path: str
    cached: bool
    reason: str | None
    watches: int
    changes: int
    full_refreshes: int
    partial_refreshes: int


class RepoReport(Model):
    git_dir: str
    watcher: str
    worktrees: list[TreeReport]


class RepoSource(Protocol):
    """Where repositories come from: the daemon's tracker, or `DirectSource`."""

    async def open(self, git: Git, path: str, *, fresh: bool = False) -> Repo: ...

    def forget(self, path: str) -> None:
        """Stop watching the worktree with this root, or the repository with this git directory."""

    def warm(self, git: Git, path: str) -> None:
        """Start watching every worktree of the repository, in the background."""


class DirectSource:
    async def open(self, git: Git, path: str, *, fresh: bool = False) -> DirectRepo:
        return DirectRepo(git, await discovery.locate(git, path))

    def forget(self, path: str) -> None:
        """Nothing is watched in-process."""

    def warm(self, git: Git, path: str) -> None:
        """Nothing is watched in-process."""
