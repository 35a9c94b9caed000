"""The files that several worktrees change, committed or not, and which of them will conflict."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from worktreed.base.errors import Failure, describe
from worktreed.base.paths import upward
from worktreed.base.tasks import map_concurrently
from worktreed.base.text import some_of
from worktreed.base.wire import Model
from worktreed.git.containment import changed_paths
from worktreed.git.filters import clean_filters
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.status import Status, StatusEntry
from worktreed.git.trial_conflicts import MergeSide, PartlyTried, TrialOutcome, trial_conflicts
from worktreed.git.worktrees import Worktree
from worktreed.store.state import records_of
from worktreed.tracking import topics
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.facts import Repo
from worktreed.tracking.memo import now
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.staleness import Staleness, staleness_of

# An untracked file this large, which no other worktree has, is not read.
_LARGE_BYTES = 10 << 20


class Overlap(Model):
    file: str
    # By id.
    worktrees: list[str]
    # Null if no merge conflicts in it, but git could not try them all.
    conflict: bool | None
    # Each pair of them whose merge conflicts in this file.
    conflicts: list[tuple[str, str]]
    # Each pair of them whose merge git could not try.
    untried: list[tuple[str, str]]


class Overlaps(Model):
    overlaps: list[Overlap]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _Changes:
    name: str
    side: MergeSide
    paths: frozenset[str]
    # Those of the paths that it has deleted.
    deleted: frozenset[str]
    large: frozenset[str]


async def overlaps_in(
    repo: Repo, seen: Mapping[str, tuple[Location, Staleness] | None] = {}
) -> Overlaps:
    """`seen` has what the caller has read already, by git directory.

    None there stands for a worktree that the caller could not read, and reports itself.
    """
    result = Overlaps([], [])
    worktrees = [worktree for worktree in await repo.worktrees() if not worktree.bare]
    if len(worktrees) < 2:
        return result
    bases, known = await bases_of(repo), await records_of(repo)
    uses = Counter(worktree.id for worktree in worktrees)

    async def read(worktree: Worktree) -> _Changes | None:
        name = worktree.id if uses[worktree.id] == 1 else worktree.path
        record = known.get(worktree.token or "")
        try:
            if worktree.git_dir in seen:
                if not (already := seen[worktree.git_dir]):
                    return None
                location, standing = already
            elif checkout := await repo.checkout_of(worktree):
                location, standing = checkout, await staleness_of(repo, bases, worktree, record)
            else:
                return None
            targets = bases.merge_targets_of(worktree.branch, record.base if record else None)
            return await _changes_of(repo, targets, location, standing, name)
        except (Failure, OSError) as error:
            cause = describe(error)
            result.warnings.append(f"{name} was left out: {cause}")
            return None

    changed = [each for each in await map_concurrently(read, worktrees) if each and each.paths]
    changers = defaultdict(list)
    for each in changed:
        for path in each.paths:
            changers[path].append(each.name)
    found = {f: Overlap(f, names, False, [], []) for f, names in changers.items() if len(names) > 1}
    pairs = _may_collide(changed)
    untried = defaultdict(list)
    for (one, other), outcome in zip(pairs, await _try(repo, bases, pairs, found), strict=True):
        if isinstance(outcome, str):
            untried[outcome].append(f"{one.name} with {other.name}")
            _mark_untried(one, other, found)
        elif outcome:
            await _mark_conflicts(repo, one, other, outcome, found)
    for cause, names in untried.items():
        result.warnings.append(f"could not try merging {some_of(names)}: {cause}")
    result.overlaps = [found[file] for file in sorted(found)]
    return result


async def _changes_of(
    repo: Repo, targets: Mapping[str, str], location: Location, standing: Staleness, name: str
) -> _Changes | None:
    status = await repo.status(location)
    if (head := status.head) is None:
        return None
    # After a squash, its commits are still not in the base, though their changes are.
    is_merged = standing.merged_into
    others = list(targets.values()) or [(await repo.worktrees())[0].head or head]
    tips = (head,) if is_merged else tuple(sorted(set(others)))
    fork, paths, deleted = await repo.remember(
        topics.HISTORY, _committed, location.shared, head, tips
    )

    dirty = await dirty_files(repo, location, status)
    tracked = [entry for entry in status.entries if entry.is_tracked]
    origins = {entry.origin for entry in tracked if entry.origin}
    edited = {entry.path for entry in tracked} | origins
    new = {path for path in dirty.untracked if not path.endswith("/")}
    edition = await repo.derive(location, status, _edition) if edited or new else None
    unstaged = [entry.path for entry in tracked if entry.unstaged_change and not _is_gone(entry)]
    gone = tuple(entry.path for entry in tracked if _is_gone(entry))
    return _Changes(
        name=name,
        side=MergeSide(location, head, fork, edition, (*unstaged, *new), gone),
        paths=paths | edited | new,
        deleted=deleted | (edited - dirty.stamps.keys()),
        large=frozenset(path for path in new if dirty.stamps.get(path, [0])[0] > _LARGE_BYTES),
    )


def _is_gone(entry: StatusEntry) -> bool:
    """Whether the index has a file that the working tree lacks. A conflict's letters differ."""
    return not entry.is_conflicted and entry.unstaged_change == "D"


async def _edition(_git: Git, _location: Location, _status: Status) -> int:
    return now()


async def _committed(
    git: Git, shared: Location, head: str, tips: tuple[str, ...]
) -> tuple[str, frozenset[str], frozenset[str]]:
    """Where it left the base, the paths that it has changed since, and those that it deleted."""
    fork = (
        head
        if head in tips
        else (await git.read(shared, "merge-base", head, *tips, ok=(0, 1))).text
    )
    if fork in (head, ""):
        return head, frozenset(), frozenset()
    diff = await git.read(
        shared, "diff-tree", "-r", "-z", "--no-renames", "--name-status", fork, head
    )
    fields = records(diff.stdout)
    changes = dict(zip(fields[1::2], fields[::2], strict=True))
    return fork, frozenset(changes), frozenset(path for path in changes if changes[path] == "D")


def _may_collide(changed: list[_Changes]) -> list[tuple[_Changes, _Changes]]:
    """The pairs that change one path, or of which one reshapes a folder that the other works in.

    To reshape it is to have a file in its place, or perhaps to have renamed it.
    """
    changers, reshapers = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for number, each in enumerate(changed):
        for path in each.paths:
            changers[path].add(number)
        for path in each.deleted:
            reshapers[path.rpartition("/")[0]].add(number)
    pairs: set[tuple[int, int]] = set()
    for group in {frozenset(group) for group in changers.values() if len(group) > 1}:
        pairs.update(itertools.combinations(sorted(group), 2))
    for number, each in enumerate(changed):
        folders = {path.rpartition("/")[0] for path in each.paths}
        for folder in {up for deepest in folders for up in upward(deepest)}:
            others = {*changers.get(folder, ()), *reshapers.get(folder, ())} - {number}
            pairs.update((min(number, other), max(number, other)) for other in others)
    return [(changed[one], changed[other]) for one, other in sorted(pairs)]


async def _try(
    repo: Repo, bases: Bases, pairs: list[tuple[_Changes, _Changes]], found: dict[str, Overlap]
) -> list[TrialOutcome]:
    if not pairs:
        return []
    sides = {}
    for each in {each.name: each for pair in pairs for each in pair}.values():
        unread = each.large - found.keys()
        to_add = tuple(path for path in each.side.to_add if path not in unread)
        sides[each.name] = replace(each.side, to_add=to_add)
    filters = tuple(sorted(clean_filters(bases.config)))
    drivers = tuple(bases.config.subsections("merge", "driver"))
    asked = tuple((sides[one.name], sides[other.name]) for one, other in pairs)
    try:
        return await repo.remember(
            topics.HISTORY, trial_conflicts, drivers, filters, asked, only_latest=True
        )
    except PartlyTried as partly:
        return partly.outcomes
    except (Failure, OSError) as error:
        return [describe(error)] * len(pairs)


def _mark_untried(one: _Changes, other: _Changes, found: dict[str, Overlap]) -> None:
    for path in one.paths & other.paths:
        found[path].untried.append((one.name, other.name))
        found[path].conflict = found[path].conflict or None


async def _mark_conflicts(
    repo: Repo, one: _Changes, other: _Changes, paths: frozenset[str], found: dict[str, Overlap]
) -> None:
    shared = paths & one.paths & other.paths
    # A clash of shapes is at a path that only one of them changes. So is one with the base,
    # which is no business of the other's.
    lone = paths & (one.paths ^ other.paths)
    if lone and one.side.fork != other.side.fork:
        forks = one.side.fork, other.side.fork
        # If git cannot tell whose clash it is, it is reported: their merge does conflict there.
        with contextlib.suppress(Failure):
            lone -= await repo.remember(topics.HISTORY, changed_paths, repo.here.shared, *forks)
    for path in shared | lone:
        overlap = found.setdefault(path, Overlap(path, [], True, [], []))
        overlap.worktrees += [n for n in (one.name, other.name) if n not in overlap.worktrees]
        overlap.conflict = True
        overlap.conflicts.append((one.name, other.name))
