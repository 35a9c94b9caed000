"""Whether one commit's work is all in another: by merge, rebase or squash. If unsure, no."""

import re

from worktreed.git.history import merge_base
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.git.trial_merges import TrialMerges, trial_merges

# How far back a squash is looked for: in the base's edits of the same files, and in the branch.
_MAX_COMMITS = 100
_MAX_PATHSPECS = 200
_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")
_HUNK = re.compile(rb"^(diff --git .*)|^@@ .*\n((?:[-+\\].*\n)*)", re.MULTILINE)

# A file, the lines taken out, and the lines put in.
_Hunk = tuple[bytes, tuple[bytes, ...], tuple[bytes, ...]]


async def contains(
    git: Git, shared: Location, base: str, tip: str, merge_drivers: tuple[str, ...]
) -> bool:
    """Raises GitFailure where git cannot tell, as when a partial clone lacks a file."""
    fork = await merge_base(git, shared, base, tip)
    if fork == tip:
        return True
    if fork is None or fork == base:
        return False
    ours = await changed_paths(git, shared, fork, tip)
    # Commits that cancel out would seem to be in any base.
    if not ours:
        return False
    differing = ours & await changed_paths(git, shared, base, tip)
    if differing and not differing <= await changed_paths(git, shared, fork, base):
        return False

    paths = await _pathspecs(git, shared, fork, tip, ours)
    with trial_merges(git, shared, merge_drivers) as merges:
        holder = await _newest_holder(merges, base, fork, tip, paths) if differing else base
        if holder is None or await _lacks_a_retraction(merges, holder, fork, tip):
            return False
    return holder == base or not await _was_reverted(git, shared, holder, base, fork, tip, paths)


async def changed_paths(git: Git, shared: Location, old: str, new: str) -> set[str]:
    return set(
        records((await git.read(shared, *_DIFF, "-z", "--name-only", old, new, "--")).stdout)
    )


async def _pathspecs(git: Git, shared: Location, fork: str, tip: str, ours: set[str]) -> list[str]:
    """Every file that the branch has touched, even if it then took that back. None means all."""
    commits = await _commits(git, shared, f"{fork}..{tip}", "--")
    touched = await git.read(
        shared, *_DIFF, "-z", "--name-only", "--no-commit-id", "--stdin", stdin=_lines(commits)
    )
    paths = sorted(ours.union(records(touched.stdout)))
    return [f":(literal){path}" for path in paths] if len(paths) <= _MAX_PATHSPECS else []


def _lines(commits: list[str]) -> bytes:
    return "".join(f"{commit}\n" for commit in commits).encode()


async def _commits(git: Git, shared: Location, *args: str) -> list[str]:
    return (await git.read(shared, "rev-list", f"-{_MAX_COMMITS}", *args)).text.split()


async def _tree_of(merges: TrialMerges, commit: str) -> str:
    return (await merges.git.read(merges.shared, "rev-parse", f"{commit}^{{tree}}")).text


async def _newest_holder(
    merges: TrialMerges, base: str, fork: str, tip: str, paths: list[str]
) -> str | None:
    """Merging the tip adds nothing to a base that has its work.

    A conflict decides nothing, as the base may have moved on from that very work, so go back
    through the base's edits to the newest that merges cleanly.
    """
    commits, trees = [base], await merges.results([base], tip)
    if trees == [None]:
        git, shared = merges.git, merges.shared
        commits = await _commits(git, shared, "--first-parent", base, f"^{fork}", "--", *paths)
        trees = await merges.results(commits, tip)
    for commit, tree in zip(commits, trees, strict=True):
        if tree:
            return commit if tree == await _tree_of(merges, commit) else None
    return None


async def _lacks_a_retraction(merges: TrialMerges, holder: str, fork: str, tip: str) -> bool:
    """Whether the base took an earlier state of the branch, part of which the branch took back.

    That leaves no trace in the branch's net change, so merge from each earlier commit as well.
    """
    earlier = await _commits(merges.git, merges.shared, "--ancestry-path", f"{fork}..{tip}", "--")
    if not (earlier := [commit for commit in earlier if commit != tip]):
        return False
    tree = await _tree_of(merges, holder)
    return set(await merges.results(await merges.grafts(tree, earlier), tip)) != {tree}


async def _was_reverted(
    git: Git, shared: Location, holder: str, base: str, fork: str, tip: str, paths: list[str]
) -> bool:
    """Whether one of the conflicting later commits undid some of the work, and did not edit it."""
    later = ("--first-parent", f"{holder}..{base}")
    if await _commits(git, shared, *later, f"--grep=reverts commit {holder[:7]}", "--"):
        return True
    edits = await _commits(git, shared, *later, "--", *paths)
    patch = (*_DIFF, "--patch", "--unified=0")
    ours = await git.read(shared, *patch, fork, tip, "--")
    theirs = await git.read(
        shared, *patch, "--stdin", "--diff-merges=first-parent", "--", *paths,
        stdin=_lines(edits),
    )  # fmt: skip
    undoings = {(file, added, removed) for file, removed, added in _hunks(ours.stdout)}
    return not undoings.isdisjoint(_hunks(theirs.stdout))


def _hunks(patch: bytes) -> set[_Hunk]:
    hunks, file = set(), b""
    for header, body in _HUNK.findall(patch):
        file = header or file
        lines = [line for line in body.split(b"\n") if line[1:].strip()]
        removed, added = (tuple(x[1:] for x in lines if x[:1] == sign) for sign in (b"-", b"+"))
        if removed or added:
            hunks.add((file, removed, added))
    return hunks
