"""Answers questions about the ancestry of commits, from the cache where there is one."""

from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo


async def is_ancestor(repo: Repo, commit: str, *others: str) -> bool:
    """Return whether `commit` is one of `others`, or an ancestor of one."""
    return await merge_bases(repo, commit, *others) == (commit,)


async def merge_bases(repo: Repo, head: str, *others: str) -> tuple[str, ...]:
    """Return the newest commits that `head` shares with any of `others`."""
    if head in others:
        return (head,)
    return await repo.cached_by_topics(
        cache_topics.HISTORY, _read_merge_bases, repo.here.repo_location, head, others
    )


async def _read_merge_bases(
    git: Git, repo_location: Location, head: str, others: tuple[str, ...]
) -> tuple[str, ...]:
    result = await git.read(repo_location, "merge-base", "--all", head, *others, ok=(0, 1))
    return tuple(result.text.split())
