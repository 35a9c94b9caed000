"""Finds the files that several worktrees change, and which of those files will conflict.

Both committed and uncommitted changes count. Conflicts are found by trial merges, which git runs on
each pair of worktrees that could collide, without changing either.
"""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from worktreed.base.errors import Failure, describe
from worktreed.base.paths import path_and_parents
from worktreed.base.tasks import map_concurrently
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model, about
from worktreed.git.filters import clean_filters
from worktreed.git.location import Location
from worktreed.git.merge_detection import changed_paths
from worktreed.git.runner import Git, split_nul
from worktreed.git.status import Status, StatusEntry
from worktreed.git.trial_conflicts import MergeSide, SomeMergesFailed, TrialOutcome, trial_conflicts
from worktreed.git.worktrees import Worktree
from worktreed.store.state import records_of
from worktreed.tracking import cache_topics
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.staleness import Staleness, staleness_of

# An untracked file above this size is left out of trial merges, unless another worktree has it too.
_LARGE_BYTES = 10 << 20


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


@dataclass(frozen=True, slots=True)
class _EditedPaths:
    """The paths that one worktree has changed since it left its base branch, committed or not."""

    name: str
    side: MergeSide
    paths: frozenset[str]
    # These are the members of `paths` that the worktree has deleted.
    deleted: frozenset[str]
    # These are the untracked files above `_LARGE_BYTES`.
    large: frozenset[str]


async def overlaps_in(
    repo: Repo, already_read: Mapping[str, tuple[Location, Staleness] | None] = {}
) -> Overlaps:
    """Find the overlaps among all worktrees of the repository.

    `already_read` has what the caller has read about each worktree, keyed by git directory. A value
    of None stands for a worktree that the caller could not read. It is skipped without a warning,
    because the caller reports it.
    """
    result = Overlaps([], [])
    worktrees = [worktree for worktree in await repo.worktrees() if not worktree.bare]
    if len(worktrees) < 2:
        return result
    bases, worktree_records = await bases_of(repo), await records_of(repo)
    id_counts = Counter(worktree.id for worktree in worktrees)

    async def read(worktree: Worktree) -> _EditedPaths | None:
        name = worktree.id if id_counts[worktree.id] == 1 else worktree.path
        record = worktree_records.get(worktree.token or "")
        try:
            if worktree.git_dir in already_read:
                if not (reading := already_read[worktree.git_dir]):
                    return None
                location, staleness = reading
            elif checkout := await repo.checkout_of(worktree):
                location, staleness = checkout, await staleness_of(repo, bases, worktree, record)
            else:
                return None
            targets = bases.merge_targets_of(worktree.branch, record.base if record else None)
            return await _edited_paths_of(repo, targets, location, staleness, name)
        except (Failure, OSError) as error:
            cause = describe(error)
            result.warnings.append(f"{name} was left out: {cause}")
            return None

    all_edits = [each for each in await map_concurrently(read, worktrees) if each and each.paths]
    worktrees_by_path = defaultdict(list)
    for each in all_edits:
        for path in each.paths:
            worktrees_by_path[path].append(each.name)
    found = {
        path: Overlap(path, names, False, [], [])
        for path, names in worktrees_by_path.items()
        if len(names) > 1
    }
    pairs = _pairs_that_may_collide(all_edits)
    untried = defaultdict(list)
    outcomes = await _try_merges(repo, bases, pairs, found)
    for (one, other), outcome in zip(pairs, outcomes, strict=True):
        if isinstance(outcome, str):
            untried[outcome].append(f"{one.name} with {other.name}")
            _mark_untried(one, other, found)
        elif outcome:
            await _mark_conflicts(repo, one, other, outcome, found)
    for cause, names in untried.items():
        result.warnings.append(f"could not try merging {abbreviated_list(names)}: {cause}")
    result.overlaps = [found[file] for file in sorted(found)]
    return result


async def _edited_paths_of(
    repo: Repo, targets: Mapping[str, str], location: Location, staleness: Staleness, name: str
) -> _EditedPaths | None:
    status = await repo.status(location)
    if (head := status.head) is None:
        return None
    # The commits of a merged worktree are ignored. After a squash merge they are still not in the
    # base branch, although their changes are.
    merged_into = staleness.merged_into
    base_tips = list(targets.values()) or [(await repo.worktrees())[0].head or head]
    tips = (head,) if merged_into else tuple(sorted(set(base_tips)))
    fork, paths, deleted = await repo.cached_by_topics(
        cache_topics.HISTORY, _committed_edits, location.repo_location, head, tips
    )

    dirty = await dirty_files(repo, location, status)
    tracked = [entry for entry in status.entries if entry.is_tracked]
    renamed_from = {entry.origin for entry in tracked if entry.origin}
    edited = {entry.path for entry in tracked} | renamed_from
    new = {path for path in dirty.untracked if not path.endswith("/")}
    edits_id = (
        await repo.cached_until_files_change(location, status, _new_edits_id)
        if edited or new
        else None
    )
    unstaged = [entry.path for entry in tracked if entry.unstaged_change and not _is_gone(entry)]
    gone = tuple(entry.path for entry in tracked if _is_gone(entry))
    return _EditedPaths(
        name=name,
        side=MergeSide(location, head, fork, edits_id, (*unstaged, *new), gone),
        paths=paths | edited | new,
        deleted=deleted | (edited - dirty.stamps.keys()),
        large=frozenset(path for path in new if dirty.stamps.get(path, [0])[0] > _LARGE_BYTES),
    )


def _is_gone(entry: StatusEntry) -> bool:
    """Return whether the index has a file that the working tree lacks.

    A conflicted entry is excluded, because its status letters have another meaning.
    """
    return not entry.is_conflicted and entry.unstaged_change == "D"


async def _new_edits_id(_git: Git, _location: Location, _status: Status) -> int:
    """Return a new number. The cache reuses it until one of the checkout's files changes."""
    return logical_now()


async def _committed_edits(
    git: Git, repo_location: Location, head: str, tips: tuple[str, ...]
) -> tuple[str, frozenset[str], frozenset[str]]:
    """Return where `head` forked from `tips`, the paths changed since, and the deleted ones."""
    fork = (
        head
        if head in tips
        else (await git.read(repo_location, "merge-base", head, *tips, ok=(0, 1))).text
    )
    if fork in (head, ""):
        return head, frozenset(), frozenset()
    diff = await git.read(
        repo_location, "diff-tree", "-r", "-z", "--no-renames", "--name-status", fork, head
    )
    fields = split_nul(diff.stdout)
    letter_by_path = dict(zip(fields[1::2], fields[::2], strict=True))
    return (
        fork,
        frozenset(letter_by_path),
        frozenset(path for path in letter_by_path if letter_by_path[path] == "D"),
    )


def _pairs_that_may_collide(
    all_edits: list[_EditedPaths],
) -> list[tuple[_EditedPaths, _EditedPaths]]:
    """Return the pairs of worktrees whose merge could conflict.

    A pair qualifies if both change the same path. It also qualifies if one works in a folder that
    the other has replaced with a file, or has deleted a file from. Such a deletion may mean that
    the folder was renamed.
    """
    worktrees_by_path = defaultdict[str, set[int]](set)
    deleters_by_folder = defaultdict[str, set[int]](set)
    for number, each in enumerate(all_edits):
        for path in each.paths:
            worktrees_by_path[path].add(number)
        for path in each.deleted:
            deleters_by_folder[path.rpartition("/")[0]].add(number)
    pairs: set[tuple[int, int]] = set()
    for group in {frozenset(group) for group in worktrees_by_path.values() if len(group) > 1}:
        pairs.update(itertools.combinations(sorted(group), 2))
    for number, each in enumerate(all_edits):
        folders = {path.rpartition("/")[0] for path in each.paths}
        for folder in {up for deepest in folders for up in path_and_parents(deepest)}:
            others = {*worktrees_by_path.get(folder, ()), *deleters_by_folder.get(folder, ())}
            others.discard(number)
            pairs.update((min(number, other), max(number, other)) for other in others)
    return [(all_edits[one], all_edits[other]) for one, other in sorted(pairs)]


async def _try_merges(
    repo: Repo,
    bases: Bases,
    pairs: list[tuple[_EditedPaths, _EditedPaths]],
    found: dict[str, Overlap],
) -> list[TrialOutcome]:
    if not pairs:
        return []
    sides = {}
    for each in {each.name: each for pair in pairs for each in pair}.values():
        too_large_to_merge = each.large - found.keys()
        to_add = tuple(path for path in each.side.to_add if path not in too_large_to_merge)
        sides[each.name] = replace(each.side, to_add=to_add)
    filters = tuple(sorted(clean_filters(bases.config)))
    drivers = tuple(bases.config.subsections("merge", "driver"))
    side_pairs = tuple((sides[one.name], sides[other.name]) for one, other in pairs)
    try:
        return await repo.cached_by_topics(
            cache_topics.HISTORY, trial_conflicts, drivers, filters, side_pairs, only_latest=True
        )
    except SomeMergesFailed as error:
        return error.outcomes
    except (Failure, OSError) as error:
        return [describe(error)] * len(pairs)


def _mark_untried(one: _EditedPaths, other: _EditedPaths, found: dict[str, Overlap]) -> None:
    for path in one.paths & other.paths:
        found[path].untried.append((one.name, other.name))
        found[path].conflict = found[path].conflict or None


async def _mark_conflicts(
    repo: Repo,
    one: _EditedPaths,
    other: _EditedPaths,
    paths: frozenset[str],
    found: dict[str, Overlap],
) -> None:
    changed_by_both = paths & one.paths & other.paths
    # A conflict between a file and a folder is at a path that only one of the two changes. But so
    # is a conflict between one worktree and the base branch, which does not concern the other
    # worktree. So the paths that differ between the two fork points are left out.
    one_sided = paths & (one.paths ^ other.paths)
    if one_sided and one.side.fork != other.side.fork:
        forks = one.side.fork, other.side.fork
        # If git cannot tell which kind it is, the path is reported, since the merge does conflict
        # there.
        with contextlib.suppress(Failure):
            one_sided -= await repo.cached_by_topics(
                cache_topics.HISTORY, changed_paths, repo.here.repo_location, *forks
            )
    for path in changed_by_both | one_sided:
        overlap = found.setdefault(path, Overlap(path, [], True, [], []))
        overlap.worktrees += [n for n in (one.name, other.name) if n not in overlap.worktrees]
        overlap.conflict = True
        overlap.conflicts.append((one.name, other.name))
