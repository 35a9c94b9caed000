"""A repository as a subscriber sees it: each worktree's listing, and its verdict."""

import contextlib
from dataclasses import replace

import msgspec

from worktreed.base.errors import Failure
from worktreed.base.tasks import Wakeup, map_concurrently
from worktreed.status.listing import ListedWorktree, list_repository
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import VerdictRequest
from worktreed.verdict.decision import VerdictOutcome, verdict


class WatchedWorktree(ListedWorktree, kw_only=True):
    # As `verdict` would answer the subscriber there. Null where there is no checkout.
    verdict: VerdictOutcome | None
    blind_signals: list[str]

    def without_age(self) -> "WatchedWorktree":
        """Without what changes every second."""
        return msgspec.structs.replace(self, age_seconds=None)


async def read_watched_worktrees(
    repo: Repo, question: VerdictRequest, changed: Wakeup
) -> list[WatchedWorktree]:
    """Has `changed` rung for whatever happens in these worktrees from now on."""
    checkouts = {}
    for worktree in await repo.worktrees():
        with contextlib.suppress(Failure):
            if location := await repo.checkout_of(worktree):
                repo.listen(location, changed)
                checkouts[worktree.path] = location

    async def judged(entry: ListedWorktree) -> WatchedWorktree:
        outcome, blind = None, []
        with contextlib.suppress(Failure, OSError):
            # A checkout that was flipped to bare has none for git, and most needs a verdict.
            if location := checkouts.get(entry.path, repo.here.shared if entry.is_main else None):
                found = await verdict(
                    repo.seen_from(location), replace(question, path=str(location))
                )
                outcome, blind = found.verdict, found.blind_signals
        return WatchedWorktree(
            **msgspec.structs.asdict(entry), verdict=outcome, blind_signals=blind
        )

    return await map_concurrently(
        judged, (await list_repository(repo, question.caller, merges=False)).entries
    )
