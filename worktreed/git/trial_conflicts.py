"""Which files would conflict if two checkouts, as they are now, were committed and merged."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

from worktreed.base.tasks import finish_in_thread, map_concurrently
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.trial_merges import TrialMerges, trial_merges

_AS_IF_COMMITTING = {
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "core.hooksPath": os.devnull,
    "core.looseCompression": "0",
}


@dataclass(frozen=True, slots=True)
class Side:
    location: Location
    head: str
    # Where it left the base.
    fork: str
    # Differs after any change to its files. None if it has no uncommitted work.
    edition: int | None
    # The paths that differ from its index.
    to_add: tuple[str, ...] = field(default=(), compare=False)


async def trial_conflicts(
    git: Git,
    drivers: tuple[str, ...],
    filters: tuple[str, ...],
    pairs: tuple[tuple[Side, Side], ...],
) -> list[frozenset[str]]:
    """For each pair, the paths in conflict, under their old names as well as their new."""
    sides = list(dict.fromkeys(side for pair in pairs for side in pair))
    with trial_merges(git, sides[0].location.shared, drivers) as merges:
        made = await map_concurrently(
            lambda n: _commit(merges, sides[n], n, filters), range(len(sides))
        )
        commits = dict(zip(sides, made, strict=True))
        # From a checkout, where git finds the attributes that choose how a file is merged.
        answer = await git.read(
            sides[0].location, "merge-tree", "--stdin", "--name-only",
            "--allow-unrelated-histories",
            stdin="".join(f"{commits[a]} {commits[b]}\n" for a, b in pairs).encode(),
            config=merges.settings, env=merges.env,
        )  # fmt: skip
        found = list(_conflicts(iter(records(answer.stdout))))
        troubled = list(
            {s: None for pair, paths in zip(pairs, found, strict=True) if paths for s in pair}
        )
        renames = await map_concurrently(lambda s: _renames(merges, s.fork, commits[s]), troubled)
    origins = dict(zip(troubled, renames, strict=True))
    return [
        frozenset(paths | {origins[side].get(path, path) for side in pair for path in paths})
        for pair, paths in zip(pairs, found, strict=True)
    ]


async def _commit(merges: TrialMerges, side: Side, number: int, filters: tuple[str, ...]) -> str:
    if side.edition is None:
        return side.head
    git, index = merges.git, f"{merges.scratch}/index-{number}"
    # With its times: git distrusts entries that are as new as the index.
    if os.path.exists(real := f"{side.location.git_dir}/index"):
        await finish_in_thread(shutil.copy2, real, index)
    env = {**merges.env, "GIT_INDEX_FILE": index, "GIT_NO_LAZY_FETCH": "1"}
    # A filter such as LFS's would store each version that it is shown in the repository.
    off = (("clean", ""), ("process", ""), ("required", "false"))
    unfiltered = {f"filter.{name}.{key}": value for name in filters for key, value in off}
    if side.to_add:
        await git.run(
            side.location, "add", "--all", "--force", "--sparse",
            "--pathspec-from-file=-", "--pathspec-file-nul",
            stdin=os.fsencode("\0".join(f":(literal){path}" for path in side.to_add)),
            config=_AS_IF_COMMITTING | unfiltered, env=env,
        )  # fmt: skip
    tree = await git.run(
        side.location, "write-tree", config=_AS_IF_COMMITTING | unfiltered, env=env
    )
    return await merges.commit(tree.text, side.head)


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
