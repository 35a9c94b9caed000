"""Defines what each signal of a verdict is given, and the base class of what it returns.

The verdict says whether anyone else is working in a checkout, and a signal is one of its six
checks. All signals share one `VerdictContext`, so what several of them need is read only once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, TypeVar, TypeVarTuple

from worktreed.agents.caller import Caller
from worktreed.agents.caller_identity import CallerIdentity, identify_caller
from worktreed.agents.claim_files import ClaimFiles, files_of
from worktreed.agents.live_sessions import LiveSessions, read_live_sessions
from worktreed.agents.presence import Presence, WorktreePresence, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.tracking.repo import Repo
from worktreed.verdict.baselines import Baselines, are_small, read_baselines
from worktreed.verdict.taskwarrior import TaskReader

Value = TypeVar("Value")
Args = TypeVarTuple("Args")


class SignalResult(Model, kw_only=True):
    """The result of one signal."""

    blind: Annotated[
        str | None,
        about("Why the signal could not see all that it should have, or null if it could."),
    ] = None


@dataclass(frozen=True, slots=True)
class VerdictRequest:
    """Who is asking for a verdict, from which directory, and with which options."""

    path: str
    caller: Caller
    # This is the caller's own environment, as far as we know it.
    variables: Mapping[str, str] = field(default_factory=dict)
    fresh: bool = False
    # This is the name that the caller has in the `agent` attribute of taskwarrior tasks.
    self_agent: str | None = None
    baseline_status: str | None = None
    baseline_stash: str | None = None
    tasks: TaskReader = field(default_factory=TaskReader)
    # A subscription reads who is present once, and passes that to each worktree's verdict.
    shared_presence: tuple[Presence, CallerIdentity] | None = None


@dataclass
class VerdictContext:
    """The facts that the signals of one verdict share. `worktree` is the one being asked about."""

    request: VerdictRequest
    repo: Repo
    config: Config
    # The main checkout comes first.
    worktrees: tuple[Worktree, ...]
    worktree: Worktree
    # This is None if git sees no working tree: the repository is bare, or was wrongly marked bare.
    checkout: Location | None
    _baselines: Baselines | None = None
    _presence: tuple[WorktreePresence, CallerIdentity] | None = None

    @property
    def root(self) -> str:
        return self.worktree.path

    async def run_blocking(self, read: Callable[[*Args], Value], *args: *Args) -> Value:
        """Run a small blocking read of this repository or of processes.

        Such a read costs less than a thread would. So a thread is used only if a worktree is not
        known to be on a local disk, since the read could then hang.
        """
        return read(*args) if self._is_local else await read_in_thread(read, *args)

    @cached_property
    def _is_local(self) -> bool:
        return all(self.repo.is_local(worktree.path) for worktree in self.worktrees)

    async def presence(self) -> tuple[WorktreePresence, CallerIdentity]:
        """Return who is in this worktree, and who is asking. All signals share one reading."""
        if self._presence is None:
            known = self.request.shared_presence
            if not (known and known[0].has_entry_for(self.worktree)):
                sessions = await read_live_sessions(self.repo, [self.worktree])
                known = await self.run_blocking(self._read_presence, sessions)
            self._presence = known[0].of(self.worktree), known[1]
        return self._presence

    def _read_presence(self, sessions: LiveSessions) -> tuple[Presence, CallerIdentity]:
        roots = [self.root, *(worktree.path for worktree in self.worktrees)]
        scan = ProcessScan(agent_kinds(self.config), roots, full=self.request.fresh)
        identity = identify_caller(scan, self.request.caller)
        return read_presence(scan, [self.worktree], sessions), identity

    async def baselines(self) -> Baselines:
        """Return the baselines that the caller gave, or else those of the caller's claim.

        A baseline is a saved status or stash list, against which later changes are found.
        """
        given = self.request.baseline_status, self.request.baseline_stash
        if self._baselines is None and any(given):
            self._baselines = await read_in_thread(read_baselines, self.root, *given)
        elif self._baselines is None:
            self._baselines = await self._read_own_baselines()
        return self._baselines

    async def _read_own_baselines(self) -> Baselines:
        if not (files := await self._own_claim()):
            return Baselines(None, None, [])
        if self._is_local and are_small(files.status, files.stash, files.details):
            return read_baselines(self.root, files.status, files.stash)
        return await read_in_thread(read_baselines, self.root, files.status, files.stash)

    async def _own_claim(self) -> ClaimFiles | None:
        """Return the files of the caller's claim. If it has several, prefer the nearest pid."""
        present, caller = await self.presence()
        if not (own := [claim.pid for claim in present.own_claims(caller)]):
            return None
        nearest = (caller.claim_pid, *caller.ancestors)
        return files_of(self.worktree.git_dir, next((p for p in nearest if p in own), own[0]))


async def load_verdict_context(repo: Repo, request: VerdictRequest) -> VerdictContext:
    here, worktrees, config = repo.here, await repo.worktrees(), await repo.config()
    listed = next((found for found in worktrees if found.git_dir == here.git_dir), None)
    worktree = listed or replace(worktrees[0], git_dir=here.git_dir, is_main=False)
    checkout: Location | None
    if here.root:
        checkout = here
        if worktree.path != here.root:
            worktree = replace(worktree, path=here.root)
    else:
        # A request from inside the git directory is still about that git directory's checkout.
        checkout = None if worktree.bare or not listed else await repo.checkout_of(worktree)
    return VerdictContext(request, repo, config, worktrees, worktree, checkout)
