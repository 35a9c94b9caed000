"""Finds out whether the files just edited in one checkout will conflict with anyone else's work.

A *party* is another worktree, with its committed and uncommitted work, or the checkout's target. A
merge with a party is tried only if an edited file is contested (see worktrees/collisions.py), so
the usual edit starts no git beyond the checkout's own status.
"""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from worktreed.base.tasks import map_concurrently
from worktreed.git.file_conflicts import MAX_DESCRIBED, FileConflict, Wanted, file_conflicts
from worktreed.git.filters import clean_filters
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status
from worktreed.git.trial_conflicts import MergeSide, Pair
from worktreed.git.worktrees import Worktree
from worktreed.status.base_comparison import merge_with_target
from worktreed.status.overlap import base_tips, work_beyond
from worktreed.status.pair_merges import between_the_two
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.collisions import contested_paths, fingerprint, may_collide, merge_side
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import Target, fork_of, target_of
from worktreed.worktrees.work import Work, cached_for_checkout, committed_work, work_of

# A worktree's key as a party is its git directory. These two keys stand for the target, and for all
# parties together.
TARGET, EVERY_PARTY = "target", "all"
_MAX_RANGES_FOLLOWED = 4

# This returns those of the given paths that were edited.
EditedAmong = Callable[[Collection[str]], Awaitable[frozenset[str]]]


@dataclass(frozen=True, slots=True)
class Finding:
    """The outcome of the check against one party."""

    # This is None for the target, and `target` is that branch's name.
    worktree: Worktree | None = None
    target: str = ""
    conflicts: Sequence[FileConflict] = ()
    # These files might conflict but were not edited, so nothing new is known about them. Any file
    # that is neither here nor in `conflicts` merges cleanly.
    untried: frozenset[str] = frozenset()
    # For a conflict with the target, this maps a path to the id and the subject of the commit that
    # has the other side.
    commits: Mapping[str, tuple[str, str]] | None = None
    error: Exception | None = None


class _Reading(NamedTuple):
    """Another worktree's work beyond `tips`, as it was read after the logical time `began`."""

    began: int
    location: Location
    tips: tuple[str, ...]
    work: Work


async def _no_readings(_git: Git, _edited: Location) -> dict[str, _Reading]:
    return {}


async def find_conflicts(
    repo: Repo,
    edited_among: EditedAmong,
    known: Mapping[str, Collection[str]],
    skipped: Collection[str],
    into: dict[str, Finding],
) -> None:
    """Check the checkout `repo.here` against each party that is not `skipped`.

    Each finding is put `into` the dictionary as soon as it is ready, so that a caller that runs out
    of time can use it. `known` has the files of each party whose conflicts need no description.
    """
    began = logical_now()
    readings = await repo.cached_by_topics(
        cache_topics.SHARED_BY_WORKTREES, _no_readings, repo.here
    )
    worktrees = await repo.worktrees()
    own = next((each for each in worktrees if each.git_dir == repo.here.git_dir), None)
    # During a paused merge or rebase the files hold a part of the other side, and HEAD does not yet
    # show that. A trial merge would report the very conflicts that are being resolved.
    if own is None or own.head is None or own.operation:
        return
    bases, records = await bases_of(repo), await records_of(repo)
    staleness = await staleness_of(repo, bases, own, records.get(own.token or ""))
    target = await target_of(repo, bases, records, own, staleness)
    others = {each.git_dir: each for each in worktrees if each is not own and not each.bare}
    if not others and (target is None or target.tip == own.head):
        into[TARGET] = Finding()
        return
    status = await repo.status(repo.here)
    tips = base_tips(bases, own, records.get(own.token or ""), worktrees[0])
    if (work := await work_beyond(repo, repo.here, status, tips)) is None:
        return
    search = _Search(
        repo, bases, records, worktrees[0], target, status, work, edited_among, readings, began
    )
    await repo.collect_changes(each.location for each in readings.values())
    into |= dict.fromkeys(filter(search.is_known_to_be_apart, others), Finding())

    async def check(party: str) -> None:
        worktree, already_known = others.get(party), frozenset(known.get(party, ()))
        try:
            if worktree:
                into[party] = await search.against_worktree(worktree, already_known)
            else:
                into[party] = await search.against_target(already_known)
        except Exception as error:
            into[party] = Finding(worktree, target.name if target else "", error=error)

    rest = [each for each in (TARGET, *others) if each not in skipped and each not in into]
    await map_concurrently(check, rest)


@dataclass(frozen=True, slots=True)
class _Search:
    """What the checks against all parties share. `status` and `work` are the edited checkout's."""

    repo: Repo
    bases: Bases
    records: Mapping[str, WorktreeRecord]
    main: Worktree
    target: Target | None
    status: Status
    work: Work
    edited_among: EditedAmong
    # These are kept from one edit to the next. The keys are git directories.
    readings: dict[str, _Reading]
    began: int

    async def against_target(self, known: frozenset[str]) -> Finding:
        repo, here, target, work = self.repo, self.repo.here, self.target, self.work
        if target is None or (fork := await fork_of(repo, work.head, target)) is None:
            return Finding()
        if fork != work.fork:
            work = await work_of(repo, here, self.status, fork)
        if (merge := await merge_with_target(repo, here, self.status, work, target)) is None:
            return Finding()
        if not (edited := await self.edited_among(merge.contested)):
            return Finding(untried=merge.contested)
        ours, theirs = merge.sides
        incoming = await committed_work(repo, fork := merge.work.fork, theirs.head)
        pair = _with_renames(ours, merge.work), _with_renames(theirs, incoming)
        wanted = Wanted(edited, known, their_lines=True)
        conflicts = await self._merge(here, await merge.fingerprint(), (), pair, wanted)
        new = [each for each in conflicts if not each.is_among(known)][:MAX_DESCRIBED]
        commits = await map_concurrently(partial(_commit_of, repo, fork, theirs.head), new)
        by_path = {each.path: commit for each, commit in zip(new, commits, strict=True)}
        return Finding(None, target.name, conflicts, merge.contested - edited, by_path)

    async def against_worktree(self, worktree: Worktree, known: frozenset[str]) -> Finding:
        repo, here = self.repo, self.repo.here
        if not (reading := self._unchanged(worktree.git_dir) or await self._read(worktree)):
            return Finding()
        _, location, tips, theirs = reading
        record = self.records.get(worktree.token or "")
        ours = await self._our_work_against(reading)
        if not may_collide(ours, theirs):
            return Finding()
        # The commits of a merged worktree are no longer its own. That takes several runs of git to
        # find out, so it is asked only now.
        if tips and (await staleness_of(repo, self.bases, worktree, record)).merged_into:
            theirs = await work_of(repo, location, await repo.status(location), theirs.head)
        contested = contested_paths(ours, theirs)
        if not (edited := await self.edited_among(contested)):
            return Finding(untried=contested)

        their_contested = contested_paths(theirs, ours)
        shared = contested.intersection(theirs.changes)
        their_key = await fingerprint(location, theirs, their_contested), their_contested, shared
        # A side keeps its scratch commit, which saves making it again after each of our edits.
        their_side = await cached_for_checkout(
            repo, location, _side, their_key, location, theirs, their_contested, shared
        )
        pair = merge_side(here, ours, contested, shared), their_side
        key = here, await fingerprint(here, ours, contested), their_key
        filters = sorted(clean_filters(self.bases.config))
        conflicts = await self._merge(location, key, filters, pair, Wanted(edited, known))
        names = frozenset(name for each in conflicts for name in each.names)
        forks = ours.fork, theirs.fork
        mutual = await between_the_two(repo, names, shared, contested | their_contested, forks)
        conflicts = [each for each in conflicts if each.is_among(mutual)]
        return Finding(worktree, "", conflicts, contested - edited)

    def is_known_to_be_apart(self, git_dir: str) -> bool:
        """Return whether an earlier reading still shows that this worktree cannot conflict."""
        if not (reading := self._unchanged(git_dir)):
            return False
        return not (self._has_new_base_commits(reading) or may_collide(self.work, reading.work))

    def _unchanged(self, git_dir: str) -> _Reading | None:
        known = self.readings.get(git_dir)
        return (
            known if known and self.repo.is_unchanged_since(known.location, known.began) else None
        )

    async def _read(self, worktree: Worktree) -> _Reading | None:
        if not (location := await self.repo.checkout_of(worktree)):
            return None
        status = await self.repo.status(location)
        record = self.records.get(worktree.token or "")
        # The commits of our target are checked as the target's, even where it is checked out.
        is_target = self.target and self.target.tip == status.head
        tips = () if is_target else base_tips(self.bases, worktree, record, self.main)
        if not (work := await work_beyond(self.repo, location, status, tips)):
            return None
        reading = self.readings[worktree.git_dir] = _Reading(self.began, location, tips, work)
        return reading

    def _has_new_base_commits(self, theirs: _Reading) -> bool:
        """Return whether we are on their base branch, and it has moved on since their fork."""
        return self.work.head in theirs.tips and theirs.work.fork != self.work.head

    async def _our_work_against(self, reading: _Reading) -> Work:
        """Return our work, with our commits since their fork if we are on their base branch.

        An edit that is committed there is no longer our own work, and conflicts all the same.
        """
        ours, theirs = self.work, reading.work
        if self._has_new_base_commits(reading):
            commits = await committed_work(self.repo, theirs.fork, ours.head)
            if may_collide(commits, theirs) and await self.edited_among(
                contested_paths(commits, theirs)
            ):
                return await work_of(self.repo, self.repo.here, self.status, theirs.fork)
        return ours

    async def _merge(
        self, party: Location, key: object, filters: Sequence[str], pair: Pair, wanted: Wanted
    ) -> list[FileConflict]:
        """The outcome is cached, so that one which comes too late for a hook serves the next."""
        return await cached_for_checkout(
            self.repo, party, file_conflicts, (key, wanted),
            self.repo.git, self.bases.config.merge_drivers, filters, pair, wanted,
        )  # fmt: skip


async def _side(
    location: Location, work: Work, contested: frozenset[str], shared: frozenset[str]
) -> MergeSide:
    return merge_side(location, work, contested, shared)


def _with_renames(side: MergeSide, work: Work) -> MergeSide:
    return replace(side, renames_since=work.fork) if work.added and work.deleted else side


async def _commit_of(repo: Repo, fork: str, tip: str, conflict: FileConflict) -> tuple[str, str]:
    """Return the id and subject of the target's latest commit to the conflicting lines or file."""
    searches = [["--", *(f":(literal){name}" for name in conflict.names)], ["--"]]
    if conflict.their_lines and (ranges := conflict.their_lines[1][:_MAX_RANGES_FOLLOWED]):
        searches.insert(0, [f"-L{a},{b}:{conflict.their_lines[0]}" for a, b in ranges])
    for search in searches:
        found = await repo.git.read(
            repo.here.repo_location, "log", "-1", "-s", "--format=%H %s", "--encoding=UTF-8",
            "--no-show-signature", "--no-color", "--no-textconv", f"{fork}..{tip}", *search,
            config={"log.follow": "false"},
        )  # fmt: skip
        if line := os.fsdecode(found.stdout).partition("\n")[0]:
            commit, _, subject = line.partition(" ")
            return commit, subject
    return tip, ""
