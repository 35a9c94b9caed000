"""This module learns which pull requests are merged, for a change that may delete their branches.

It always asks the forge itself, because no cache may authorise a removal.
"""

from worktreed.forge.answer_cache import look_up
from worktreed.forge.branch_requests import BranchRequests, read_branch_requests
from worktreed.forge.programs import Login
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.worktrees.bases import bases_of


async def learn_merged_requests(change: ChangeContext) -> BranchRequests:
    """Return each worktree's request, and record the merged ones in `change.merged_requests`."""
    bases, login = (
        await bases_of(change.repo),
        Login.of(change.caller.env, change.caller.env_is_own),
    )
    requests = await read_branch_requests(change.repo, login, look_up)
    for problem in requests.problems():
        change.warn(problem)
    for worktree in await change.repo.worktrees():
        ref = requests.merged_ref_of(worktree)
        if ref and worktree.branch and worktree.head and (commit := bases.refs.commits.get(ref)):
            change.merged_requests[worktree.branch, worktree.head] = ref, commit
    return requests
