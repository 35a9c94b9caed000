"""Finds the worktree that a method's `id` names, and makes sure that its files are there."""

import os

from worktreed.base.errors import Code, Failure, operational_failure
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


async def find_existing_worktree(
    repo: Repo, name: str | None, cwd: str, *, allow_prefix: bool = False
) -> Worktree:
    """Return the named worktree, whose folder must exist, or the main checkout for no name."""
    worktrees = await repo.worktrees()
    if name is None:
        return worktrees[0]
    worktree = await read_in_thread(
        lambda: find_worktree(worktrees, name, cwd, allow_prefix=allow_prefix)
    )
    await require_folder(worktree, name)
    return worktree


async def require_folder(worktree: Worktree, name: str) -> None:
    """Raise NOT_FOUND if the folder of the worktree, which the caller knows as `name`, is gone."""
    if not await read_in_thread(os.path.isdir, worktree.path):
        message = f"Worktree '{name}' is missing: there is nothing at {worktree.path}"
        raise Failure(
            Code.NOT_FOUND, message, "run `worktreectl list` to see how to repair or remove it"
        )
