"""Keeps the outcome of a trial merge for each pair of worktrees that could collide.

A merge is tried again only after a commit in one of its worktrees, or after a change to one of its
contested paths (see worktrees/collisions.py).
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from worktreed.base.errors import Failure, describe
from worktreed.git.config import Config
from worktreed.git.filters import clean_filters
from worktreed.git.location import Location
from worktreed.git.trial_conflicts import MergeSide, TrialOutcome, trial_conflicts
from worktreed.tracking.repo import Repo
from worktreed.worktrees.collisions import contested_paths, fingerprint, may_collide, merge_side
from worktreed.worktrees.work import Work, committed_work

Names = tuple[str, str]


class Participant(NamedTuple):
    """A worktree that has some work."""

    name: str
    location: Location
    work: Work


@dataclass(slots=True)
class PairMerge:
    """The trial merge of two worktrees."""

    # Both worktrees change these paths.
    shared: frozenset[str]
    # These two hold one value for each worktree.
    contested: tuple[frozenset[str], frozenset[str]]
    fingerprints: tuple[object, object]
    conflicts: frozenset[str] = frozenset()
    # This says why the merge could not be tried.
    failure: str | None = None


class PairMerges:
    """The trial merges of one repository. Only one task at a time may update them."""

    def __init__(self) -> None:
        # This number rises whenever a pair or an outcome may have changed.
        self.version = 0
        self._participants: dict[str, Participant] = {}
        self._pairs: dict[Names, PairMerge] = {}
        # These merges are still to be tried. One that failed stays here, since the cause may pass.
        self._due: set[Names] = set()
        # This holds each worktree's side in its last merges, and the paths that it was made for.
        self._sides: dict[str, tuple[object, MergeSide]] = {}

    def in_order(self) -> list[tuple[Names, PairMerge]]:
        position = {name: number for number, name in enumerate(self._participants)}
        return sorted(self._pairs.items(), key=lambda p: (position[p[0][0]], position[p[0][1]]))

    async def update(self, repo: Repo, config: Config, participants: list[Participant]) -> None:
        """Bring the pairs up to date. `participants` are in the order of the worktrees."""
        current = {each.name: each for each in participants}
        changed = {name for name, each in current.items() if self._participants.get(name) != each}
        outdated = changed | (self._participants.keys() - current.keys())
        if outdated:
            pairs = await _pairs_of(changed, participants)
            # Nothing is awaited from here to the merges, so a cancelled update leaves no mixture.
            self._participants = current
            for name in outdated:
                self._sides.pop(name, None)
            self._replace_pairs(outdated, pairs)
        if self._due:
            await self._try_due_merges(repo, config)

    def _replace_pairs(self, outdated: set[str], pairs: dict[Names, PairMerge]) -> None:
        for names in [n for n in self._pairs if n[0] in outdated or n[1] in outdated]:
            if names not in pairs:
                del self._pairs[names]
                self._due.discard(names)
                self.version += 1
        for names, pair in pairs.items():
            known = self._pairs.get(names)
            if known and (known.fingerprints, known.shared) == (pair.fingerprints, pair.shared):
                continue
            self._pairs[names] = pair
            self._due.add(names)
            self.version += 1

    async def _try_due_merges(self, repo: Repo, config: Config) -> None:
        due = [(names, pair) for names, pair in self.in_order() if names in self._due]
        contested, shared = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for names, pair in due:
            for name, paths in zip(names, pair.contested, strict=True):
                contested[name] |= paths
                shared[name] |= pair.shared
        # One scratch commit serves all of a worktree's pairs. What only its other pairs contest
        # cannot affect a pair's outcome.
        sides = {name: self._side_of(name, contested[name], shared[name]) for name in contested}
        drivers = config.merge_drivers
        # Filters are turned off, because one such as LFS would store each version that it is shown.
        filters = sorted(clean_filters(config))
        outcomes: list[TrialOutcome]
        try:
            side_pairs = [(sides[one], sides[other]) for (one, other), _ in due]
            outcomes = await trial_conflicts(repo.git, drivers, filters, side_pairs)
        except (Failure, OSError) as error:
            outcomes = [describe(error)] * len(due)
        self.version += 1
        for (names, pair), outcome in zip(due, outcomes, strict=True):
            if isinstance(outcome, str):
                pair.failure = outcome
                for name in names:
                    self._sides.pop(name, None)
            else:
                forks = [self._participants[name].work.fork for name in names]
                pair.conflicts = await between_the_two(
                    repo, outcome.involved, pair.shared, frozenset.union(*pair.contested), forks
                )
                pair.failure = None
                self._due.discard(names)

    def _side_of(self, name: str, contested: set[str], shared: set[str]) -> MergeSide:
        known = self._sides.get(name)
        if known is None or known[0] != (contested, shared):
            _, location, work = self._participants[name]
            side = merge_side(location, work, contested, shared)
            known = self._sides[name] = (contested, shared), side
        return known[1]


async def between_the_two(
    repo: Repo,
    paths: frozenset[str],
    shared: frozenset[str],
    contested: frozenset[str],
    forks: Sequence[str],
) -> frozenset[str]:
    """Return those conflicting paths that concern both worktrees, whose work starts at `forks`."""
    # A conflict between a file and a folder is at a path that only one of the two changes. But so
    # is a conflict between one worktree and the base branch, which does not concern the other
    # worktree. So the paths that differ between the two fork points are left out.
    one_sided = (paths & contested) - shared
    if one_sided and forks[0] != forks[1]:
        # If git cannot tell which kind it is, the path is reported, since the merge does conflict
        # there.
        with contextlib.suppress(Failure):
            one_sided = one_sided.difference((await committed_work(repo, *forks)).changes)
    return (paths & shared) | one_sided


async def _pairs_of(changed: set[str], participants: list[Participant]) -> dict[Names, PairMerge]:
    """Return the pairs that could collide and that include a changed worktree."""
    known: dict[tuple[str, frozenset[str]], tuple[frozenset[str], object]] = {}

    async def stake(ours: Participant, theirs: Participant) -> tuple[frozenset[str], object]:
        # The many pairs that contest the same paths share these values, which saves memory.
        key = ours.name, contested_paths(ours.work, theirs.work)
        if key not in known:
            known[key] = key[1], await fingerprint(ours.location, ours.work, key[1])
        return known[key]

    pairs = {}
    for position, each in enumerate(participants):
        if each.name not in changed:
            continue
        before = ((other, each) for other in participants[:position] if other.name not in changed)
        for one, other in (*before, *((each, other) for other in participants[position + 1 :])):
            if may_collide(one.work, other.work):
                ours, theirs = await stake(one, other), await stake(other, one)
                shared = frozenset(one.work.changes.keys() & other.work.changes.keys())
                pairs[one.name, other.name] = PairMerge(
                    shared, (ours[0], theirs[0]), (ours[1], theirs[1])
                )
    return pairs
