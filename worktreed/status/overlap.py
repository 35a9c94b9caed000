"""Finds the files that several worktrees change, and which of those files will conflict.

Both committed and uncommitted changes count. Conflicts are found by trial merges, which git runs on
each pair of worktrees that could collide, without changing either. pair_merges.py keeps their
outcomes from one request to the next.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import anyio

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import map_concurrently
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.status import Status
from worktreed.git.worktrees import Worktree
from worktreed.status.pair_merges import PairMerges, Participant
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import merge_bases
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.staleness import Staleness, staleness_of
from worktreed.worktrees.work import Work, work_of


class Overlap(Model):
    """A file that several worktrees change, or at which their merge conflicts."""

    file: Annotated[str, about("The file's path, relative to the root of a worktree.")]
    worktrees: Annotated[
        list[str],
        about(
            "The worktrees that change the file or conflict at it. Each is given by its id, or by "
            "its path if the id is not unique."
        ),
    ]
    conflict: Annotated[
        bool | None,
        about(
            "Whether a merge of any two of the worktrees conflicts in this file. It is null if no "
            "conflict was found, but git could not try every merge."
        ),
    ]
    conflicts: Annotated[
        list[tuple[str, str]], about("Each pair of worktrees whose merge conflicts in this file.")
    ]
    untried: Annotated[
        list[tuple[str, str]], about("Each pair of worktrees whose merge git could not try.")
    ]


class Overlaps(Model):
    """The files on which the worktrees of a repository overlap."""

    overlaps: Annotated[list[Overlap], about("One entry for each file, sorted by path.")]
    warnings: Annotated[
        list[str],
        about(
            "Which worktrees were left out and which merges could not be tried, with the reasons."
        ),
    ]


class _Reading(NamedTuple):
    """One worktree's work, with what it was read from."""

    status: Status
    # The work is measured from the newest commit that it shares with any of these.
    tips: tuple[str, ...]
    participant: Participant | None


@dataclass(slots=True)
class _Earlier:
    """What the last request for a repository found."""

    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    readings: dict[str, _Reading] = field(default_factory=dict)
    merges: PairMerges = field(default_factory=PairMerges)
    # This is the result, with the version of `merges` that it was made from.
    result: tuple[int, Overlaps] | None = None


async def _nothing_earlier(_git: Git) -> _Earlier:
    return _Earlier()


async def overlaps_in(
    repo: Repo, already_read: Mapping[str, tuple[Location, Status, Staleness] | None] = {}
) -> Overlaps:
    """Find the overlaps among all worktrees of the repository. Callers share the result's lists.

    `already_read` has what the caller has read about each worktree, keyed by git directory. A value
    of None stands for a worktree that the caller could not read. It is skipped without a warning,
    because the caller reports it.
    """
    worktrees = [worktree for worktree in await repo.worktrees() if not worktree.bare]
    if len(worktrees) < 2:
        return Overlaps([], [])
    bases, worktree_records = await bases_of(repo), await records_of(repo)
    earlier = await repo.cached_by_topics(cache_topics.HISTORY, _nothing_earlier)
    id_counts = Counter(worktree.id for worktree in worktrees)
    readings: dict[str, _Reading] = {}
    warnings: list[str] = []

    async def read(worktree: Worktree) -> Participant | None:
        name = worktree.id if id_counts[worktree.id] == 1 else worktree.path
        record = worktree_records.get(worktree.token or "")
        try:
            if worktree.git_dir in already_read:
                if not (given := already_read[worktree.git_dir]):
                    return None
                location, status, staleness = given
            elif checkout := await repo.checkout_of(worktree):
                location, staleness = checkout, await staleness_of(repo, bases, worktree, record)
                status = await repo.status(location)
            else:
                return None
            # The commits of a merged worktree are ignored. After a squash merge they are still not
            # in the base branch, although their changes are.
            tips = () if staleness.merged_into else base_tips(bases, worktree, record, main)
            reading = earlier.readings.get(name)
            # Any change to a file gives a new status object.
            if reading is None or reading.status is not status or reading.tips != tips:
                participant = await _participant(repo, name, location, status, tips)
                reading = _Reading(status, tips, participant)
        except (Failure, OSError) as error:
            warnings.append(f"{name} was left out: {describe(error)}")
            return None
        readings[name] = reading
        return reading.participant

    main = (await repo.worktrees())[0]
    participants = [each for each in await map_concurrently(read, worktrees) if each]
    earlier.readings = readings
    async with earlier.lock:
        await earlier.merges.update(repo, bases.config, participants)
        if earlier.result is None or earlier.result[0] != earlier.merges.version:
            earlier.result = earlier.merges.version, _summarise(participants, earlier.merges)
        result = earlier.result[1]
    return Overlaps(result.overlaps, [*warnings, *result.warnings])


def base_tips(
    bases: Bases, worktree: Worktree, record: WorktreeRecord | None, main: Worktree
) -> tuple[str, ...]:
    """Return the commits whose history is not the worktree's own work."""
    targets = bases.merge_targets_of(worktree.branch, record.base if record else None)
    return tuple(targets.values()) or tuple(filter(None, [main.head]))


async def work_beyond(
    repo: Repo, location: Location, status: Status, tips: tuple[str, ...]
) -> Work | None:
    """Return the checkout's work that none of `tips` has, or None before its first commit.

    Without `tips`, that is only its uncommitted work.
    """
    if (head := status.head) is None:
        return None
    forks = await merge_bases(repo, head, *dict.fromkeys(tips)) if tips else ()
    return await work_of(repo, location, status, forks[0] if forks else head)


async def _participant(
    repo: Repo, name: str, location: Location, status: Status, tips: tuple[str, ...]
) -> Participant | None:
    work = await work_beyond(repo, location, status, tips)
    return Participant(name, location, work) if work and work.changes else None


def _summarise(participants: list[Participant], merges: PairMerges) -> Overlaps:
    worktrees_by_path = defaultdict(list)
    for each in participants:
        for path in each.work.changes:
            worktrees_by_path[path].append(each.name)
    found = {
        path: Overlap(path, names, False, [], [])
        for path, names in worktrees_by_path.items()
        if len(names) > 1
    }
    untried = defaultdict(list)
    for names, pair in merges.in_order():
        if pair.failure:
            untried[pair.failure].append(" with ".join(names))
            for path in pair.shared:
                found[path].untried.append(names)
                found[path].conflict = found[path].conflict or None
        for path in pair.conflicts:
            overlap = found.get(path) or found.setdefault(path, Overlap(path, [], True, [], []))
            if path not in pair.shared:
                overlap.worktrees += [name for name in names if name not in overlap.worktrees]
            overlap.conflict = True
            overlap.conflicts.append(names)
    warnings = [
        f"could not try merging {abbreviated_list(pairs)}: {cause}"
        for cause, pairs in untried.items()
    ]
    return Overlaps([found[file] for file in sorted(found)], warnings)
