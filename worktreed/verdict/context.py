"""What every signal is given, and what each gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar, TypeVarTuple

from worktreed.agents.claim_files import ClaimFiles, files_of
from worktreed.agents.markers import Marker, markers_in
from worktreed.agents.process_scan import Caller, Census
from worktreed.agents.recognition import rules_from
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.tracking.facts import Repo
from worktreed.verdict.baselines import Baselines, are_small, read_baselines
from worktreed.verdict.taskwarrior import TaskReader

Value = TypeVar("Value")
Args = TypeVarTuple("Args")


class Finding(Model, kw_only=True):
    # Why the signal could not see all that it should have.
    blind: str | None = None


@dataclass(frozen=True, slots=True)
class VerdictRequest:
    path: str
    caller: Caller
    # The caller's own environment, as far as we know it.
    variables: Mapping[str, str] = field(default_factory=dict)
    fresh: bool = False
    self_agent: str | None = None
    baseline_status: str | None = None
    baseline_stash: str | None = None
    tasks: TaskReader = field(default_factory=TaskReader)


@dataclass
class VerdictContext:
    question: VerdictRequest
    repo: Repo
    config: Config
    # The main checkout comes first.
    worktrees: tuple[Worktree, ...]
    worktree: Worktree
    # None where git has no working tree: in a bare repository, or one flipped to bare.
    checkout: Location | None
    _baselines: Baselines | None = None

    @cached_property
    def census(self) -> Census:
        roots = [self.root, *(worktree.path for worktree in self.worktrees)]
        question = self.question
        return Census(roots, rules_from(self.config), question.caller, thorough=question.fresh)

    @property
    def root(self) -> str:
        return self.worktree.path

    async def read(self, read: Callable[[*Args], Value], *args: *Args) -> Value:
        """For small reads of this repository and of processes, which cost less than a thread."""
        return read(*args) if self._is_local else await read_in_thread(read, *args)

    @cached_property
    def _is_local(self) -> bool:
        return all(self.repo.is_local(worktree.path) for worktree in self.worktrees)

    @cached_property
    def markers(self) -> list[Marker]:
        """Blocks."""
        return markers_in(self.worktree.git_dir, self.census)

    async def baselines(self) -> Baselines:
        """Those that the caller gave, or else those of its claim."""
        given = self.question.baseline_status, self.question.baseline_stash
        if self._baselines is None and any(given):
            self._baselines = await read_in_thread(read_baselines, self.root, *given)
        elif self._baselines is None:
            self._baselines = await self._read_own_baselines()
        return self._baselines

    async def _read_own_baselines(self) -> Baselines:
        if not (files := await self.read(self._own_claim)):
            return Baselines(None, None, [])
        if self._is_local and are_small(files.status, files.stash, files.details):
            return read_baselines(self.root, files.status, files.stash)
        return await read_in_thread(read_baselines, self.root, files.status, files.stash)

    def _own_claim(self) -> ClaimFiles | None:
        if not (own := [marker.pid for marker in self.markers if marker.own]):
            return None
        nearest = (self.census.session_pid, *(process.pid for process in self.census.ancestors))
        return files_of(self.worktree.git_dir, next((p for p in nearest if p in own), own[0]))


async def load_verdict_context(repo: Repo, question: VerdictRequest) -> VerdictContext:
    here, worktrees, config = repo.here, await repo.worktrees(), await repo.config()
    listed = next((found for found in worktrees if found.git_dir == here.git_dir), None)
    worktree = listed or replace(worktrees[0], git_dir=here.git_dir, is_main=False)
    checkout: Location | None
    if here.root:
        checkout, worktree = here, replace(worktree, path=here.root)
    else:
        # Asked from inside the git directory, it still means the checkout.
        checkout = None if worktree.bare or not listed else await repo.checkout_of(worktree)
    return VerdictContext(question, repo, config, worktrees, worktree, checkout)
