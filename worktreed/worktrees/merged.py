"""This module checks whether the work in a commit has already been merged into a base branch.

A base is a long-lived branch that work starts from and is merged into. Work also counts as merged
if it reached the base as different commits, as it does in a squash merge.

This module chooses the bases to check, and caches the answers. git/merge_detection.py does the
comparison itself.
"""

import contextlib
from collections.abc import Mapping

from worktreed.git.merge_detection import contains_work
from worktreed.git.refs import short_name
from worktreed.git.runner import GitFailure
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases


async def merged_target(
    repo: Repo, bases: Bases, targets: Mapping[str, str], *commits: str
) -> str | None:
    """Return the short name of the first target that contains all the work of `commits`.

    `targets` maps each candidate ref to its commit. The result is None if no target has the work.
    """
    drivers = bases.config.merge_drivers
    first_ref_by_commit = {
        target_commit: ref for ref, target_commit in reversed([*targets.items()])
    }

    async def is_merged(target_commit: str, commit: str) -> bool:
        # A failure is not cached, since a partial clone may have the missing file next time.
        with contextlib.suppress(GitFailure):
            repo_location = repo.here.repo_location
            return await repo.cached_by_topics(
                cache_topics.HISTORY, contains_work, repo_location, target_commit, commit, drivers
            )
        return False

    for target_commit in dict.fromkeys(targets.values()):
        for commit in dict.fromkeys(commits):
            if not await is_merged(target_commit, commit):
                break
        else:
            return short_name(first_ref_by_commit[target_commit])
    return None


async def has_unmerged_work(repo: Repo, bases: Bases, tip: str) -> bool:
    """Return whether the existing branch at `tip` has work that is not merged into any base."""
    return await merged_target(repo, bases, bases.merge_targets(), tip) is None
