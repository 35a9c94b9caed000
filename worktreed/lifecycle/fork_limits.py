"""This module recognises a create whose files may have been written by a stranger.

A pull request from a fork can change any tracked file, such as an install script or a hook. Its
branch carries a mark in git's configuration, so that the branch is still recognised when it is
later checked out by name, or used as the base of another. Its commits are recognised too, under
whatever name a create reaches them.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from worktreed.base.tasks import map_concurrently
from worktreed.base.text import shell_word
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, resolve_commit
from worktreed.git.runner import split_nul
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.direnv import ENVRC, Direnv
from worktreed.lifecycle.fork_code import FORK_MARK, fork_branches
from worktreed.worktrees.bases import Bases, bases_of


def fork_mark(remote: str, number: int) -> dict[str, str]:
    """Return the setting that marks a branch, without the `branch.<name>.` before its key."""
    return {FORK_MARK: f"{remote}#{number}"}


async def limit_for_fork(
    change: ChangeContext,
    config: Config,
    worktrees: Sequence[Worktree],
    request: CreateRequest,
    *,
    setup_was_asked: bool,
) -> CreateRequest:
    """Return the request, with `trusts_files` off if it may have a fork's files.

    Only `--setup` on this very command says that the user trusts them. A setting was made earlier,
    with their own branches in mind. If `worktrees` is empty, they are listed when needed.
    """
    if not (
        mark := request.branch_settings.get(FORK_MARK)
        or await _inherited(change, config, worktrees, request)
    ):
        return request
    branch_settings = {**request.branch_settings, FORK_MARK: mark}
    return replace(request, branch_settings=branch_settings, trusts_files=setup_was_asked)


async def _inherited(
    change: ChangeContext, config: Config, worktrees: Sequence[Worktree], request: CreateRequest
) -> str | None:
    """Return the mark of the fork's branch from which the new worktree gets its files, if any."""
    if request.pull_request:
        # The forge said that these commits are the repository's own.
        return config.get(f"branch.{request.branch}.{FORK_MARK}")
    if not (marks := fork_branches(config)):
        return None
    bases, base = await bases_of(change.repo), request.start.base if request.start else request.base
    branches = [request.branch, base and base.removeprefix(LOCAL)]
    start = (
        request.start.commit if request.start else bases.refs.commits.get(LOCAL + request.branch)
    )
    if base and not start:
        start = await resolve_commit(change.git, change.repo.here, base)
    for worktree in worktrees or await change.repo.worktrees():
        is_here = worktree.git_dir == change.repo.here.git_dir
        if base == worktree.id or (is_here and base in ("HEAD", "@")):
            branches.append(worktree.branch)
            start = start or worktree.head
    if named := next((marks[each] for each in branches if each and each in marks), None):
        return named
    return await _mark_in_history(change, bases, marks, start) if start else None


async def _mark_in_history(
    change: ChangeContext, bases: Bases, marks: Mapping[str, str], start: str
) -> str | None:
    """Return the mark of a fork's branch that shares commits of its own with `start`."""
    known = set(bases.merge_targets().values())

    async def own_commits(tip: str, *options: str) -> set[str]:
        listed = await change.git.read(
            change.repo_location, "rev-list", *options, tip, "--not", "--remotes", *known, "--"
        )
        return set(listed.text.split())

    if start in known or not (commits := await own_commits(start)):
        return None

    async def mark_if_shared(branch: str) -> str | None:
        # A branch of the user's that was merged into the fork's does not become a stranger's.
        tip = bases.refs.commits.get(LOCAL + branch)
        return marks[branch] if tip and commits & await own_commits(tip, "--first-parent") else None

    return next(filter(None, await map_concurrently(mark_if_shared, list(marks))), None)


async def revoke_direnv(change: ChangeContext, location: Location) -> None:
    """Withdraw what direnv has allowed for an earlier worktree at the same path.

    direnv goes by the path and the text of an `.envrc`, and not by the scripts that it loads.
    """
    if (direnv := Direnv.find(change.git.env)) is None:
        return
    listed = await change.git.read(location, "ls-files", "-z", "--", f":(glob)**/{ENVRC}")

    async def revoke(path: str) -> None:
        folder = os.path.dirname(f"{location.require_root()}/{path}")
        if await direnv.is_allowed(folder):
            await direnv.deny(folder)
            if await direnv.is_allowed(folder):
                change.warn(f"direnv allows {folder}/{ENVRC}, so going there runs the fork's code")

    await map_concurrently(revoke, split_nul(listed.stdout))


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
