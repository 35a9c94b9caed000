"""Finds the files that would conflict if two checkouts were committed as they are and merged.

The commits and merges are made in a scratch folder, so neither the checkouts nor the repository
change.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import finish_in_thread, map_concurrently
from worktreed.git.location import Location
from worktreed.git.runner import Git, GitFailure, split_nul
from worktreed.git.trial_merges import TrialMerges, trial_merges

_SCRATCH_COMMIT_CONFIG = {
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "core.hooksPath": os.devnull,
    "core.looseCompression": "0",
}


@dataclass(frozen=True, slots=True)
class MergeSide:
    """One checkout that takes part in a trial merge, with its uncommitted work."""

    location: Location
    head: str
    # This is the commit at which the checkout's history left the base branch.
    fork: str
    # This number differs after any change to the checkout's files, so that no outdated result is
    # taken from a cache. It is None if the checkout has no uncommitted work.
    edits_id: int | None
    # These paths differ from the index. Those in `to_add` exist, and those in `to_remove` are gone.
    to_add: tuple[str, ...] = field(default=(), compare=False)
    to_remove: tuple[str, ...] = field(default=(), compare=False)


# The outcome for one pair is either the paths in conflict, or why the merge could not be tried.
TrialOutcome = frozenset[str] | str


class SomeMergesFailed(GitFailure):
    """Raised when some merges could not be tried. `outcomes` has the outcome of every pair.

    The outcomes are raised instead of returned, so that no cache keeps a temporary failure.
    """

    def __init__(self, outcomes: list[TrialOutcome]) -> None:
        super().__init__("some merges could not be tried", "see `worktreectl overlap`")
        self.outcomes = outcomes


async def trial_conflicts(
    git: Git,
    drivers: tuple[str, ...],
    filters: tuple[str, ...],
    pairs: tuple[tuple[MergeSide, MergeSide], ...],
) -> list[TrialOutcome]:
    """Return the conflicting paths of each pair. A renamed file is listed under both names.

    Raise PartlyTried if any merge could not be tried.
    """
    sides = list(dict.fromkeys(side for pair in pairs for side in pair))
    commits: dict[MergeSide, str] = {}
    old_names: dict[MergeSide, dict[str, str]] = {}
    failures: dict[MergeSide, str] = {}

    async def commit(number: int) -> None:
        side = sides[number]
        try:
            commits[side] = await _commit(merges, side, number, filters)
        except (Failure, OSError) as error:
            failures[side] = describe(error)

    async def find_renames(side: MergeSide) -> None:
        # A failure is ignored, because the conflict is known already. It is then reported under the
        # file's new name alone.
        with contextlib.suppress(Failure):
            old_names[side] = await _renames(merges, side.fork, commits[side])

    with trial_merges(git, sides[0].location.repo_location, drivers) as merges:
        await map_concurrently(commit, range(len(sides)))
        possible = [pair for pair in pairs if failures.keys().isdisjoint(pair)]
        merged = dict(zip(possible, await _merge_all(merges, possible, commits), strict=True))
        conflicting = (
            pair for pair, paths in merged.items() if paths and not isinstance(paths, str)
        )
        await map_concurrently(find_renames, list({side for pair in conflicting for side in pair}))

    def outcome_of(pair: tuple[MergeSide, MergeSide]) -> TrialOutcome:
        if pair not in merged:
            return failures.get(pair[0]) or failures[pair[1]]
        if isinstance(paths := merged[pair], str):
            return paths
        return paths | {old_names.get(side, {}).get(path, path) for side in pair for path in paths}

    outcomes = list(map(outcome_of, pairs))
    if any(isinstance(outcome, str) for outcome in outcomes):
        raise SomeMergesFailed(outcomes)
    return outcomes


async def _commit(
    merges: TrialMerges, side: MergeSide, number: int, filters: tuple[str, ...]
) -> str:
    """Return a scratch commit that includes the side's uncommitted work, or HEAD if it has none."""
    if side.edits_id is None:
        return side.head
    index = f"{merges.scratch}/index-{number}"
    # The copy keeps the index's timestamps, because git distrusts entries that are as new as the
    # index.
    if os.path.exists(real_index := f"{side.location.git_dir}/index"):
        await finish_in_thread(shutil.copy2, real_index, index)
    # Filters are turned off, because one such as LFS would store each version that it is shown in
    # the repository.
    disabled = (("clean", ""), ("process", ""), ("required", "false"))
    unfiltered = {f"filter.{name}.{key}": value for name in filters for key, value in disabled}
    # These commands go through `Git.read`, since `add` runs a status in each submodule, which would
    # otherwise rewrite the submodule's index.
    git = partial(
        merges.git.read, side.location,
        config=_SCRATCH_COMMIT_CONFIG | unfiltered, env={**merges.env, "GIT_INDEX_FILE": index},
    )  # fmt: skip
    # `add` refuses a deleted path whose folder has become a link.
    if side.to_remove:
        listed = os.fsencode("".join(f"{path}\0" for path in side.to_remove))
        await git("update-index", "--force-remove", "-z", "--stdin", stdin=listed)
    if side.to_add:
        await git(
            "add", "--all", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul",
            stdin=os.fsencode("\0".join(f":(literal){path}" for path in side.to_add)),
        )  # fmt: skip
    return await merges.commit((await git("write-tree")).text, side.head)


async def _merge_all(
    merges: TrialMerges, pairs: list[tuple[MergeSide, MergeSide]], commits: dict[MergeSide, str]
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
        outcomes += map(frozenset, _conflicts(iter(split_nul(result.stdout))))
        if len(outcomes) < len(pairs):
            outcomes.append(f"git merge-tree failed: {result.error_summary}")
    return outcomes


def _conflicts(fields: Iterator[str]) -> Iterator[set[str]]:
    """Yield the conflicting paths of each merge in the output of `git merge-tree --stdin`.

    Each result has a status and a tree. If the merge is not clean, its paths and messages follow.
    """
    for is_clean in fields:
        next(fields)
        paths = set(iter(fields.__next__, ""))
        if is_clean == "0":
            for count in iter(fields.__next__, ""):
                named = [next(fields) for _ in range(int(count))]
                kind, _message = next(fields), next(fields)
                paths.update(named if kind.startswith("CONFLICT") else ())
        yield paths


async def _renames(merges: TrialMerges, old: str, new: str) -> dict[str, str]:
    """Map the new name of each file that was renamed between two commits to its old name."""
    result = await merges.git.read(
        merges.repo_location, "diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status",
        old, new, env=merges.env,
    )  # fmt: skip
    fields = split_nul(result.stdout)
    return dict(zip(fields[2::3], fields[1::3], strict=True))
