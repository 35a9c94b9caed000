"""This module checks whether the work in a commit has already been merged into a base branch.

A base is a long-lived branch that work starts from and is merged into. Work also counts as merged
if it reached the base as different commits, as it does in a squash merge.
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
    drivers = tuple(bases.config.subsections("merge", "driver"))
    first_ref_by_commit = {base: ref for ref, base in reversed([*targets.items()])}

    async def is_merged(base: str, commit: str) -> bool:
        # A failure is not cached, since a partial clone may have the missing file next time.
        with contextlib.suppress(GitFailure):
            shared = repo.here.shared
            return await repo.remember(
                cache_topics.HISTORY, contains_work, shared, base, commit, drivers
            )
        return False

    for base in dict.fromkeys(targets.values()):
        for commit in dict.fromkeys(commits):
            if not await is_merged(base, commit):
                break
        else:
            return short_name(first_ref_by_commit[base])
    return None


async def brings_work(repo: Repo, bases: Bases, tip: str) -> bool:
    """Return whether the existing branch at `tip` has work that is not merged into any base."""
    return await merged_target(repo, bases, bases.merge_targets(), tip) is None
