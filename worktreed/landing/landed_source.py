"""Deals with a worktree whose work has landed: it goes to the trash, or else follows the target.

The work has landed whatever happens here, so every failure is only reported.
"""

import contextlib

from worktreed.agents.checkout_notices import tell_sessions
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.text import shell_word
from worktreed.landing.land_plan import LandPlan, Source, read_repo_state, read_source
from worktreed.lifecycle import remove as removing
from worktreed.lifecycle.branch_move import BranchMove, move_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.removal_checks import RemoveOptions

CHANGED_MEANWHILE = "it has changed since its commits were taken"


def reason_to_stay(plan: LandPlan, now: Source) -> str | None:
    """Return why no removal should even be tried. The removal has reasons of its own."""
    worktree = now.worktree
    if now.head != plan.source.head:
        return CHANGED_MEANWHILE
    if worktree.is_main:
        return "it is the main checkout"
    if _is_on_a_base(plan):
        return f"{worktree.branch} is a base branch"
    if now.company.is_caller_in(worktree):
        return "the agent that landed it is in it"
    if others := now.company.others_in(worktree):
        return f"{others[0].name} (pid {others[0].pid}) is in it"
    return None


def _is_on_a_base(plan: LandPlan) -> bool:
    branch = plan.source.worktree.branch
    return branch is not None and plan.state.bases.is_long_lived(branch)


async def tidy_up(change: ChangeContext, plan: LandPlan, commit: str) -> str | None:
    """Remove the worktree and its branch, and return None, or else return why it stays."""
    worktree = plan.source.worktree
    change.landed_as[plan.source.head] = commit
    try:
        await removing.remove(change, worktree, RemoveOptions(delete_branch=True, landed=True), [])
    except (Failure, OSError) as error:
        with contextlib.suppress(Failure):
            async with change.journal.lock():
                await follow_target(change, plan, commit, None)
        return as_failure(error).message.removeprefix(f"kept {worktree.id}: ")
    return None


async def follow_target(
    change: ChangeContext, plan: LandPlan, commit: str, now: Source | None
) -> None:
    """Move a worktree that stays to the landed commit, unless it has changed meanwhile.

    Hold the repository's lock. `now` is the source, if it was read under that same lock.
    """
    source, worktree = plan.source, plan.source.worktree
    # Other people build on a base branch, so its history is never rewritten.
    if source.head == commit or _is_on_a_base(plan):
        return
    try:
        now = now or await read_source(change, await read_repo_state(change), worktree)
        if now.head != source.head:
            raise Failure(Code.IN_USE, CHANGED_MEANWHILE, "")
        move = BranchMove(worktree.branch, source.checkout, source.head, commit)
        await move_branch(change, move, move.rebase_reason("land", commit))
        await tell_sessions(change, move, "land")
    except (Failure, OSError) as error:
        change.warn(
            f"{worktree.id} was not moved to the landed commit: {as_failure(error).message}; "
            f"to catch up later: worktreectl sync {shell_word(worktree.id)}"
        )
