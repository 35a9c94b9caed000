"""Builds what a subscriber sees of a repository: each worktree's `list` row and its verdict.

The verdict says whether anyone other than the subscriber is working in that worktree. It is worked
out again only for the worktrees that a change can have affected.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from worktreed.agents.caller import Caller
from worktreed.agents.caller_identity import CallerIdentity, identify_caller
from worktreed.agents.presence import WorktreePresence
from worktreed.agents.process_scan import ProcessScan
from worktreed.base.errors import Failure
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.wire import about, to_json
from worktreed.status.listing import RepoListing
from worktreed.status.repo_facts import RepoFacts
from worktreed.status.row import ListedWorktree
from worktreed.status.worktree_facts import WorktreeFacts
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context
from worktreed.verdict.decision import VerdictOutcome, decide, read_signals
from worktreed.verdict.taskwarrior import TaskReader


class WatchedWorktree(ListedWorktree, kw_only=True):
    """A worktree's row of `list`, with the verdict that the subscriber would get there."""

    verdict: Annotated[VerdictOutcome | None, about("The verdict; null if it has no checkout.")]
    blind_signals: Annotated[list[str], about("The verdict's signals that could not be read.")]


@dataclass(frozen=True)
class SharedRow:
    """A row that is encoded once, for all subscribers and for as long as it stays the same."""

    # The age is left out, because it changes every second.
    without_age: WatchedWorktree
    git_dir: str

    @cached_property
    def _json(self) -> tuple[str, str]:
        # A quote inside a JSON string is escaped, so this text can only be the member itself.
        before, _, after = to_json(self.without_age).partition('"ageSeconds":null')
        return before, after

    def json_with_age(self, age_seconds: int | None) -> str:
        before, after = self._json
        return f'{before}"ageSeconds":{"null" if age_seconds is None else age_seconds}{after}'

    @cached_property
    def as_current(self) -> "SharedRow":
        return SharedRow(msgspec.structs.replace(self.without_age, current=True), self.git_dir)


@dataclass(frozen=True)
class View:
    """The rows that one or more subscribers see. A row that has not changed is the same object."""

    rows: Sequence[SharedRow] = ()
    ages: Sequence[int | None] = ()

    def worktrees(self) -> list[WatchedWorktree]:
        return [
            msgspec.structs.replace(row.without_age, age_seconds=age)
            for row, age in zip(self.rows, self.ages, strict=True)
        ]

    def json(self) -> str:
        """Return the JSON text of `worktrees()`."""
        return f"[{','.join(map(SharedRow.json_with_age, self.rows, self.ages))}]"

    def seen_from(self, git_dir: str | None) -> "View":
        """Return this view with one worktree marked as the current one."""
        rows = [each.as_current if each.git_dir == git_dir else each for each in self.rows]
        return View(rows, self.ages)


@dataclass(frozen=True, slots=True)
class _KnownVerdict:
    """A verdict's outcome, with what it was worked out from."""

    facts: WorktreeFacts
    present: WorktreePresence
    tasks: object
    outcome: VerdictOutcome | None
    blind: list[str]


@dataclass(frozen=True, slots=True)
class _KnownView:
    view: View
    # The keys are git directories.
    verdicts: dict[str, _KnownVerdict]


class RepoState:
    """One reading of a repository, with one process scan, which all of its subscribers share."""

    def __init__(
        self,
        repo: Repo,
        facts: RepoFacts,
        scan: ProcessScan,
        listing: RepoListing,
        tasks: TaskReader,
        earlier: "RepoState | None",
    ) -> None:
        self.repo, self.facts, self.listing, self._tasks = repo, facts, listing, tasks
        self._scan = scan
        # Subscribers differ only in which agents and claims are their own. Most own none, so one
        # view serves them all.
        self._views: dict[object, _KnownView] = {}
        self._earlier_views = dict(earlier._views) if earlier else {}
        self._edited_paths = _edited_paths(earlier.facts, facts) if earlier else set[str]()
        self._lock = anyio.Lock(fast_acquire=True)

    async def view_for(self, caller: Caller) -> View:
        async with self._lock:
            identity = await read_in_thread(identify_caller, self._scan, caller)
            own = identity.ancestors, tuple(each.stored.id for each in identity.sessions)
            key = bool(caller.pid), (own if self.listing.presence.involves(identity) else None)
            if key not in self._views:
                self._views[key] = await self._view(identity, self._earlier_views.get(key))
            return self._views[key].view

    async def _view(self, identity: CallerIdentity, earlier: _KnownView | None) -> _KnownView:
        tasks, verdicts, outdated = await self._active_tasks(), {}, []
        for facts in self.facts.worktrees:
            known = earlier.verdicts.get(facts.worktree.git_dir) if earlier else None
            if known and self._still_holds(known, facts, tasks, identity):
                verdicts[facts.worktree.git_dir] = known
            else:
                outdated.append(facts)
        for known in await map_concurrently(lambda f: self._verdict(f, tasks, identity), outdated):
            verdicts[known.facts.worktree.git_dir] = known
        rows, before = [], {each.git_dir: each for each in earlier.view.rows} if earlier else {}
        for facts, row in zip(self.facts.worktrees, self.listing.entries, strict=True):
            known = verdicts[facts.worktree.git_dir]
            fields = msgspec.structs.asdict(row)
            fields["agents"] = self.listing.presence.of(facts.worktree).everyone(identity)
            fields["age_seconds"] = None
            watched = WatchedWorktree(**fields, verdict=known.outcome, blind_signals=known.blind)
            same = before.get(git_dir := facts.worktree.git_dir)
            rows.append(
                same if same and same.without_age == watched else SharedRow(watched, git_dir)
            )
        return _KnownView(View(rows, [row.age_seconds for row in self.listing.entries]), verdicts)

    async def _active_tasks(self) -> object:
        git, path = self.repo.git, self.facts.worktrees[0].worktree.path
        try:
            return await self._tasks.active(git.env, git.tuning.task_timeout, path)
        except (Failure, OSError) as error:
            return str(error)

    def _still_holds(
        self, known: _KnownVerdict, facts: WorktreeFacts, tasks: object, identity: CallerIdentity
    ) -> bool:
        present = self.listing.presence.of(facts.worktree)
        if known.facts is not facts or known.tasks != tasks or known.present != present:
            return False
        # A file that another worktree has made or deleted can begin or end a leak here.
        if facts.dirty and not self._edited_paths.isdisjoint(facts.dirty.untracked):
            return False
        # The subscriber's own claim has a baseline, which can be renewed without any other change.
        with contextlib.suppress(Failure):
            return not present.own_claims(identity)
        return False

    async def _verdict(
        self, facts: WorktreeFacts, tasks: object, identity: CallerIdentity
    ) -> _KnownVerdict:
        # A cached verdict never waits, so hundreds of them would otherwise hold up other clients.
        await checkpoint()
        presence, outcome, blind = self.listing.presence, None, []
        # git finds no checkout in a repository that was wrongly marked bare. That is when a verdict
        # is most needed, so the main worktree falls back to the git directory.
        fallback = self.repo.here.repo_location if facts.worktree.is_main else None
        if location := facts.location or fallback:
            request = VerdictRequest(
                str(location),
                identity.caller,
                identity.caller.env if identity.caller.env_is_own else {},
                tasks=self._tasks,
                shared_presence=(presence, identity),
            )
            with contextlib.suppress(Failure, OSError):
                context = await load_verdict_context(self.repo.seen_from(location), request)
                signals = await read_signals(context)
                outcome, blind = decide(signals), list(signals.blind_reasons())
        return _KnownVerdict(facts, presence.of(facts.worktree), tasks, outcome, blind)


def _edited_paths(before: RepoFacts, after: RepoFacts) -> set[str]:
    """Return the paths that can have appeared or disappeared in any worktree in between."""
    differing = set(before.worktrees) ^ set(after.worktrees)
    return {path for facts in differing for path in facts.uncommitted_paths()}
