"""This module learns which pull requests are merged, for a change that may delete their branches.

It always asks the forge itself, because no cache may authorise a removal.
"""

from worktreed.forge.answer_cache import Answer, Lookup, look_up
from worktreed.forge.branch_requests import BranchRequests, read_branch_requests
from worktreed.forge.programs import Login
from worktreed.git.refs import REMOTE, short_name
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fetch import fetch
from worktreed.worktrees.bases import bases_of


async def learn_merged_requests(change: ChangeContext) -> BranchRequests:
    """Return each worktree's request, and record the merged ones in `change.merged_requests`."""
    login, answer = Login.of(change.caller.env, change.caller.env_is_own), None

    async def ask_once(lookup: Lookup) -> Answer:
        nonlocal answer
        answer = answer or await look_up(lookup)
        return answer

    bases = await bases_of(change.repo)
    requests = await read_branch_requests(change.repo, login, ask_once)
    # A request can be merged into any branch, which may since have been abandoned or rewritten.
    holders = set(requests.merged_into.values()) - bases.merge_targets().keys()
    if names := sorted(short_name(ref) for ref in holders if ref.startswith(REMOTE)):
        await fetch(change, bases, names)
        bases = await bases_of(change.repo)
        requests = await read_branch_requests(change.repo, login, ask_once)
    for problem in requests.problems():
        change.warn(problem)
    for worktree in await change.repo.worktrees():
        ref = requests.merged_ref_of(worktree)
        if ref and worktree.branch and worktree.head and (commit := bases.refs.commits.get(ref)):
            change.merged_requests[worktree.branch, worktree.head] = ref, commit
    return requests
