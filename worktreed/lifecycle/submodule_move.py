"""This module brings a checkout's submodules along when its branch moves (see branch_move.py).

A submodule that stayed on its old commit would look changed, and the next `git commit -a` would
take the move back. So each one is moved too, or else a warning says how to move it.
"""

import os

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.refs import read_head_branch, resolve_commit
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S
from worktreed.git.tree_changes import SUBMODULE, FileChange, FileChanges, read_tree_changes
from worktreed.lifecycle.change_context import ChangeContext


async def move_submodules(change: ChangeContext, root: str, changes: FileChanges) -> None:
    """Move each initialised submodule among `changes`. A failure is only a warning."""
    await _move_each(change, root, "", changes)


async def _move_each(change: ChangeContext, root: str, prefix: str, changes: FileChanges) -> None:
    for name, each in changes.items():
        if each.new_mode != SUBMODULE:
            continue
        path, cause = prefix + name, None
        try:
            if await read_in_thread(os.path.lexists, f"{root}/{path}/.git"):
                cause = await _follow(change, root, path, each)
            elif each.old_mode != SUBMODULE:
                cause = "it is new"
        except (Failure, OSError) as error:
            cause = describe(error)
        if cause:
            change.warn(
                f"the submodule {root}/{path} is not on its new commit, because {cause}; to put it "
                f"there: git -C {shell_word(f'{root}/{prefix}')} submodule update --init "
                f"--recursive -- {shell_word(name)}"
            )


async def _follow(change: ChangeContext, root: str, path: str, moved: FileChange) -> str | None:
    """Check out the submodule's new commit, and return None, or else return why it stays."""
    git, folder = change.git, f"{root}/{path}"
    git_dir = await read_in_thread(git_dir_named_by, folder)
    module = Location(folder, git_dir, git_dir)
    if (head := await resolve_commit(git, module, "HEAD")) == moved.new_id:
        return None
    if head != moved.old_id:
        return "it was not on its old one"
    # The commit may never have been pushed, so it is taken from another checkout's submodule.
    copies = (f"{each.path}/{path}" for each in await change.repo.worktrees())
    while not await resolve_commit(git, module, moved.new_id):
        if (copy := next(copies, None)) is None:
            return "no checkout has fetched that commit"
        if await read_in_thread(os.path.lexists, f"{copy}/.git"):
            await git.run(
                module, "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc",
                "--no-recurse-submodules", "--", copy, moved.new_id,
                config={"protocol.file.allow": "always"}, ok=ANY_STATUS, timeout=LONG_TIMEOUT_S,
            )  # fmt: skip
    # `git submodule add` leaves a submodule on a branch. It is someone's work only once it has
    # uncommitted changes, because their next commit should go on that branch.
    if (branch := await read_head_branch(git, module)) and (
        await git.read(module, "status", "--porcelain", "--untracked-files=no")
    ).stdout:
        return f"it has uncommitted changes on its branch {branch}"
    done = await git.run(
        module, "checkout", "--quiet", "--detach", "--no-overwrite-ignore",
        "--no-recurse-submodules", moved.new_id, "--", ok=ANY_STATUS, timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    if done.status:
        return f"git refused: {done.error_summary}"
    inner = await read_tree_changes(git, module, moved.old_id, moved.new_id)
    await _move_each(change, root, f"{path}/", inner)
    return None
