"""Carries out the last steps of a landing: test every refusal again, push, and move the target."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

import anyio

from worktreed.agents.checkout_notices import tell_sessions
from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.history import merge_base
from worktreed.git.index import is_index_locked
from worktreed.landing.land_plan import (
    LandPlan,
    Source,
    has_target_moved,
    plan_move,
    read_repo_state,
    read_source,
    refuse_obstacles,
)
from worktreed.landing.landed_source import follow_target, reason_to_stay
from worktreed.landing.push import Push, push_commit
from worktreed.lifecycle.branch_move import BranchMove, BranchMoved, move_branch
from worktreed.lifecycle.branches import make_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import forget_steps, record_steps
from worktreed.lifecycle.check_out_files import track
from worktreed.lifecycle.crash_recovery import recover
from worktreed.store.change_log import Landed

_LOCK_POLL_S = 0.02


async def move_target(
    change: ChangeContext, plan: LandPlan, move: BranchMove, push: Push | None, *, keep: bool
) -> str | None:
    """Land `move.after`, or raise and change nothing. BranchMoved means: build it again.

    Return why the source stays, if that is known already. Such a source, like one with `keep`, has
    then been moved to the landed commit.
    """
    await _wait_for_index(change, move)
    if push:
        return await _push_and_move(change, plan, move.after, push, keep=keep)
    async with change.journal.lock():
        move, now = await _test_again(change, plan, move.after)
        with anyio.CancelScope(shield=True):
            async with _recorded(change, plan, move, is_pushed=False):
                await _move(change, plan, move)
            if (stays := reason_to_stay(plan, now)) or keep:
                await follow_target(change, plan, move.after, now)
    return stays


async def _push_and_move(
    change: ChangeContext, plan: LandPlan, commit: str, push: Push, *, keep: bool
) -> str | None:
    # A push may take long, so the repository's lock is not held during it.
    async with contextlib.AsyncExitStack() as stack:
        async with change.journal.lock():
            move, now = await _test_again(change, plan, commit)
            await refuse_obstacles(change, move)
            await stack.enter_async_context(_recorded(change, plan, move, is_pushed=True))
        try:
            await push_commit(change, plan, push, move.checkout, commit)
        except anyio.get_cancelled_exc_class():
            change.warn(
                f"the push of {commit[:12]} was stopped, but may have arrived; if it has, "
                f"{plan.source.worktree.id} has landed, and landing it again will say so"
            )
            raise
    stays = reason_to_stay(plan, now)
    with anyio.CancelScope(shield=True):
        try:
            async with change.journal.lock():
                try:
                    state = await read_repo_state(change)
                    await _move(change, plan, await plan_move(change, plan, state, commit))
                finally:
                    if stays or keep:
                        await follow_target(change, plan, commit, None)
        except (Failure, OSError) as error:
            change.warn(
                f"the work was pushed, but the local {push.branch} could not follow: "
                f"{describe(error)}; to catch up, run this where it is checked out: "
                f"git pull --rebase {shell_word(push.remote)} {shell_word(push.branch)}"
            )
    return stays


async def _wait_for_index(change: ChangeContext, move: BranchMove) -> None:
    """`git commit` holds the lock while its editor is open, which should not waste a long check."""
    if (checkout := move.checkout) is None:
        return
    is_locked = partial(read_in_thread, is_index_locked, checkout.git_dir)
    if not await is_locked():
        return
    await change.progress(f"Waiting for another git to finish in {checkout}")
    with anyio.move_on_after(change.git.tuning.git_timeout):
        while await is_locked():
            # The lock may be that of a killed command, which is repaired once its git has ended.
            await recover(change)
            await anyio.sleep(_LOCK_POLL_S)


async def _test_again(
    change: ChangeContext, plan: LandPlan, commit: str
) -> tuple[BranchMove, Source]:
    state, source = await read_repo_state(change), plan.source
    now = await read_source(change, state, source.worktree)
    move = await plan_move(change, plan, state, commit)
    if has_target_moved(plan, state):
        raise BranchMoved(move)
    # Commits that were added meanwhile can land later. Those that were taken back must not land.
    if now.head != source.head and source.head != await merge_base(
        change.git, change.repo_location, source.head, now.head
    ):
        raise BranchMoved(BranchMove(now.worktree.branch, now.checkout, source.head, now.head))
    return move, now


@contextlib.asynccontextmanager
async def _recorded(
    change: ChangeContext, plan: LandPlan, move: BranchMove, *, is_pushed: bool
) -> AsyncIterator[None]:
    """Record the landing for `undo` before the block makes it, and forget it if the block fails."""
    source, destination = plan.source, plan.destination
    step = Landed(
        id=source.worktree.id,
        branch=source.worktree.branch,
        git_dir=source.worktree.git_dir,
        head=source.head,
        into=destination.branch,
        before=move.before,
        onto=destination.onto,
        after=move.after,
        pushed=is_pushed,
    )
    await record_steps(change, plan.state.bases.config, step)
    try:
        yield
    except (Failure, OSError):
        with anyio.CancelScope(shield=True), contextlib.suppress(Failure, OSError):
            await forget_steps(change, step)
        raise


async def _move(change: ChangeContext, plan: LandPlan, move: BranchMove) -> None:
    destination, worktree = plan.destination, plan.source.worktree
    if destination.local_tip is None and destination.upstream_ref:
        reason = f"branch: Created from {destination.upstream_ref}"
        await make_branch(change, destination.branch, move.before, reason)
        await track(change, destination.branch, destination.upstream_ref)
    reason = f"worktreed: land {worktree.branch or worktree.id}"
    await move_branch(change, move, reason)
    await tell_sessions(change, move, "land")
