"""Implements `land`, which puts worktrees' commits on their targets, one worktree at a time.

The landings of one repository take turns (store/landing_queue.py). In its turn, a landing builds
its result on the target's present commit, and runs the check on exactly that result. So two
branches that pass alone, but fail together, cannot both land.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
import msgspec

from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.logs import log
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.worktrees import Worktree
from worktreed.landing import landed_source
from worktreed.landing.check import Check, choose_check, run_check
from worktreed.landing.land_plan import (
    LandPlan,
    RepoState,
    build_result,
    judge_divergence,
    plan_move,
    read_plan,
    read_repo_state,
    refuse_obstacles,
)
from worktreed.landing.land_preview import Preview
from worktreed.landing.land_request import LandedWorktree, LandOptions
from worktreed.landing.missed_check import warn_if_check_is_missed
from worktreed.landing.move_target import move_target
from worktreed.landing.push import plan_push
from worktreed.lifecycle import trash_expiry
from worktreed.lifecycle.branch_move import BranchMoved
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.fork_code import has_unaccepted_code
from worktreed.store.landing_queue import Ticket, join_queue
from worktreed.store.state import records_of
from worktreed.worktrees.layout import find_worktree

# Without a limit, a target that keeps moving would keep everyone else in the queue waiting.
MAX_ATTEMPTS = 10


@dataclass(frozen=True, slots=True)
class Refusal:
    """A worktree that did not land. `path` is None if its name matched no single worktree."""

    id: str
    path: str | None
    failure: Failure


@dataclass(slots=True)
class Outcome:
    landed: list[LandedWorktree] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)

    def refuse(self, worktree: Worktree, error: Failure | OSError) -> None:
        cause = as_failure(error)
        message = f"did not land {worktree.id}: {cause.message}"
        failure = Failure(cause.code, message, cause.hint, cause.quoted)
        self.refused.append(Refusal(worktree.id, worktree.path, failure))


async def land(
    change: ChangeContext, names: Sequence[str], cwd: str, options: LandOptions
) -> Outcome:
    """Land the named worktrees in order or, with no name, the one that the caller is in."""
    outcome = Outcome()
    try:
        await _land_each(change, names, cwd, options, outcome)
    except anyio.get_cancelled_exc_class():
        # No result will say what had landed by then.
        for each in () if options.dry_run else outcome.landed:
            undo = f"to take it back: worktreectl undo {change.name}"
            change.warn(f"{each.id} had already landed on {each.into}; {undo}")
        raise
    return outcome


async def _land_each(
    change: ChangeContext, names: Sequence[str], cwd: str, options: LandOptions, outcome: Outcome
) -> None:
    state = await read_repo_state(change)
    named = await read_in_thread(_find_named, change, state, names, cwd, outcome)
    # What can be refused at once is refused before it waits in the queue.
    plans = await map_concurrently(partial(_plan_or_refuse, change, options, state, outcome), named)
    if not (planned := list(filter(None, plans))):
        return
    check = await _choose_check(change, options, planned[0])
    is_fetched = not options.no_fetch and bool(state.bases.remotes)
    if is_fetched:
        targets = (options.into or each.destination.branch for each in planned)
        await fetch(change, state.bases, targets)
    if options.dry_run:
        await _preview(change, options, check, planned, outcome)
        return
    sources = [each.source.worktree for each in planned]
    into = planned[0].destination.branch if options.into else None
    async with join_queue(change.journal.common_dir, sources, into) as tickets:
        for plan, ticket in zip(planned, tickets, strict=True):
            landing = _Landing(change, options, check, ticket, plan)
            try:
                await landing.run(outcome, is_plan_old=is_fetched or plan is not planned[0])
            except (Failure, OSError) as error:
                outcome.refuse(plan.source.worktree, error)
            finally:
                await ticket.leave()
    if any(each.removed for each in outcome.landed):
        try:
            await trash_expiry.expire(change)
        except (Failure, OSError) as error:
            change.warn(f"old entries of the trash were not deleted: {as_failure(error).message}")


def _find_named(
    change: ChangeContext, state: RepoState, names: Sequence[str], cwd: str, outcome: Outcome
) -> list[Worktree]:
    if not names:
        here = change.repo.here
        if found := [each for each in state.worktrees if each.git_dir == here.git_dir]:
            return found
        raise Failure(Code.NOT_FOUND, f"{here} is not a worktree", "name the worktree to land")
    by_path = {}
    for name in names:
        try:
            worktree = find_worktree(state.worktrees, name, cwd)
            by_path[worktree.path] = worktree
        except Failure as failure:
            outcome.refused.append(Refusal(name, None, failure))
    return list(by_path.values())


async def _plan_or_refuse(
    change: ChangeContext, options: LandOptions, state: RepoState, outcome: Outcome, named: Worktree
) -> LandPlan | None:
    try:
        return await read_plan(change, options, state, named)
    except (Failure, OSError) as error:
        outcome.refuse(named, error)
        return None


async def _choose_check(
    change: ChangeContext, options: LandOptions, plan: LandPlan
) -> Check | None:
    if not options.no_check:
        return await choose_check(change, plan.state.bases.config)
    if plan.source.company.caller_is_agent:
        raise Failure(
            Code.NOT_TRUSTED,
            "only a person may land without the check",
            "leave out --no-check; if the check cannot be made to pass, tell the user",
        )
    return None


async def _refuse_code_of_a_fork(change: ChangeContext, plan: LandPlan) -> None:
    """A check runs the worktree's code beside the user's secrets, as its setup would have."""
    worktree = plan.source.worktree
    record = (await records_of(change.repo)).get(worktree.token or "")
    if has_unaccepted_code(plan.state.bases.config, worktree.branch, record):
        raise Failure(
            Code.NOT_TRUSTED,
            "it may come from a fork, and the check would run that fork's code",
            f"a person who has read it can allow that: worktreectl setup {shell_word(worktree.id)}",
        )


async def _preview(
    change: ChangeContext,
    options: LandOptions,
    check: Check | None,
    planned: list[LandPlan],
    outcome: Outcome,
) -> None:
    preview = Preview(change, options, await read_repo_state(change))
    for plan in planned:
        try:
            if check:
                await _refuse_code_of_a_fork(change, plan)
            outcome.landed.append(await preview.land(plan.source.worktree))
        except (Failure, OSError) as error:
            outcome.refuse(plan.source.worktree, error)
    if outcome.landed and not (check or options.no_check):
        await warn_if_check_is_missed(change, outcome.landed[-1].after)


class _Landing:
    """The landing of one worktree, from its place in the queue to its removal."""

    def __init__(
        self,
        change: ChangeContext,
        options: LandOptions,
        check: Check | None,
        ticket: Ticket,
        plan: LandPlan,
    ) -> None:
        self._change, self._options, self._check = change, options, check
        self._ticket, self._plan = ticket, plan
        self._id = plan.source.worktree.id
        self._has_waited = False

    async def run(self, outcome: Outcome, *, is_plan_old: bool) -> None:
        change = self._change
        await self._ticket.wait_for_turn(self._report_wait)
        if self._has_waited:
            # The landing ahead may have been killed.
            await recover(change)
        if is_plan_old or self._has_waited:
            await self._plan_again()
        landed = await self._attempt_until_target_holds_still()
        log.info("worktree.landed", path=landed.path, into=landed.into, after=landed.after)
        await self._ticket.leave()
        try:
            if not (self._options.keep or landed.stays_because):
                stays = await landed_source.tidy_up(change, self._plan, landed.after)
                landed = msgspec.structs.replace(landed, removed=not stays, stays_because=stays)
        finally:
            outcome.landed.append(landed)

    async def _report_wait(self, text: str) -> None:
        self._has_waited = True
        await self._change.progress(f"{self._id}: {text}")

    async def _plan_again(self) -> None:
        state, named = await read_repo_state(self._change), self._plan.source.worktree
        self._plan = await read_plan(self._change, self._options, state, named)

    async def _attempt_until_target_holds_still(self) -> LandedWorktree:
        for _ in range(MAX_ATTEMPTS):
            try:
                return await self._attempt()
            except BranchMoved as moved:
                await self._change.progress(f"{self._id}: {moved.message}; starting again")
                await self._plan_again()
        raise Failure(
            Code.IN_USE,
            f"it or {self._plan.destination.branch} changed during each of {MAX_ATTEMPTS} attempts",
            "land again when nobody is committing there",
        )

    async def _attempt(self) -> LandedWorktree:
        change, options, plan = self._change, self._options, self._plan
        judge_divergence(change, options, plan)
        push = await plan_push(change, plan) if options.push else None
        built = await build_result(change, options, plan)
        move = await plan_move(change, plan, plan.state, built.commit)
        if self._check:
            await _refuse_code_of_a_fork(change, plan)
            await refuse_obstacles(change, move)
            await self._ticket.set_checking(True)
            config, source = plan.state.bases.config, plan.source.worktree
            await run_check(change, config, self._check, built.commit, source, plan.destination)
        elif not options.no_check:
            await warn_if_check_is_missed(change, built.commit)
        stays = await move_target(change, plan, move, push, keep=options.keep)
        landed = plan.describe(built)
        return msgspec.structs.replace(
            landed,
            checked=self._check is not None,
            pushed=options.push,
            stays_because=None if options.keep else stays,
        )
