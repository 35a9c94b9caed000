"""This module finds the checkouts that are tied to another: around it, or sharing its HEAD."""

import os

from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.discovery import top_level
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.tracking.repo import Repo


async def checkout_at(open_repo: OpenRepo, root: str) -> Repo | None:
    """Open the checkout whose root is `root`, or return None if there is none.

    A submodule that is not checked out is one such case.
    """
    try:
        repo = await open_repo(root)
    except Failure as failure:
        if failure.code is Code.NOT_A_REPO:
            return None
        raise
    return repo if repo.here.root in (root, real_path(root)) else None


async def checkout_around(open_repo: OpenRepo, repo: Repo) -> Repo | None:
    """Return the checkout that holds a submodule or a nested repository.

    A linked worktree stands on its own, wherever its folder is.
    """
    root = repo.here.require_root()
    if repo.here.linked or root == "/":
        return None
    outer = await read_in_thread(top_level, os.path.dirname(root))
    return await checkout_at(open_repo, outer) if outer else None


async def original_of_copy(open_repo: OpenRepo, repo: Repo) -> Repo | None:
    """Return the worktree that the checkout is a copy of, or None if it is no copy.

    A copy of a linked worktree's folder has the same `.git` file, and so the same index and HEAD.
    """
    here = repo.here
    for worktree in await repo.worktrees() if here.linked and here.root else ():
        if worktree.git_dir == here.git_dir and worktree.path != here.root:
            found = await checkout_at(open_repo, worktree.path)
            if found and found.here.git_dir == here.git_dir and found.here.root != here.root:
                return found
    return None
