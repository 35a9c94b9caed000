"""Finds the checkout that a method's `id` names, for methods that read or write its files."""

from worktreed.base.errors import operational_failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.tracking.repo import Repo
from worktreed.worktrees.layout import find_worktree


async def named_checkout(
    repo: Repo, name: str | None, path: str, *, allow_prefix: bool = False
) -> tuple[Worktree, Location]:
    """Without a name, return the worktree that the request's `path` is in."""
    worktrees = await repo.worktrees()
    if name is None:
        worktree = next((w for w in worktrees if w.git_dir == repo.here.git_dir), worktrees[0])
    else:
        worktree = await read_in_thread(
            lambda: find_worktree(worktrees, name, path, allow_prefix=allow_prefix)
        )
    if worktree.bare or not (location := await repo.checkout_of(worktree)):
        raise operational_failure(
            f"there is no working tree at {worktree.path}",
            "name another worktree; `worktreectl list` shows them all",
        )
    return worktree, location
