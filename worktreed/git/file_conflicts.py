"""Tries one merge, and describes the conflict in each of some files of its first side.

That side is called *ours*. git reports a conflict under the name that the file has after the merge,
which differs from our name for it if either side has renamed the file.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.git.conflict_lines import LineRange, lines_in, read_files, resolve
from worktreed.git.runner import Git, GitFailure
from worktreed.git.trial_conflicts import Conflicts, Pair, commit_side, merge_all, old_names_in
from worktreed.git.trial_merges import TrialMerges, trial_merges

# Lines are found for only this many files of one merge, since a notice names no more.
MAX_DESCRIBED = 4


@dataclass(frozen=True, slots=True)
class FileConflict:
    """The conflict in one of our files."""

    path: str
    # These are all the names that the file has in the merge. The first is git's name for it.
    names: tuple[str, ...]
    # This is git's word for the conflict, such as `contents` or `modify/delete`.
    kind: str
    # These count the lines of our version. They are empty if the file conflicts as a whole.
    lines: Sequence[LineRange] = ()
    # This is the other side's name for the file, and the conflicts' lines in its version.
    their_lines: tuple[str, Sequence[LineRange]] | None = None

    def is_among(self, paths: Container[str]) -> bool:
        return any(name in paths for name in self.names)


@dataclass(frozen=True, slots=True)
class Wanted:
    """What to find out from a merge."""

    # Only the conflicts in these of our files are returned.
    paths: frozenset[str]
    # The lines of these files are not needed.
    known: frozenset[str]
    their_lines: bool = False


async def file_conflicts(
    git: Git, drivers: tuple[str, ...], disabled_filters: Sequence[str], pair: Pair, wanted: Wanted
) -> list[FileConflict]:
    """Merge the pair, and return the conflicts, sorted by path. Raise Failure or OSError."""
    with trial_merges(git, pair[0].location.repo_location, drivers) as merges:
        commits = await map_concurrently(
            lambda number: commit_side(merges, pair[number], number, disabled_filters), (0, 1)
        )
        (outcome,) = await merge_all(merges, [pair], dict(zip(pair, commits, strict=True)))
        if isinstance(outcome, str):
            raise GitFailure(outcome, "fix the problem that git reports, then try again")
        renames = [
            await old_names_in(merges, side.renames_since, commit)
            for side, commit in zip(pair, commits, strict=True)
            if side.renames_since and outcome.involved
        ]
        found = _by_our_path(outcome, renames, wanted.paths)
        new = [each for each in found.values() if not each.is_among(wanted.known)][:MAX_DESCRIBED]
        if with_markers := [each for each in new if each.kind == "contents"]:
            found |= await _with_lines(merges, outcome.tree, commits, with_markers, wanted)
        return list(found.values())


def _by_our_path(
    outcome: Conflicts, renames: Sequence[dict[str, str]], paths: frozenset[str]
) -> dict[str, FileConflict]:
    related, kinds = defaultdict[str, list[str]](list), dict[str, str]()
    for kind, named in outcome.reports:
        for path in named:
            related[path] += named
            # git reports a binary file twice, and `contents` is the vaguer of the two reports.
            if kinds.get(path, "contents") == "contents":
                kinds[path] = kind
    found: dict[str, FileConflict] = {}
    # A conflict over where a renamed folder went leaves no path unmerged.
    explained = outcome.unmerged.union(*(related[path] for path in outcome.unmerged))
    for path in sorted(outcome.unmerged | (outcome.involved - explained)):
        old_names = (each[path] for each in renames if path in each)
        names = tuple(dict.fromkeys([path, *old_names, *related[path]]))
        ours = next((name for name in names if name in paths), None)
        if ours is not None and (ours == path or ours not in found):
            found[ours] = FileConflict(ours, names, kinds.get(path, "contents"))
    return dict(sorted(found.items()))


async def _with_lines(
    merges: TrialMerges,
    tree: str,
    commits: Sequence[str],
    conflicts: Sequence[FileConflict],
    wanted: Wanted,
) -> dict[str, FileConflict]:
    objects = [f"{tree}:{each.names[0]}" for each in conflicts]
    objects += (f"{commits[0]}:{each.path}" for each in conflicts)
    if wanted.their_lines:
        objects += (f"{commits[1]}:{name}" for each in conflicts for name in each.names)
    files = dict(zip(objects, await read_files(merges, objects), strict=True))

    async def describe(conflict: FileConflict) -> tuple[str, FileConflict]:
        merged, ours = files[f"{tree}:{conflict.names[0]}"], files[f"{commits[0]}:{conflict.path}"]
        if merged is None or ours is None:
            return conflict.path, conflict
        as_ours, as_theirs = await read_in_thread(resolve, merged, commits, ours)
        conflict = replace(conflict, lines=await lines_in(merges, as_ours, ours, commits[0]))
        for name in conflict.names:
            if theirs := files.get(f"{commits[1]}:{name}"):
                lines = await lines_in(merges, as_theirs, theirs, commits[1])
                return conflict.path, replace(conflict, their_lines=(name, lines))
        return conflict.path, conflict

    return dict(await map_concurrently(describe, conflicts))
