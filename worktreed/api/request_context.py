"""What a method is given besides its params."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from worktreed.agents.caller import Caller
from worktreed.base.tasks import together
from worktreed.git.runner import Git
from worktreed.git.status import Status
from worktreed.rescue.snapshots import Snapshots
from worktreed.store.registry import Registry
from worktreed.tracking.facts import DirectRepo, DirectSource, Repo, RepoSource
from worktreed.verdict.taskwarrior import TaskReader


@dataclass(frozen=True, slots=True)
class Reporter:
    """Whoever waits for a long change."""

    # Tells them of a step.
    progress: Callable[[str], Awaitable[None]]
    # Says what is going on now, for a display that shows only that.
    activity: Callable[[str], None] = field(default=lambda _text: None)
    # Puts a yes-or-no question, if there is a person to answer it.
    ask: Callable[[str], Awaitable[bool]] | None = None


@dataclass(frozen=True, slots=True)
class RequestContext:
    source: RepoSource
    registry: Registry
    caller: Caller
    reporter: Reporter
    umask: int = -1
    tasks: TaskReader = field(default_factory=TaskReader)
    snapshots: Snapshots = field(default_factory=Snapshots)
    # Has the daemon take snapshots of a checkout, for as long as someone is in it.
    keep: Callable[[Repo], None] = field(default=lambda _repo: None)
    # Where the caller's git has just been found and checked.
    known_git: Git | None = None

    def for_caller(self, env: dict[str, str] | None, umask: int | None) -> "RequestContext":
        """Return the context for a client of the socket that sent its own environment or umask."""
        if env is None and umask is None:
            return self
        caller = self.caller if env is None else replace(self.caller, env=env, env_is_own=True)
        umask = self.umask if umask is None else umask
        return replace(self, caller=caller, umask=umask, known_git=None)

    async def git(self) -> Git:
        return self.known_git or await Git.checked(self.caller.env, self.umask)

    async def open(self, path: str, *, fresh: bool = False) -> Repo:
        repo = await self.source.open(await self.git(), path, fresh=fresh)
        await self._note(repo)
        return repo

    async def status(self, path: str, *, fresh: bool = False) -> Status:
        """git need not wait for a new repository to be written to the registry."""
        repo = await self.source.open(await self.git(), path, fresh=fresh)
        if not self.registry.needs_note(repo.here.common_dir):
            return await repo.status(repo.here)
        return (await together(partial(repo.status, repo.here), partial(self._note, repo)))[0]

    async def open_for_change(self, path: str) -> DirectRepo:
        """The cache never authorises a change."""
        repo = await DirectSource().open(await self.git(), path)
        await self._note(repo)
        return repo

    async def _note(self, repo: Repo) -> None:
        if self.registry.needs_note(repo.here.common_dir):
            await self.registry.note(repo.here.common_dir, await main_path(repo))


async def main_path(repo: Repo) -> str:
    if repo.here.root and not repo.here.linked:
        return repo.here.root
    return (await repo.worktrees())[0].path
