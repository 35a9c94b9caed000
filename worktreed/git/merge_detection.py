"""Decides whether all of a branch's work is in a base, through a merge, a rebase or a squash.

When the evidence is unclear, the answer is no. The code uses these names for commits:

- `tip` is the branch's newest commit, and `base` is the commit that may contain its work.
- `fork` is the merge base of those two.
- `merged_in` is the newest commit of the base that is known to have the branch's work.
"""

import re

from worktreed.git.history import merge_base
from worktreed.git.location import Location
from worktreed.git.runner import Git, join_lines, split_nul
from worktreed.git.tree_changes import changed_paths, literal_pathspecs
from worktreed.git.trial_merges import TrialMerges, trial_merges

# The search for a squash goes back this many commits, both among the base's edits of the same files
# and in the branch.
_MAX_COMMITS = 100
_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")
_HUNK = re.compile(rb"^(diff --git .*)|^@@ .*\n((?:[-+\\].*\n)*)", re.MULTILINE)

# A hunk consists of a file's diff header, the removed lines and the added lines.
_Hunk = tuple[bytes, tuple[bytes, ...], tuple[bytes, ...]]


async def contains_work(
    git: Git, repo_location: Location, base: str, tip: str, merge_drivers: tuple[str, ...]
) -> bool:
    """Return whether `base` has all the work of `tip`.

    Raise GitFailure where git cannot tell, as when a partial clone lacks a file.
    """
    fork = await merge_base(git, repo_location, base, tip)
    if fork == tip:
        return True
    if fork is None or fork == base:
        return False
    ours = await changed_paths(git, repo_location, fork, tip)
    # A branch whose commits cancel out has no net change, and would seem to be in any base.
    if not ours:
        return False
    differing = ours & await changed_paths(git, repo_location, base, tip)
    if differing and not differing <= await changed_paths(git, repo_location, fork, base):
        return False

    paths = await _pathspecs(git, repo_location, fork, tip, ours)
    with trial_merges(git, repo_location, merge_drivers) as merges:
        merged_in = (
            await _newest_commit_with_work(merges, base, fork, tip, paths) if differing else base
        )
        if merged_in is None or await _base_kept_reverted_change(merges, merged_in, fork, tip):
            return False
    return merged_in == base or not await _was_reverted(
        git, repo_location, merged_in, base, fork, tip, paths
    )


async def _pathspecs(
    git: Git, repo_location: Location, fork: str, tip: str, ours: set[str]
) -> list[str]:
    """Return a pathspec for each file that the branch touched, even if it reverted that later.

    If there are too many files, the list is empty, which git takes to mean all files.
    """
    commits = await _rev_list(git, repo_location, f"{fork}..{tip}", "--")
    touched = await git.read(
        repo_location,
        *_DIFF,
        "-z",
        "--name-only",
        "--no-commit-id",
        "--stdin",
        stdin=join_lines(commits),
    )
    paths = sorted(ours.union(split_nul(touched.stdout)))
    return literal_pathspecs(paths)


async def _rev_list(git: Git, repo_location: Location, *args: str) -> list[str]:
    return (await git.read(repo_location, "rev-list", f"-{_MAX_COMMITS}", *args)).text.split()


async def _tree_of(merges: TrialMerges, commit: str) -> str:
    return (await merges.git.read(merges.repo_location, "rev-parse", f"{commit}^{{tree}}")).text


async def _newest_commit_with_work(
    merges: TrialMerges, base: str, fork: str, tip: str, paths: list[str]
) -> str | None:
    """Return the newest commit of the base that has the branch's work, or None.

    A commit has the work if merging the tip into it changes nothing. A conflict decides nothing, as
    the base may have edited that very work since. So after a conflict, the search goes back through
    the base's edits to the newest one that merges cleanly.
    """
    commits, trees = [base], await merges.merged_trees([base], tip)
    if trees == [None]:
        git, repo_location = merges.git, merges.repo_location
        commits = await _rev_list(
            git, repo_location, "--first-parent", base, f"^{fork}", "--", *paths
        )
        trees = await merges.merged_trees(commits, tip)
    for commit, tree in zip(commits, trees, strict=True):
        if tree:
            return commit if tree == await _tree_of(merges, commit) else None
    return None


async def _base_kept_reverted_change(
    merges: TrialMerges, merged_in: str, fork: str, tip: str
) -> bool:
    """Return whether the base still has an edit that the branch made and later reverted.

    For example, the branch adds A and B, the base takes both, and then the branch reverts B. The
    branch's net diff is now only A, so the branch seems merged, although the base lacks the revert.
    To find that case, the tip is merged again with each earlier commit of the branch as the merge
    base. If any of those merges alters the base's files, the base lacks some of the work.
    """
    earlier = await _rev_list(
        merges.git, merges.repo_location, "--ancestry-path", f"{fork}..{tip}", "--"
    )
    if not (earlier := [commit for commit in earlier if commit != tip]):
        return False
    tree = await _tree_of(merges, merged_in)
    return set(await merges.merged_trees(await merges.commit_on_each(tree, earlier), tip)) != {tree}


async def _was_reverted(
    git: Git,
    repo_location: Location,
    merged_in: str,
    base: str,
    fork: str,
    tip: str,
    paths: list[str],
) -> bool:
    """Return whether the base reverted some of the branch's work after `merged_in`.

    A commit is a revert if its message says so, or if one of its hunks is the exact reverse of one
    of the branch's. Any other edit to the same lines does not count.
    """
    later = ("--first-parent", f"{merged_in}..{base}")
    if await _rev_list(git, repo_location, *later, f"--grep=reverts commit {merged_in[:7]}", "--"):
        return True
    edits = await _rev_list(git, repo_location, *later, "--", *paths)
    patch = (*_DIFF, "--patch", "--unified=0")
    ours = await git.read(repo_location, *patch, fork, tip, "--")
    theirs = await git.read(
        repo_location, *patch, "--stdin", "--diff-merges=first-parent", "--", *paths,
        stdin=join_lines(edits),
    )  # fmt: skip
    reversed_hunks = {(file, added, removed) for file, removed, added in _hunks(ours.stdout)}
    return not reversed_hunks.isdisjoint(_hunks(theirs.stdout))


def _hunks(patch: bytes) -> set[_Hunk]:
    hunks, file = set(), b""
    for header, body in _HUNK.findall(patch):
        file = header or file
        lines = [line for line in body.split(b"\n") if line[1:].strip()]
        removed, added = (tuple(x[1:] for x in lines if x[:1] == sign) for sign in (b"-", b"+"))
        if removed or added:
            hunks.add((file, removed, added))
    return hunks
