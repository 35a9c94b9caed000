"""Defines what a method receives besides its params: the caller, and access to repositories.

The same method runs in the daemon, where the context reads from a cache, and in `worktreectl`
itself, where the context always asks git.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from worktreed.agents.caller import Caller
from worktreed.api.shared_state import SharedState
from worktreed.base.tasks import run_both
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status, read_status_while_locating
from worktreed.store.registry import Registry
from worktreed.tracking.repo import DirectRepo, DirectSource, Repo, RepoSource

if TYPE_CHECKING:
    from worktreed.status.notified_states import FollowedSession

HandOver = Callable[[list["FollowedSession"], list["FollowedSession"], Mapping[str, str]], None]


@dataclass(frozen=True, slots=True)
class Reporter:
    """Holds the callbacks through which a long-running method talks to whoever is waiting."""

    # This reports one step.
    progress: Callable[[str], Awaitable[None]]
    # This says what is happening now, for a display that shows only the current activity.
    activity: Callable[[str], None] = field(default=lambda _text: None)
    # This asks a yes-or-no question. It is None if there is no person to answer.
    ask: Callable[[str], Awaitable[bool]] | None = None
    # This has the caller's own process offer its person to approve the commands of the repository
    # at a path. It is None if the caller has no terminal.
    offer_trust: Callable[[str], Awaitable[None]] | None = None


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Holds the caller's details and the shared objects that a method needs for one request."""

    repo_source: RepoSource
    registry: Registry
    caller: Caller
    reporter: Reporter
    # The value -1 leaves this process's umask in effect.
    umask: int = -1
    shared: SharedState = field(default_factory=SharedState)
    # This makes the daemon take snapshots of a checkout for as long as someone is working in it.
    schedule_snapshots: Callable[[Repo], None] = field(default=lambda _repo: None)
    # This gives a hook's notifications to the daemon's `Notifier`. It is None without the daemon.
    hand_over_notifications: HandOver | None = None
    # This is set if the caller's git has just been found and checked, which saves doing so again.
    known_git: Git | None = None

    def for_caller(self, env: dict[str, str] | None, umask: int | None) -> "RequestContext":
        """Return the context for a client of the socket that sent its own environment or umask."""
        caller = self.caller if env is None else replace(self.caller, env=env, env_is_own=True)
        umask = self.umask if umask is None else umask
        return replace(self, caller=caller, umask=umask, known_git=None)

    async def git(self) -> Git:
        return self.known_git or await Git.checked(self.caller.env, self.umask)

    async def open(self, path: str, *, fresh: bool = False) -> Repo:
        """Open the repository at `path` for reading, and record its use in the registry."""
        repo = await self.repo_source.open(await self.git(), path, fresh=fresh)
        await self._record_use(repo)
        return repo

    async def status(self, path: str, *, fresh: bool = False) -> Status:
        """Return the status at `path`. git runs while the registry is written, not afterwards."""
        git = await self.git()
        is_first = not fresh and self.repo_source.note_request(git, path)
        if is_first and (status := await self._first_status(git, path)):
            return status
        repo = await self.repo_source.open(git, path, fresh=fresh)
        if not self.registry.needs_recording(repo.here.common_dir):
            return await repo.status(repo.here)
        return (await run_both(partial(repo.status, repo.here), partial(self._record_use, repo)))[0]

    async def _first_status(self, git: Git, path: str) -> Status | None:
        """Ask git at once, and open the repository meanwhile. No cache could answer sooner."""
        opened: list[Repo] = []

        async def locate() -> Location:
            opened.append(await self.open(path))
            return opened[0].here

        if status := await read_status_while_locating(git, path, locate):
            opened[0].note_direct_status()
        return status

    async def open_for_change(self, path: str) -> DirectRepo:
        """Open the repository without the cache, because cached facts never authorise a change."""
        repo = await DirectSource().open(await self.git(), path)
        await self._record_use(repo)
        return repo

    async def _record_use(self, repo: Repo) -> None:
        if self.registry.needs_recording(repo.here.common_dir):
            await self.registry.record_use(repo.here.common_dir, await main_path(repo))


async def main_path(repo: Repo) -> str:
    """Return the path of the main checkout, or of the repository itself if it is bare."""
    if repo.here.root and not repo.here.linked:
        return repo.here.root
    return (await repo.worktrees())[0].path
