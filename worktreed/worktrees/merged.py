"""Whether a commit's work is already in one of the branches that it would be merged into."""

import contextlib
from collections.abc import Mapping

from worktreed.git.containment import contains
from worktreed.git.refs import short_name
from worktreed.git.runner import GitFailure
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import Bases


async def merged_target(
    repo: Repo, bases: Bases, targets: Mapping[str, str], *commits: str
) -> str | None:
    """The name of the first target that has all the work of `commits`."""
    drivers = tuple(bases.config.subsections("merge", "driver"))
    first_names = {base: ref for ref, base in reversed([*targets.items()])}

    async def has(base: str, commit: str) -> bool:
        # A failure is not remembered: a partial clone may have the missing file by next time.
        with contextlib.suppress(GitFailure):
            shared = repo.here.shared
            return await repo.remember(topics.HISTORY, contains, shared, base, commit, drivers)
        return False

    for base in dict.fromkeys(targets.values()):
        for commit in dict.fromkeys(commits):
            if not await has(base, commit):
                break
        else:
            return short_name(first_names[base])
    return None


async def brings_work(repo: Repo, bases: Bases, tip: str) -> bool:
    """Whether an existing branch has anything that the base does not."""
    return await merged_target(repo, bases, bases.merge_targets(), tip) is None
