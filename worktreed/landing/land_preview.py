"""Implements `land --dry-run`, which builds each result but runs no check and moves nothing."""

from dataclasses import replace
from functools import partial

import msgspec

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import map_concurrently
from worktreed.git.refs import LOCAL, Refs
from worktreed.git.worktrees import Worktree
from worktreed.landing.destination import destination_of
from worktreed.landing.land_plan import (
    LandPlan,
    RepoState,
    build_result,
    judge_divergence,
    plan_move,
    read_plan,
    refuse_obstacles,
)
from worktreed.landing.land_request import LandedWorktree, LandOptions, WouldConflict
from worktreed.landing.push import plan_push
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.status.base_comparison import conflicts_with_target
from worktreed.worktrees.targets import Target, fork_of
from worktreed.worktrees.work import work_of


class Preview:
    """Tries landings one after another, each as if those before it had happened."""

    def __init__(self, change: ChangeContext, options: LandOptions, state: RepoState) -> None:
        self._change, self._options = change, options
        self._real = self._state = state
        self._landed: set[str] = set()

    async def land(self, named: Worktree) -> LandedWorktree:
        change, options = self._change, self._options
        plan = await read_plan(change, options, self._state, named)
        judge_divergence(change, options, plan)
        push = await plan_push(change, plan) if options.push else None
        built = await build_result(change, options, plan)
        move = await plan_move(change, plan, self._state, built.commit)
        # The target's files are still those of its real commit.
        real_tip = self._real.bases.refs.commits.get(move.ref, move.before)
        await refuse_obstacles(change, replace(move, before=real_tip))
        if push and push.others:
            change.warn(push.describe_others("would publish"))
        moved = {LOCAL + plan.destination.branch: built.commit}
        if push and plan.destination.upstream_ref:
            moved[plan.destination.upstream_ref] = built.commit
        bases = self._state.bases
        refs = Refs(bases.refs.commits | moved, bases.refs.symbolic)
        self._state = replace(self._state, bases=replace(bases, refs=refs))
        self._landed.add(named.git_dir)
        found = await map_concurrently(
            partial(self._conflict_of, plan, built.commit), self._state.worktrees
        )
        return msgspec.structs.replace(
            plan.describe(built), would_conflict=list(filter(None, found))
        )

    async def _conflict_of(
        self, plan: LandPlan, commit: str, other: Worktree
    ) -> WouldConflict | None:
        """Return what would conflict in another worktree, uncommitted work included."""
        repo, bases, into = self._change.repo, self._state.bases, plan.destination.branch
        if other.git_dir in self._landed or other.holds(into) or not other.head:
            return None
        try:
            destination = await destination_of(repo, bases, other)
            if destination.branch != into or not (checkout := await repo.checkout_of(other)):
                return None
            target = Target({LOCAL + into: commit}, destination.not_own)
            if not (fork := await fork_of(repo, other.head, target)):
                return None
            status = await repo.status(checkout)
            work = await work_of(repo, checkout, status, fork)
            files = await conflicts_with_target(repo, bases, checkout, status, work, target)
        except (Failure, OSError) as error:
            self._change.warn(
                f"could not tell whether {other.id} would conflict: {describe(error)}"
            )
            return None
        return WouldConflict(other.id, other.path, files) if files else None
