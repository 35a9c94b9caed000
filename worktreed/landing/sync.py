"""This module implements `sync`, which brings worktrees up to date with their targets.

After one fetch, it plans every worktree from one reading of the refs. It then works in rounds, so
that a parent has moved before its children are built. Each round builds the new commits without any
lock, and then takes the repository's lock to move the branches. Whatever goes wrong for a worktree
only skips that one, and leaves it as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import anyio

from worktreed.agents.checkout_notices import tell_sessions
from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.tasks import map_concurrently, run_both
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.refs import REMOTE, short_name
from worktreed.git.worktrees import Worktree
from worktreed.landing import build, sync_plan, sync_refusals
from worktreed.landing.checkouts import require_checkout
from worktreed.landing.destination import Destination, destination_of, rebase_command
from worktreed.landing.own_commits import OwnCommits, OwnHistory, has_pushed_commits
from worktreed.lifecycle.branch_move import BranchMove, InTheWay, find_obstacles, move_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import forget_steps, record_steps
from worktreed.lifecycle.fetch import fetch
from worktreed.store.change_log import Synced
from worktreed.store.state import records_of
from worktreed.tracking.read_once import ReadOnceRepo
from worktreed.worktrees.ancestry import is_ancestor
from worktreed.worktrees.bases import Bases, bases_of

# This many worktrees move at once, directly after one look at their sessions.
_MAX_MOVES_AT_ONCE = 8


class SyncedWorktree(Model):
    """A worktree that was brought up to date, or that would be in a dry run."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    branch: Annotated[str | None, about("The worktree's branch, or null if its HEAD is detached.")]
    target: Annotated[str, about("The branch that it now contains, such as `origin/main`.")]
    how: Annotated[str, about("One of `rebase`, `merge` and `fast-forward`.")]
    commits: Annotated[int, about("The number of its own commits that it has beyond the target.")]
    before: Annotated[str, about("The commit that the worktree was at.")]
    after: Annotated[str | None, about("The commit that it is at now. Null in a dry run.")]


class SkippedWorktree(Model):
    """A worktree that was left as it is, though it may be out of date."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    reason: Annotated[str, about("Why the worktree was skipped, for a person to read.")]
    code: Annotated[Code, about("The stable error code that says why it was skipped.")]
    hint: Annotated[str, about("A suggestion of what to do next, for a person to read.")]


class SyncResult(Model):
    """What `sync` did. Each worktree is in exactly one of the three lists."""

    synced: Annotated[list[SyncedWorktree], about("The worktrees that moved, parents first.")]
    skipped: Annotated[list[SkippedWorktree], about("The worktrees that were left alone, and why.")]
    up_to_date: Annotated[
        list[str], about("The ids of those that already had all of their target.")
    ]
    dry_run: Annotated[bool, about("True if this only says what would be done.")]
    undo: Annotated[
        str | None, about("The name to give to `undo`, such as `@12`. Null if nothing moved.")
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]


@dataclass(frozen=True, slots=True)
class SyncOptions:
    """The options of `sync`. See `SyncParams` in api/sync.py."""

    all: bool
    merge: bool
    rewrite: bool
    fetch: bool
    dry_run: bool


@dataclass(frozen=True, slots=True)
class _Update:
    """A move that has been built, with what the result will say of it."""

    worktree: Worktree
    move: BranchMove
    onto: str
    report: SyncedWorktree

    @property
    def step(self) -> Synced:
        worktree, move = self.worktree, self.move
        return Synced(worktree.id, move.branch, worktree.git_dir, move.before, move.after)

    @property
    def reflog_message(self) -> str:
        """The words are git's, because git/branch_start.py reads from them what a branch took."""
        if self.report.how == "merge":
            return f"merge {self.report.target}: Merge made by worktreed sync"
        return self.move.rebase_reason("sync", self.onto)


async def sync(
    change: ChangeContext, chosen: Sequence[Worktree], options: SyncOptions
) -> SyncResult:
    """Sync the chosen worktrees. A failure that concerns only one of them becomes a skip."""
    repo = ReadOnceRepo(change.git, change.repo.here)
    bases = await bases_of(change.repo)
    if options.fetch and bases.remotes:
        await fetch(change, bases, await sync_plan.branches_to_fetch(repo, bases, chosen))
        bases = await bases_of(change.repo)
    # The worktrees are read again after the fetch, in which an agent has had time to commit.
    return await _Sync(change, repo, bases, await repo.worktrees(), options).run(chosen)


class _Sync:
    """One run of `sync`, after its fetch."""

    def __init__(
        self,
        change: ChangeContext,
        repo: ReadOnceRepo,
        bases: Bases,
        worktrees: tuple[Worktree, ...],
        options: SyncOptions,
    ) -> None:
        self._change = change
        self._repo = repo
        self._bases = bases
        self._worktrees = worktrees
        self._options = options
        self._result = SyncResult([], [], [], options.dry_run, None, change.warnings)
        # This has the new tip of each branch that has moved, or that would have in a dry run.
        self._new_tips: dict[str | None, str] = {}

    async def run(self, chosen: Sequence[Worktree]) -> SyncResult:
        present = {each.git_dir: each for each in self._worktrees}
        worktrees = [present.get(each.git_dir, each) for each in chosen]
        activity, destinations = await run_both(
            self._read_activity, partial(map_concurrently, self._destination_of, worktrees)
        )
        planned = {each: to for each, to in zip(worktrees, destinations, strict=True) if to}
        rounds = list(sync_plan.parents_first(planned))
        for ready in rounds:
            built = await map_concurrently(
                lambda each: self._try_to_build(each, planned[each], activity), ready
            )
            updates = list(filter(None, built))
            if self._options.dry_run:
                await map_concurrently(self._simulate_move, updates)
            elif updates:
                await self._move_all(updates)
        self._sort_result([each.id for ready in rounds for each in ready])
        self._result.undo = self._change.name
        return self._result

    def _sort_result(self, ids: list[str]) -> None:
        """Give the result an order that does not depend on which task ended first."""
        self._result.synced.sort(key=lambda each: ids.index(each.id))
        self._result.skipped.sort(key=lambda each: each.id)
        self._result.up_to_date.sort()

    async def _read_activity(self) -> sync_refusals.Activity:
        return await sync_refusals.read_activity(self._change, self._bases.config, self._worktrees)

    def _skip(self, worktree: Worktree, error: Failure | OSError) -> None:
        failure = as_failure(error)
        skipped = SkippedWorktree(worktree.id, failure.whole_message, failure.code, failure.hint)
        self._result.skipped.append(skipped)

    async def _destination_of(self, worktree: Worktree) -> Destination | None:
        try:
            sync_refusals.require_movable(worktree, self._worktrees)
            return await destination_of(self._repo, self._bases, worktree)
        except (Failure, OSError) as error:
            self._skip(worktree, error)
            return None

    async def _try_to_build(
        self, worktree: Worktree, destination: Destination, activity: sync_refusals.Activity
    ) -> _Update | None:
        """Return the worktree's move, or None if it is skipped or up to date."""
        assert worktree.head
        if new_tip := self._new_tips.get(destination.branch):
            # The parent has just moved. Its old commits are not this worktree's own.
            not_own = (*destination.not_own, destination.onto)
            destination = replace(destination, local_tip=new_tip, onto=new_tip, not_own=not_own)
        try:
            if destination.branch == worktree.branch and destination.has_diverged:
                upstream = short_name(destination.upstream_ref or "")
                raise sync_refusals.base_has_diverged(destination.branch, upstream)
            self._warn_if_diverged(destination)
            if await sync_plan.contains(self._repo, worktree.head, destination.onto):
                self._result.up_to_date.append(worktree.id)
                return None
            if self._options.all:
                sync_refusals.require_part_of_all(worktree, self._bases, self._repo.here.git_dir)
            activity.require_quiet(worktree)
            return await self._build(worktree, destination)
        except (Failure, OSError) as error:
            self._skip(worktree, error)
            return None

    def _warn_if_diverged(self, destination: Destination) -> None:
        if destination.has_diverged:
            self._change.warn(
                f"{destination.branch} and {short_name(destination.upstream_ref or '')} have "
                f"diverged, so your own {destination.branch} is used"
            )

    async def _build(self, worktree: Worktree, destination: Destination) -> _Update:
        assert worktree.head
        checkout = await require_checkout(self._repo, worktree)
        if not self._options.dry_run:
            await require_writable(self._change.caller, worktree.path, worktree.git_dir)
        self._change.warn(*destination.warnings)
        own = OwnCommits(checkout, worktree.branch, worktree.head, destination.not_own)
        is_local = destination.onto == destination.local_tip
        target = destination.branch if is_local else short_name(destination.upstream_ref or "")
        onto, how = destination.onto, "merge" if self._options.merge else "rebase"
        try:
            if worktree.branch and self._bases.is_long_lived(worktree.branch):
                built = await self._fast_forward(own, onto, target)
            elif self._options.merge:
                built = await self._merge(own, destination, target)
            else:
                built = await self._rebase(worktree, own, onto)
        except build.MergeCommitInTheWay as conflict:
            conflict.hint = f"merge instead: worktreectl sync --merge {shell_word(worktree.id)}"
            raise
        except build.Conflict as conflict:
            conflict.hint = f"resolve it there: {await self._by_hand(own, onto, target)}"
            raise
        if built.commit == onto and await is_ancestor(self._repo, own.head, onto):
            how = "fast-forward"
        after = None if self._options.dry_run else built.commit
        report = SyncedWorktree(worktree.id, own.branch, target, how, built.count, own.head, after)
        return _Update(
            worktree, BranchMove(own.branch, checkout, own.head, built.commit), onto, report
        )

    async def _fast_forward(self, own: OwnCommits, onto: str, target: str) -> build.Built:
        if not await is_ancestor(self._repo, own.head, onto):
            raise sync_refusals.base_has_diverged(own.name, target)
        return build.Built(onto, 0)

    async def _merge(self, own: OwnCommits, destination: Destination, target: str) -> build.Built:
        if own.head in own.not_own and not await is_ancestor(
            self._repo, own.head, destination.onto
        ):
            raise sync_refusals.nothing_to_merge_into(target)
        # Unlike a parent that has landed, the upstream of a diverged target is not in `onto`.
        landed = tuple(each for each in own.not_own if each != destination.upstream_tip)
        kind = "branch" if target == destination.branch else "remote-tracking branch"
        try:
            return await build.merge_target_in(
                self._change, self._bases.config, replace(own, not_own=landed), destination.onto,
                f"{kind} '{target}'", dry_run=self._options.dry_run,
            )  # fmt: skip
        except Failure as failure:
            if failure.code is Code.CHECK_FAILED:
                failure.hint = (
                    f"merge there with another message: git merge -e {shell_word(target)}"
                )
            raise

    async def _rebase(self, worktree: Worktree, own: OwnCommits, onto: str) -> build.Built:
        change, bases = self._change, self._bases

        async def require_not_pushed(history: OwnHistory) -> None:
            record = (await records_of(self._repo)).get(worktree.token or "")
            remote_tips = {id for ref, id in bases.refs.commits.items() if ref.startswith(REMOTE)}
            may_be_pushed = not remote_tips <= {onto, *own.not_own}
            if sync_refusals.is_pushed_out_of_sight(bases, own.branch, record) or (
                may_be_pushed and await has_pushed_commits(change.git, own, history)
            ):
                raise sync_refusals.already_pushed()

        return await build.rebase(
            change, bases.config, own, onto, dry_run=self._options.dry_run,
            require_rewritable=None if self._options.rewrite else require_not_pushed,
        )  # fmt: skip

    async def _by_hand(self, own: OwnCommits, onto: str, target: str) -> str:
        """Return the git command that does the same, and stops at the conflict."""
        git = f"git -C {shell_word(str(own.location))}"
        if self._options.merge:
            return f"{git} merge {shell_word(target)}"
        return f"{git} {await rebase_command(self._repo, own.head, onto, own.not_own, target)}"

    def _add_synced(self, update: _Update) -> None:
        self._result.synced.append(update.report)
        self._new_tips[update.move.branch] = update.move.after

    async def _simulate_move(self, update: _Update) -> None:
        try:
            if paths := await find_obstacles(self._change, update.move):
                raise sync_refusals.changes_in_the_way(paths, update.report.target)
            self._add_synced(update)
        except (Failure, OSError) as error:
            self._skip(update.worktree, error)

    async def _move_all(self, updates: list[_Update]) -> None:
        change, config = self._change, self._bases.config
        untried, failed = list(updates), list[Synced]()

        async def move(activity: sync_refusals.Activity, update: _Update) -> None:
            try:
                activity.require_quiet(update.worktree)
                await move_branch(change, update.move, update.reflog_message)
            except (Failure, OSError) as error:
                failed.append(update.step)
                if isinstance(error, InTheWay):
                    error = sync_refusals.changes_in_the_way(error.paths, update.report.target)
                self._skip(update.worktree, error)
                return
            self._add_synced(update)
            # A session must hear of the move even if the rest of the sync is cancelled.
            with anyio.CancelScope(shield=True):
                await tell_sessions(change, update.move, "sync")

        try:
            async with change.journal.lock():
                await record_steps(change, config, *(update.step for update in updates))
                try:
                    while untried:
                        activity = await self._read_activity()
                        batch, untried = untried[:_MAX_MOVES_AT_ONCE], untried[_MAX_MOVES_AT_ONCE:]
                        await map_concurrently(partial(move, activity), batch, len(batch))
                finally:
                    await forget_steps(change, *failed, *(update.step for update in untried))
        except (Failure, OSError) as error:
            for update in untried:
                self._skip(update.worktree, error)
