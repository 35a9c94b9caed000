"""Reads what git and our records say about all worktrees of a repository.

A subscription reads its repository again after every change. It passes in what it read before, so
that an edit in one worktree does not cost a reading of all the others.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import Wakeup, map_concurrently
from worktreed.forge.branch_requests import NO_REQUESTS, BranchRequests
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status
from worktreed.status.overlap import Overlap, Overlaps, overlaps_in
from worktreed.status.worktree_facts import SharedFacts, WorktreeFacts, read_worktree_facts
from worktreed.store.journal import unfinished_move_warnings
from worktreed.store.state import records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.staleness import Staleness


@dataclass(frozen=True, slots=True)
class Conflicts:
    """The conflicts between a repository's worktrees."""

    files: Sequence[Overlap]
    # This maps a worktree's name to the names of those that it conflicts with. A name is an id, or
    # a path if the id is not unique.
    partners: Mapping[str, list[str]]
    warnings: Sequence[str]


@dataclass(frozen=True, slots=True)
class RepoFacts:
    """The facts about each worktree, with the main checkout first, and about all of them."""

    bases: Bases
    worktrees: Sequence[WorktreeFacts]
    conflicts: Conflicts
    # These say why our own records cannot be relied on.
    record_problems: list[str]
    requests: BranchRequests

    def warnings(self) -> list[str]:
        # These settings decide what the rows have.
        problems = (
            each.problem(self.bases.config) for each in (settings.PROMPTS, settings.PULL_REQUESTS)
        )
        return [
            *(problem.message for problem in problems if problem),
            *self.requests.problems(),
            *self._unknown_base(),
            *self.record_problems,
            *(f"Some conflicts may be missing: {each}" for each in self.conflicts.warnings),
            *(
                f"Worktree {each.worktree.id} cannot be compared with its base: {each.base_problem}"
                for each in self.worktrees
                if each.base_problem
            ),
        ]

    def _unknown_base(self) -> list[str]:
        name = settings.BASE.read(self.bases.config)
        if not name or self.bases.refs_of(name):
            return []
        return [f"worktreed.base is '{name}', which is no branch, so nothing is compared with it"]


class _KnownFacts:
    """The worktrees' facts from earlier requests. Each checkout can have its own configuration."""

    def __init__(self) -> None:
        self._config: Config | None = None
        self._facts: dict[str, WorktreeFacts] = {}

    def for_config(self, config: Config) -> dict[str, WorktreeFacts]:
        if config != self._config:
            self._config, self._facts = config, {}
        return self._facts


async def _nothing_known(_git: Git) -> _KnownFacts:
    return _KnownFacts()


async def read_repo_facts(
    repo: Repo,
    earlier: RepoFacts | None = None,
    *,
    read_anyway: Container[WorktreeFacts] = (),
    changed: Wakeup | None = None,
    requests: BranchRequests = NO_REQUESTS,
) -> RepoFacts:
    """Read the repository, and have each later change in it wake `changed`.

    The facts in `earlier` are kept for each worktree in which no change has been seen, unless they
    are in `read_anyway`.
    """
    began = logical_now()
    if changed:
        repo.listen_to_git_dir(changed)
    # This is fetched first, so that it is discarded if anything changes while the rest is read.
    known = await repo.cached_by_topics(cache_topics.SHARED_BY_WORKTREES, _nothing_known)
    worktrees, bases = await repo.worktrees(), await bases_of(repo)
    try:
        records = await records_of(repo)
        problems = list(await unfinished_move_warnings(repo))
    except Failure as failure:
        records, problems = {}, [f"{failure.message}; {failure.hint}"]

    await repo.collect_changes(each.location for each in (earlier.worktrees if earlier else ()))
    by_git_dir = {
        each.worktree.git_dir: each
        for each in (earlier.worktrees if earlier else ())
        if each not in read_anyway
        and repo.is_unchanged_since(each.location, each.began)
        and each.request_merged_into == requests.merged_ref_of(each.worktree)
    }
    outdated = [worktree for worktree in worktrees if worktree.git_dir not in by_git_dir]
    shared = SharedFacts(
        bases, records, {} if problems else known.for_config(bases.config), requests
    )
    read = partial(read_worktree_facts, repo, shared, began, changed)
    by_git_dir |= {each.worktree.git_dir: each for each in await map_concurrently(read, outdated)}
    facts = [by_git_dir[worktree.git_dir] for worktree in worktrees]
    if earlier and facts == earlier.worktrees:
        return RepoFacts(bases, facts, earlier.conflicts, problems, requests)
    return RepoFacts(bases, facts, await _read_conflicts(repo, facts), problems, requests)


async def _read_conflicts(repo: Repo, facts: Sequence[WorktreeFacts]) -> Conflicts:
    already_read: dict[str, tuple[Location, Status, Staleness] | None] = {}
    for each in facts:
        already_read[each.worktree.git_dir] = None
        if each.location and each.status and not each.problem:
            already_read[each.worktree.git_dir] = each.location, each.status, each.staleness
    try:
        overlaps = await overlaps_in(repo, already_read)
    except (Failure, OSError) as error:
        overlaps = Overlaps([], [describe(error)])
    files = [overlap for overlap in overlaps.overlaps if overlap.conflict]
    partners: dict[str, set[str]] = {}
    for one, other in {pair for overlap in files for pair in overlap.conflicts}:
        partners.setdefault(one, set()).add(other)
        partners.setdefault(other, set()).add(one)
    return Conflicts(files, {k: sorted(names) for k, names in partners.items()}, overlaps.warnings)
