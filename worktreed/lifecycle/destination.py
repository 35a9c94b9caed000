"""This module chooses the path of a new worktree, and refuses a create that would conflict.

A create can conflict with an existing branch, worktree or folder. Nothing here writes anything.
"""

import os
from collections.abc import Sequence

from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.disk_spelling import real_path, repository_ignores_case
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.paths import is_within, path_and_parents
from worktreed.base.spelling import fold_name
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.refs import LOCAL
from worktreed.git.runner import split_nul
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.letter_case import find_case_conflict
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.layout import DEFAULT_ROOT, creation_root, project_dir


async def free_path(
    change: ChangeContext, bases: Bases, worktrees: Sequence[Worktree], request: CreateRequest
) -> str:
    """Return the path for the requested worktree. Raise Failure if it cannot be created there."""
    path = f"{await _choose_root(change, bases, worktrees[0], request.folder)}/{request.id}"
    await read_in_thread(_refuse_conflicts, bases, worktrees, request, path)
    await require_writable(change.caller, path)
    if await read_in_thread(repository_ignores_case, change.repo_location.common_dir):
        _refuse_case_conflicts(bases, worktrees, request, path)
    return path


async def _choose_root(
    change: ChangeContext, bases: Bases, main: Worktree, folder: str | None
) -> str:
    """Return the folder in which the new worktree goes, with symbolic links resolved."""
    unresolved = f"{project_dir(main)}/{folder or DEFAULT_ROOT}"
    if folder:
        root, hint = (
            await read_in_thread(real_path, unresolved),
            "use `create --setup` instead",
        )
    else:
        root = await read_in_thread(creation_root, change.git, bases.config, main)
        hint = "choose a folder for worktrees: git config worktreed.root '../{repo}.worktrees'"
    if root != unresolved and not main.bare and (folder or not settings.ROOT.is_set(bases.config)):
        # A symbolic link redirects the folder. Follow a link that the user made, since that was
        # their choice, but refuse a tracked link, which came with the repository.
        folders = list(path_and_parents(folder or DEFAULT_ROOT))
        listed = await change.git.read(main.path, "ls-files", "-z", "--", folders[-1])
        if links := set(folders).intersection(split_nul(listed.stdout)):
            raise operational_failure(
                f"{min(links)} is a tracked link, and would put worktrees in {root}", hint
            )
    return root


def _refuse_conflicts(
    bases: Bases, worktrees: Sequence[Worktree], request: CreateRequest, path: str
) -> None:
    branch, alternative = request.branch, "another name" if request.folder else "another --id"
    if bases.is_protected(branch):
        raise Failure(
            Code.PROTECTED_BRANCH,
            f"Cannot create worktree on protected branch ({branch})",
            f"start a new branch from it: worktreectl create my-task --base {shell_word(branch)}",
        )
    remote, local_name = bases.split_remote(branch)
    if remote:
        raise names.invalid(
            "name for a local branch", branch, f"to check that branch out, name it as {local_name}"
        )
    for other in bases.local_branches():
        if other != branch and (is_within(other, branch) or is_within(branch, other)):
            rule = f"git cannot have both this name and the branch {other}: choose another name"
            raise names.invalid("branch name here", branch, rule)
    for worktree in worktrees:
        # For `provision`, the branch and the folder have the same name. If both are taken by one
        # worktree, only the conflict over the folder is reported, below.
        if worktree.holds(branch) and not (request.folder and worktree.path == path):
            message = f"Branch '{branch}' is already an active worktree"
            raise Failure(Code.BRANCH_CONFLICT, message, _conflict_hint(worktree, "another branch"))
    project = project_dir(worktrees[0])
    shown = os.path.relpath(path, project) if is_within(path, project) else path
    exists_message = f"Worktree directory already exists: {shown}"
    for worktree in worktrees:
        if worktree.path == path:
            raise Failure(
                Code.WORKTREE_EXISTS, exists_message, _conflict_hint(worktree, alternative)
            )
        if not worktree.is_main and is_within(path, worktree.path):
            raise operational_failure(
                f"{path} would lie inside the worktree {worktree.path}",
                "set `git config worktreed.root` to a folder outside it",
            )
    if os.path.lexists(path):
        raise Failure(
            Code.WORKTREE_EXISTS, exists_message, f"move it away, or choose {alternative}"
        )


def _refuse_case_conflicts(
    bases: Bases, worktrees: Sequence[Worktree], request: CreateRequest, path: str
) -> None:
    """Refuse a branch or path that differs from an existing one only in case."""
    branch = request.branch
    # The local branches are not enough. A base branch may so far exist only on the remote, and a
    # worktree's branch has no ref until its first commit.
    others = [*bases.local_branches(), *filter(bases.refs_of, bases.names())]
    others += [worktree.branch for worktree in worktrees if worktree.branch]
    if conflict := find_case_conflict(
        branch, others, whole_names=LOCAL + branch in bases.refs.commits
    ):
        rule = (
            f"this file system ignores case, and the branch {conflict} exists: choose another name"
        )
        raise names.invalid("branch name here", branch, rule)
    for worktree in worktrees:
        if fold_name(worktree.path) == fold_name(path):
            message = f"Worktree directory already exists: {worktree.path}"
            raise Failure(Code.WORKTREE_EXISTS, message, _conflict_hint(worktree, "another name"))


def _conflict_hint(worktree: Worktree, alternative: str) -> str:
    """Return advice for a user whose create conflicts with `worktree`."""
    if os.path.lexists(worktree.path):
        return f"work in {worktree.path}, or choose {alternative}"
    return (
        f"git still lists {worktree.path}, which is missing; if it is gone for good: "
        f"worktreectl remove {shell_word(worktree.path)}"
    )
