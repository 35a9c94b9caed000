"""Which files would conflict if two checkouts, as they are now, were committed and merged."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import finish_in_thread, map_concurrently
from worktreed.git.location import Location
from worktreed.git.runner import Git, GitFailure, records
from worktreed.git.trial_merges import TrialMerges, trial_merges

_AS_IF_COMMITTING = {
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "core.hooksPath": os.devnull,
    "core.looseCompression": "0",
}


@dataclass(frozen=True, slots=True)
class MergeSide:
    location: Location
    head: str
    # Where it left the base.
    fork: str
    # Differs after any change to its files. None if it has no uncommitted work.
    edition: int | None
    # The paths that differ from its index: those that are there, and those that are gone.
    to_add: tuple[str, ...] = field(default=(), compare=False)
    to_remove: tuple[str, ...] = field(default=(), compare=False)


# For one pair: the paths in conflict, or why the merge could not be tried.
TrialOutcome = frozenset[str] | str


class PartlyTried(GitFailure):
    """Some merges could not be tried. It is raised, so that no cache keeps a passing failure."""

    def __init__(self, outcomes: list[TrialOutcome]) -> None:
        super().__init__("some merges could not be tried", "see `worktreectl overlap`")
        self.outcomes = outcomes


async def trial_conflicts(
    git: Git,
    drivers: tuple[str, ...],
    filters: tuple[str, ...],
    pairs: tuple[tuple[MergeSide, MergeSide], ...],
) -> list[TrialOutcome]:
    """Conflicting paths are given under their old names as well as their new.

    Raises PartlyTried, which has every pair's outcome, if any of them is a failure.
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
        # The conflict is known already. Without this, it is reported under its new name alone.
        with contextlib.suppress(Failure):
            old_names[side] = await _renames(merges, side.fork, commits[side])

    with trial_merges(git, sides[0].location.shared, drivers) as merges:
        await map_concurrently(commit, range(len(sides)))
        possible = [pair for pair in pairs if failures.keys().isdisjoint(pair)]
        merged = dict(zip(possible, await _merge_all(merges, possible, commits), strict=True))
        troubled = (pair for pair, paths in merged.items() if paths and not isinstance(paths, str))
        await map_concurrently(find_renames, list({side for pair in troubled for side in pair}))

    def outcome_of(pair: tuple[MergeSide, MergeSide]) -> TrialOutcome:
        if pair not in merged:
            return failures.get(pair[0]) or failures[pair[1]]
        if isinstance(paths := merged[pair], str):
            return paths
        return paths | {old_names.get(side, {}).get(path, path) for side in pair for path in paths}

    outcomes = list(map(outcome_of, pairs))
    if any(isinstance(outcome, str) for outcome in outcomes):
        raise PartlyTried(outcomes)
    return outcomes


async def _commit(
    merges: TrialMerges, side: MergeSide, number: int, filters: tuple[str, ...]
) -> str:
    if side.edition is None:
        return side.head
    index = f"{merges.scratch}/index-{number}"
    # With its times: git distrusts entries that are as new as the index.
    if os.path.exists(real := f"{side.location.git_dir}/index"):
        await finish_in_thread(shutil.copy2, real, index)
    # A filter such as LFS's would store each version that it is shown in the repository.
    off = (("clean", ""), ("process", ""), ("required", "false"))
    unfiltered = {f"filter.{name}.{key}": value for name in filters for key, value in off}
    # As a read, since `add` runs a status in each submodule, which would rewrite its index.
    git = partial(
        merges.git.read, side.location,
        config=_AS_IF_COMMITTING | unfiltered, env={**merges.env, "GIT_INDEX_FILE": index},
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
    """git stops at the first merge that it cannot do, so it is started again after that one."""
    outcomes: list[TrialOutcome] = []
    while rest := pairs[len(outcomes) :]:
        # From a checkout, where git finds the attributes that choose how a file is merged.
        checkout = rest[0][0].location
        answer = await merges.git.read(
            checkout, "merge-tree", "--stdin", "--name-only", "--allow-unrelated-histories",
            stdin="".join(f"{commits[a]} {commits[b]}\n" for a, b in rest).encode(),
            config=merges.settings, env=merges.env, ok=(0, 128),
        )  # fmt: skip
        outcomes += map(frozenset, _conflicts(iter(records(answer.stdout))))
        if len(outcomes) < len(pairs):
            outcomes.append(f"git merge-tree failed: {answer.complaint}")
    return outcomes


def _conflicts(fields: Iterator[str]) -> Iterator[set[str]]:
    """Each result: a status, a tree, then if it is not clean its paths and its messages."""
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
    """The old name of each new one."""
    answer = await merges.git.read(
        merges.shared, "diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", old, new,
        env=merges.env,
    )  # fmt: skip
    fields = records(answer.stdout)
    return dict(zip(fields[2::3], fields[1::3], strict=True))
