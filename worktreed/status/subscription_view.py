"""Builds what a subscriber sees of a repository: each worktree's `list` row and its verdict.

The verdict says whether anyone other than the subscriber is working in that worktree.
"""

import contextlib
from dataclasses import dataclass, field
from typing import Annotated

import anyio
import msgspec

from worktreed.agents.caller import NO_CALLER, Caller, CallerIdentity, identify_caller
from worktreed.agents.catalog import AgentKind
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.errors import Failure
from worktreed.base.tasks import Wakeup, map_concurrently, read_in_thread
from worktreed.base.wire import about
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.status.listing import RepoListing, list_repository
from worktreed.status.row import ListedWorktree
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest
from worktreed.verdict.decision import VerdictOutcome, verdict
from worktreed.verdict.taskwarrior import TaskReader


class WatchedWorktree(ListedWorktree, kw_only=True):
    """A worktree's row of `list`, with the verdict that the subscriber would get there."""

    verdict: Annotated[VerdictOutcome | None, about("The verdict; null if it has no checkout.")]
    blind_signals: Annotated[list[str], about("The verdict's signals that could not be read.")]

    def without_age(self) -> "WatchedWorktree":
        """Return a copy that is fit for comparing, since the age changes every second."""
        return msgspec.structs.replace(self, age_seconds=None)


@dataclass(frozen=True, slots=True)
class RepoState:
    """One reading of a repository, with one process scan, which all of its subscribers share."""

    repo: Repo
    listing: RepoListing
    checkouts: dict[str, Location]
    kinds: tuple[AgentKind, ...]
    tasks: TaskReader
    # Subscribers differ only in which agents and claims are their own. Most own none, so one view
    # serves them all.
    _views: dict[object, list[WatchedWorktree]] = field(default_factory=dict)
    _lock: anyio.Lock = field(default_factory=anyio.Lock)

    async def view_for(self, caller: Caller) -> list[WatchedWorktree]:
        async with self._lock:
            identity = await read_in_thread(identify_caller, ProcessScan(self.kinds), caller)
            presence = self.listing.presence
            own = identity.ancestors, tuple(each.stored.id for each in identity.sessions)
            key = bool(caller.pid), (own if presence.involves(identity) else None)
            if key not in self._views:
                rows = list(zip(self.listing.worktrees, self.listing.entries, strict=True))
                self._views[key] = await map_concurrently(
                    lambda row: self._watched(*row, identity), rows
                )
            return self._views[key]

    async def _watched(
        self, worktree: Worktree, row: ListedWorktree, identity: CallerIdentity
    ) -> WatchedWorktree:
        presence = self.listing.presence
        outcome, blind = None, []
        # git finds no checkout in a repository that was wrongly marked bare. That is when a verdict
        # is most needed, so the main worktree falls back to the git directory.
        location = self.checkouts.get(
            row.path, self.repo.here.repo_location if row.is_main else None
        )
        if location:
            request = VerdictRequest(
                str(location),
                identity.caller,
                identity.caller.env if identity.caller.env_is_own else {},
                tasks=self.tasks,
                shared_presence=(presence, identity),
            )
            with contextlib.suppress(Failure, OSError):
                found = await verdict(self.repo.seen_from(location), request)
                outcome, blind = found.verdict, found.blind_signals
        fields = msgspec.structs.asdict(row)
        fields["agents"] = presence.of(worktree).everyone(identity)
        return WatchedWorktree(**fields, verdict=outcome, blind_signals=blind)


async def read_repo_state(repo: Repo, tasks: TaskReader, changed: Wakeup) -> RepoState:
    """Read the repository, and have each later change in one of its checkouts wake `changed`."""
    checkouts = {}
    for worktree in await repo.worktrees():
        with contextlib.suppress(Failure):
            if location := await repo.checkout_of(worktree):
                repo.listen(location, changed)
                checkouts[worktree.path] = location
    listing = await list_repository(repo, NO_CALLER, merges=False)
    return RepoState(repo, listing, checkouts, agent_kinds(await repo.config()), tasks)
