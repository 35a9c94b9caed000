"""This module decides what becomes of a local branch that a pull request's checkout needs.

The branch usually remains from an earlier checkout of the same request. It is moved to the
request's commit only if that drops no commit of the user's. Its reflog keeps the commit it had.
"""

from dataclasses import replace

from worktreed.base.errors import Code, Failure
from worktreed.base.text import shell_word
from worktreed.git.branch_start import BRANCH_START
from worktreed.git.history import merge_base, read_reflog
from worktreed.git.refs import LOCAL
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.start_point import StartPoint
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.pull_request_names import RequestName


async def reuse_branch(
    change: ChangeContext, bases: Bases, name: RequestName, branch: str, fetched: StartPoint
) -> StartPoint:
    """Return the start point for the existing `branch`, or raise if it has diverged.

    The caller holds the repository's lock, and has checked that no worktree has the branch.
    """
    git, location, ref = change.git, change.repo_location, LOCAL + branch
    tip = bases.refs.commits[ref]
    start = replace(fetched, name=branch, existing=ref)
    if tip == fetched.commit:
        return start
    shared = await merge_base(git, location, tip, fetched.commit)
    reflog = await read_reflog(git, location, ref)
    started = BRANCH_START.match(reflog[0].reason) if reflog else None
    is_as_fetched = started and started[2] == fetched.name and reflog[0].commit == tip
    if shared == tip:
        await change.progress(f"Bringing {branch} up to date with {name}")
    elif is_as_fetched:
        change.warn(f"{name} was force-pushed, so {branch} was moved; it was at {tip[:10]}")
    elif shared == fetched.commit:
        change.warn(f"your branch {branch} has commits that {name} does not have")
        return replace(start, commit=tip)
    else:
        raise Failure(
            Code.BRANCH_CONFLICT,
            f"Your branch '{branch}' and {name} each have commits that the other lacks; "
            "the request may have been force-pushed",
            f"keep yours under another name, then try again: "
            f"git branch -m {shell_word(branch)} {shell_word(f'{branch}-mine')}",
        )
    await git.run_despite_locks(
        location, "update-ref", "--create-reflog", "-m", f"branch: Reset to {fetched.name}",
        ref, fetched.commit, tip,
    )  # fmt: skip
    return start
