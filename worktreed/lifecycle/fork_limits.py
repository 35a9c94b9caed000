"""This module recognises a create whose files may have been written by a stranger.

A pull request from a fork can change any tracked file, such as an install script or a hook. Its
branch carries a mark in git's configuration, so that the branch is still recognised when it is
later checked out by name, or used as the base of another.
"""

from collections.abc import Sequence
from dataclasses import replace

from worktreed.base.text import shell_word
from worktreed.git.config import Config
from worktreed.git.refs import LOCAL
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.fork_code import FORK_MARK


def fork_mark(remote: str, number: int) -> dict[str, str]:
    """Return the setting that marks a branch, without the `branch.<name>.` before its key."""
    return {FORK_MARK: f"{remote}#{number}"}


def limit_for_fork(
    change: ChangeContext,
    config: Config,
    worktrees: Sequence[Worktree],
    request: CreateRequest,
    *,
    setup_was_asked: bool,
) -> CreateRequest:
    """Return the request, with `trusts_files` off if it may have a fork's files.

    Only `--setup` on this very command says that the user trusts them. A setting was made earlier,
    with their own branches in mind.
    """
    if not (
        mark := request.branch_settings.get(FORK_MARK)
        or _inherited(change, config, worktrees, request)
    ):
        return request
    branch_settings = {**request.branch_settings, FORK_MARK: mark}
    return replace(request, branch_settings=branch_settings, trusts_files=setup_was_asked)


def _inherited(
    change: ChangeContext, config: Config, worktrees: Sequence[Worktree], request: CreateRequest
) -> str | None:
    """Return the mark of the branch that is checked out again, or of the one it starts from."""
    base = request.start.base if request.start else request.base
    branches = [request.branch, base and base.removeprefix(LOCAL)]
    for worktree in worktrees:
        is_here = worktree.git_dir == change.repo.here.git_dir
        if base == worktree.id or (is_here and base in ("HEAD", "@")):
            branches.append(worktree.branch)
    marks = (config.get(f"branch.{branch}.{FORK_MARK}") for branch in branches if branch)
    return next(filter(None, marks), None)


def warn_of_fork(change: ChangeContext, config: Config, id: str) -> None:
    """Say what the new worktree has not been given, and what could still run the fork's code."""
    change.warn(
        f"{id} may have code from a fork, so it got no assets or installs, and no hook was run; "
        f"once you have read its changes: worktreectl setup {shell_word(id)}"
    )
    if (folder := config.get("core.hooksPath")) and not folder.startswith(("/", "~", "%")):
        change.warn(
            f"core.hooksPath is {folder}, so your own git commands in {id} will run the hooks that "
            "the fork has there"
        )
