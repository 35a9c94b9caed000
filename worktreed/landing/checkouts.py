"""Finds the checkout of a worktree that is about to land, or to be synced."""

import contextlib
import os

from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.tracking.repo import Repo


async def require_checkout(repo: Repo, worktree: Worktree) -> Location:
    """Return the worktree's location. git is asked only if anything about it is unusual."""

    def is_ordinary() -> bool:
        with contextlib.suppress(OSError):
            return (
                real_path(worktree.path) == worktree.path
                and git_dir_named_by(worktree.path) == worktree.git_dir
                and os.stat(worktree.path).st_uid == os.geteuid()
                and not os.path.lexists(f"{worktree.git_dir}/config.worktree")
            )
        return False

    if not worktree.is_main and await read_in_thread(is_ordinary):
        return Location(worktree.path, worktree.git_dir, repo.here.common_dir)
    if checkout := await repo.checkout_of(worktree):
        return checkout
    cause = f"its folder {worktree.path} is missing, or is no longer this worktree"
    raise Failure(Code.NOT_FOUND, cause, "if it has moved, run `git worktree repair` there")
