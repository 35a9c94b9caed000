"""Where a new worktree goes, and what may stand in its way."""

import os
from collections.abc import Sequence

from worktreed.base.errors import Code, Failure, operational
from worktreed.base.paths import is_within, upward
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.refs import LOCAL
from worktreed.git.runner import records
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.letter_case import case_twin, folded, ignores_case
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.layout import DEFAULT_ROOT, creation_root, project_dir


async def free_path(
    change: ChangeContext, bases: Bases, worktrees: Sequence[Worktree], order: CreateRequest
) -> str:
    path = f"{await _root(change, bases, worktrees[0], order.folder)}/{order.id}"
    await read_in_thread(_refuse_conflicts, bases, worktrees, order, path)
    if await read_in_thread(ignores_case, change.shared.common_dir):
        _refuse_case_twins(bases, worktrees, order, path)
    return path


async def _root(change: ChangeContext, bases: Bases, main: Worktree, folder: str | None) -> str:
    plain = f"{project_dir(main)}/{folder or DEFAULT_ROOT}"
    if folder:
        root, hint = await read_in_thread(os.path.realpath, plain), "use `create --setup` instead"
    else:
        root = await read_in_thread(creation_root, change.git, bases.config, main)
        hint = "say where they belong: git config worktreed.root '../{repo}.worktrees'"
    if root != plain and not main.bare and (folder or not settings.ROOT.is_set(bases.config)):
        # A link that the user made is their choice. One that came with the repository is not.
        folders = list(upward(folder or DEFAULT_ROOT))
        listed = await change.git.read(main.path, "ls-files", "-z", "--", folders[-1])
        if links := set(folders).intersection(records(listed.stdout)):
            raise operational(
                f"{min(links)} is a tracked link, and would put worktrees in {root}", hint
            )
    return root


def _refuse_conflicts(
    bases: Bases, worktrees: Sequence[Worktree], order: CreateRequest, path: str
) -> None:
    branch, another = order.branch, "another name" if order.folder else "another --id"
    if bases.is_protected(branch):
        raise Failure(
            Code.PROTECTED_BRANCH,
            f"Cannot create worktree on protected branch ({branch})",
            f"start a new branch from it: worktreectl create my-task --base {shell_word(branch)}",
        )
    remote, plain = bases.split_remote(branch)
    if remote:
        raise names.invalid("name for a local branch", branch, f"{plain} checks that branch out")
    for other in bases.local_branches():
        if other != branch and (is_within(other, branch) or is_within(branch, other)):
            rule = f"git cannot have it beside the branch {other}: choose another name"
            raise names.invalid("branch name here", branch, rule)
    for worktree in worktrees:
        # For `provision` the branch and the folder are one name, and the folder speaks for both.
        if worktree.holds(branch) and not (order.folder and worktree.path == path):
            message = f"Branch '{branch}' is already an active worktree"
            raise Failure(Code.BRANCH_CONFLICT, message, _way_past(worktree, "another branch"))
    project = project_dir(worktrees[0])
    shown = os.path.relpath(path, project) if is_within(path, project) else path
    exists = f"Worktree directory already exists: {shown}"
    for worktree in worktrees:
        if worktree.path == path:
            raise Failure(Code.WORKTREE_EXISTS, exists, _way_past(worktree, another))
        if not worktree.is_main and is_within(path, worktree.path):
            raise operational(
                f"{path} would lie inside the worktree {worktree.path}",
                "set `git config worktreed.root` to a folder outside it",
            )
    if os.path.lexists(path):
        raise Failure(Code.WORKTREE_EXISTS, exists, f"move it away, or choose {another}")


def _refuse_case_twins(
    bases: Bases, worktrees: Sequence[Worktree], order: CreateRequest, path: str
) -> None:
    branch = order.branch
    # A base may so far exist only on the remote, and a worktree's branch may have no commit yet.
    others = [*bases.local_branches(), *filter(bases.refs_of, bases.names())]
    others += [worktree.branch for worktree in worktrees if worktree.branch]
    if twin := case_twin(branch, others, whole_names=LOCAL + branch in bases.refs.commits):
        rule = f"this file system ignores case, and the branch {twin} exists: choose another name"
        raise names.invalid("branch name here", branch, rule)
    for worktree in worktrees:
        if folded(worktree.path) == folded(path):
            message = f"Worktree directory already exists: {worktree.path}"
            raise Failure(Code.WORKTREE_EXISTS, message, _way_past(worktree, "another name"))


def _way_past(worktree: Worktree, alternative: str) -> str:
    if os.path.lexists(worktree.path):
        return f"work in {worktree.path}, or choose {alternative}"
    return (
        f"git still lists {worktree.path}, which is missing; if it is gone for good: "
        f"worktreectl remove {shell_word(worktree.path)}"
    )
