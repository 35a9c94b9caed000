"""Finds the commits of a branch that other commits have since replaced in its target.

A landing, a sync, a rebase or an amend gives the same work new commits. A branch that still has the
old ones must not count them as its own, or it would land them a second time. The change log knows
what worktreed replaced (see store/change_log.py), and a parent's reflog knows what git did.

An old commit may have been purged since. Whenever the evidence is missing or unclear, a commit
counts as the branch's own, because that loses nothing.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from worktreed.base.errors import Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.branch_start import Rewrite
from worktreed.git.location import Location
from worktreed.git.runner import Git, GitFailure
from worktreed.git.tree_changes import changed_paths
from worktreed.store.change_log import ChangeLog, Landed, Removed, replacements_of
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.ancestry import is_ancestor, merge_bases
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target

_MAX_REWRITES = 200


class BranchStep(NamedTuple):
    """A landing or a sync of one branch, which put `new` in the place of its tip `old`."""

    old: str
    new: str
    # This is the branch that it landed on, or None for a sync.
    into: str | None


async def replaced_in(
    repo: Repo, bases: Bases, head: str, tips: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the former tips among the commits of `head` whose replacement is in `tips`."""
    if head in tips or not (successors := await _successors(repo)):
        return ()
    commits = await repo.cached_by_topics(
        cache_topics.HISTORY, _read_commits_beyond, repo.here.repo_location, head, tips
    )

    async def is_replaced(old: str, seen: frozenset[str]) -> bool:
        for new in successors.get(old, ()):
            with contextlib.suppress(GitFailure):
                has_arrived = await is_ancestor(repo, new, *tips) or (
                    new not in seen and await is_replaced(new, seen | {new})
                )
                # `land --into` leaves a parent's commits out, and those have not been replaced.
                if has_arrived and await merged_target(repo, bases, {new: new}, old):
                    return True
        return False

    old_tips = [commit for commit in commits if commit in successors]
    return tuple([old for old in old_tips if await is_replaced(old, frozenset())])


async def _successors(repo: Repo) -> Mapping[str, Sequence[str]]:
    # A damaged log must not take `status` and `diff` down. Every command that writes it says so.
    with contextlib.suppress(Failure, OSError):
        if pairs := await replacements_of(repo):
            return await repo.cached_by_topics(cache_topics.STORE, _index, pairs, only_latest=True)
    return {}


async def _index(_git: Git, pairs: tuple[tuple[str, str], ...]) -> dict[str, list[str]]:
    successors: dict[str, list[str]] = {}
    for old, new in reversed(pairs):
        successors.setdefault(old, []).append(new)
    return successors


async def _read_commits_beyond(
    git: Git, repo_location: Location, head: str, tips: tuple[str, ...]
) -> list[str]:
    return (await git.read(repo_location, "rev-list", head, "--not", *tips, "--")).text.split()


async def rewritten_in(
    repo: Repo, head: str, tips: tuple[str, ...], rewrites: Sequence[Rewrite]
) -> tuple[str, ...]:
    """Return the newest commits that `head` took from a parent which has since rewritten them.

    `tips` and `rewrites` are the parent's. This is what `git rebase --fork-point` leaves out.
    But a rebase that dropped all its changes to some file is not trusted: its user may have meant
    to leave those commits to the child.
    """
    if not (rewrites := rewrites[:_MAX_REWRITES]):
        return ()
    found = []
    with contextlib.suppress(GitFailure):
        present = await merge_bases(repo, head, *tips)
        for fork in await merge_bases(repo, head, *tips, *(each.old for each in rewrites)):
            if fork not in present and await _was_carried_over(repo, fork, rewrites):
                found.append(fork)
    return tuple(found)


async def _was_carried_over(repo: Repo, commit: str, rewrites: Sequence[Rewrite]) -> bool:
    for old, new, is_amend in rewrites:
        if await is_ancestor(repo, commit, old):
            if is_amend or not (shared := await merge_bases(repo, old, new)):
                return is_amend
            before, after = [
                await repo.cached_by_topics(
                    cache_topics.HISTORY, changed_paths, repo.here.repo_location, shared[0], each
                )
                for each in (old, new)
            ]
            return before <= after
    return False


async def steps_of(repo: Repo, branch: str) -> Sequence[BranchStep]:
    """Return the landings and syncs of a branch that were not undone, oldest first."""
    with contextlib.suppress(Failure, OSError):
        steps = await repo.cached_by_topics(cache_topics.STORE, _read_steps, repo.here.common_dir)
        return steps.get(branch, ())
    return ()


async def _read_steps(_git: Git, common_dir: str) -> dict[str | None, list[BranchStep]]:
    found: dict[str | None, list[BranchStep]] = {}
    for change in (await read_in_thread(ChangeLog(common_dir).read)).changes:
        for step in change.steps:
            if not (isinstance(step, Removed) or step.undone):
                if isinstance(step, Landed):
                    moved = BranchStep(step.head, step.after, step.into)
                else:
                    moved = BranchStep(step.before, step.after, None)
                found.setdefault(step.branch, []).append(moved)
    return found


async def follow_steps(
    repo: Repo, steps: Sequence[BranchStep], commit: str, tips: tuple[str, ...]
) -> str:
    """Return the commit that has the work of `commit` after `steps`, or once it is in `tips`."""
    for step in steps:
        with contextlib.suppress(GitFailure):
            if await is_ancestor(repo, commit, *tips):
                break
            # The second test fails for a step that never happened, if git has purged its commit.
            if await is_ancestor(repo, commit, step.old) and await merge_bases(
                repo, step.new, *tips
            ):
                commit = step.new
    return commit
