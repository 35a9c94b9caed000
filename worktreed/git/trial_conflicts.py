"""Finds the files that would conflict if two checkouts were committed as they are and merged.

The commits and merges are made in a scratch folder, so neither the checkouts nor the repository
change.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from worktreed.base.errors import Failure, describe
from worktreed.base.paths import open_regular, read_bytes
from worktreed.base.tasks import finish_in_thread, map_concurrently, run_both
from worktreed.git.index_file import IndexMap
from worktreed.git.location import Location
from worktreed.git.runner import Git, join_nul, split_nul
from worktreed.git.scratch_objects import (
    FILE_MODE,
    SCRATCH_INDEX_CONFIG,
    Changes,
    LooseObjects,
    TreeEntry,
    add_object,
    build_commit,
    folders_above,
    hash_name_of,
    list_folders,
    object_file,
    write_index,
    write_objects,
)
from worktreed.git.trial_merges import TrialMerges, trial_merges

# git moves a file out of a folder's way by adding the name of its side, which here is a commit id.
SIDE_SUFFIX = re.compile(r"~[0-9a-f]{40,64}(_\d+)?$")
_MAX_KEPT_BYTES = 64 << 10


@dataclass(slots=True, eq=False)
class MergeSide:
    """One commit that takes part in a trial merge, with uncommitted changes on top of it."""

    location: Location
    head: str
    changes: Changes = field(default_factory=dict)
    # These changed paths are read from the working tree.
    on_disk: frozenset[str] = frozenset()
    # These changed paths are merged as empty files.
    stand_ins: frozenset[str] = frozenset()
    # If this is set, a conflict also names the path that a renamed file had in this commit.
    renames_since: str | None = None
    # If this is set, it replaces the side's history. Set on both sides, it is the merge base.
    parent: str | None = None
    # A trial leaves the side's scratch commit and its objects here, if they are small. Another
    # trial with the same side then starts no git for it.
    kept_commit: tuple[str, LooseObjects] | None = None


@dataclass(frozen=True, slots=True)
class Conflicts:
    """The conflicts of one merge. Both sets are empty if the merge is clean."""

    # A real merge would leave these paths unmerged.
    unmerged: frozenset[str]
    # These are all the paths that the conflicts concern, such as both names of a renamed file.
    involved: frozenset[str]
    # This is the merged tree, in the scratch folder. Its files have conflict markers.
    tree: str = ""
    # Each of git's reports has the kind of a conflict, such as `modify/delete`, and its paths.
    reports: Sequence[tuple[str, Sequence[str]]] = ()


# The outcome for one pair is either its conflicts, or why the merge could not be tried.
TrialOutcome = Conflicts | str
Pair = tuple[MergeSide, MergeSide]


async def trial_conflicts(
    git: Git, drivers: tuple[str, ...], disabled_filters: Sequence[str], pairs: Sequence[Pair]
) -> list[TrialOutcome]:
    """Merge each pair, with the named merge drivers and clean filters turned off."""
    sides = list(dict.fromkeys(side for pair in pairs for side in pair))
    commits: dict[MergeSide, str] = {}
    old_names: dict[MergeSide, dict[str, str]] = {}
    failures: dict[MergeSide, str] = {}

    async def commit(number: int) -> None:
        side = sides[number]
        try:
            commits[side] = await commit_side(merges, side, number, disabled_filters)
        except (Failure, OSError) as error:
            failures[side] = describe(error)

    async def find_renames(side: MergeSide) -> None:
        # A failure is ignored, because the conflict is known already. It is then reported under the
        # file's new name alone.
        with contextlib.suppress(Failure):
            if side.renames_since:
                old_names[side] = await old_names_in(merges, side.renames_since, commits[side])

    with trial_merges(git, sides[0].location.repo_location, drivers) as merges:
        await map_concurrently(commit, range(len(sides)))
        possible = [pair for pair in pairs if failures.keys().isdisjoint(pair)]
        merged = dict(zip(possible, await merge_all(merges, possible, commits), strict=True))
        conflicting = (
            pair for pair, found in merged.items() if not isinstance(found, str) and found.involved
        )
        await map_concurrently(find_renames, list({side for pair in conflicting for side in pair}))

    def outcome_of(pair: Pair) -> TrialOutcome:
        if pair not in merged:
            return failures.get(pair[0]) or failures[pair[1]]
        if isinstance(found := merged[pair], str):
            return found
        paths = found.involved
        renamed = {old_names.get(side, {}).get(path, path) for side in pair for path in paths}
        return Conflicts(found.unmerged, paths | renamed)

    return list(map(outcome_of, pairs))


async def commit_side(
    merges: TrialMerges, side: MergeSide, number: int, disabled_filters: Sequence[str]
) -> str:
    """Return a scratch commit that includes the side's changes, or its head if it has none."""
    if not side.changes and not side.parent:
        return side.head
    if side.kept_commit:
        await finish_in_thread(write_objects, merges.objects, side.kept_commit[1])
        return side.kept_commit[0]
    folders = folders_above(side.changes)
    stored, listed = await run_both(
        partial(_store_files, merges, side, f"{merges.scratch}/index-{number}", disabled_filters),
        partial(list_folders, merges.git, merges.repo_location, side.head, folders),
    )

    def write() -> str:
        changes, objects = {**side.changes, **stored}, LooseObjects()
        if side.stand_ins:
            empty = add_object(objects, "blob", b"", hash_name_of(side.head))
            changes |= dict.fromkeys(side.stand_ins, TreeEntry(FILE_MODE, empty))
        commit = build_commit(objects, listed, changes, side.parent or side.head)
        write_objects(merges.objects, objects)
        # git has not stored a blob that the repository already has.
        ids = (entry.object_id for entry in stored.values() if entry)
        files = {id: f for id in ids if os.path.exists(f := object_file(merges.objects, id))}
        size = sum(map(len, objects.values())) + sum(map(os.path.getsize, files.values()))
        if size <= _MAX_KEPT_BYTES:
            side.kept_commit = commit, objects | {id: read_bytes(f) for id, f in files.items()}
        return commit

    return await finish_in_thread(write)


async def _store_files(
    merges: TrialMerges, side: MergeSide, index: str, disabled_filters: Sequence[str]
) -> Changes:
    """Have git store the side's files as scratch objects, as `git add` would store them."""
    if not side.on_disk:
        return {}
    entries, hash_name = {p: side.changes[p] for p in side.on_disk}, hash_name_of(side.head)
    await finish_in_thread(write_index, index, entries, side.on_disk, hash_name)
    off = (("clean", ""), ("process", ""), ("required", "false"))
    unfiltered = {f"filter.{name}.{key}": value for name in disabled_filters for key, value in off}
    await merges.git.read(
        side.location, "update-index", "--add", "--remove", "--replace", "-z", "--stdin",
        stdin=join_nul(side.on_disk),
        config=SCRATCH_INDEX_CONFIG | unfiltered, env={**merges.env, "GIT_INDEX_FILE": index},
    )  # fmt: skip
    # A file that has vanished meanwhile is no longer in the index.
    stored: dict[str, TreeEntry | None] = dict.fromkeys(side.on_disk)
    with open_regular(index) as file:
        await (index_map := IndexMap(hash_name)).load(file.fileno())
        for entry in index_map.starting_at(file.fileno(), b""):
            stored[os.fsdecode(entry.path)] = TreeEntry(*entry.mode_and_id(len(side.head) // 2))
    return stored


async def merge_all(
    merges: TrialMerges, pairs: list[Pair], commits: dict[MergeSide, str]
) -> list[TrialOutcome]:
    """Merge each pair. git stops at a merge that it cannot do, and is restarted after that one."""
    outcomes: list[TrialOutcome] = []
    while rest := pairs[len(outcomes) :]:
        # git runs in a checkout, where it finds the attributes that choose how a file is merged.
        checkout = rest[0][0].location
        result = await merges.git.read(
            checkout, "merge-tree", "--stdin", "--name-only", "--allow-unrelated-histories",
            stdin="".join(f"{commits[a]} {commits[b]}\n" for a, b in rest).encode(),
            config=merges.settings, env=merges.env, ok=(0, 128),
        )  # fmt: skip
        outcomes += _conflicts(iter(split_nul(result.stdout)))
        if len(outcomes) < len(pairs):
            outcomes.append(f"git merge-tree failed: {result.error_summary}")
    return outcomes


def _conflicts(fields: Iterator[str]) -> Iterator[Conflicts]:
    """Yield the conflicts of each merge in the output of `git merge-tree --stdin`.

    Each result has a status and a tree. If the merge is not clean, its paths and messages follow.
    """
    for is_clean in fields:
        tree = next(fields)
        unmerged = frozenset(SIDE_SUFFIX.sub("", path) for path in iter(fields.__next__, ""))
        involved, reports = set(unmerged), []
        if is_clean == "0":
            for count in iter(fields.__next__, ""):
                named = [SIDE_SUFFIX.sub("", next(fields)) for _ in range(int(count))]
                kind, _message = next(fields), next(fields)
                if kind.startswith("CONFLICT"):
                    involved.update(named)
                    reports.append((kind.removeprefix("CONFLICT").strip(" ()"), named))
        yield Conflicts(unmerged, frozenset(involved), tree, reports)


async def old_names_in(merges: TrialMerges, old: str, new: str) -> dict[str, str]:
    """Map the new name of each file that was renamed between two commits to its old name."""
    result = await merges.git.read(
        merges.repo_location, "diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status",
        old, new, env=merges.env,
    )  # fmt: skip
    fields = split_nul(result.stdout)
    return dict(zip(fields[2::3], fields[1::3], strict=True))
