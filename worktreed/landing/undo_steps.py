"""This module takes back one worktree's landing or sync. Hold the repository's lock for this.

What to do is decided from where the branches are now, and never from the log alone. So a step that
never happened changes nothing, and an undo that was killed halfway can be repeated. Every refusal
is looked for before anything moves.
"""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Annotated

import anyio

from worktreed.agents.checkout_notices import tell_sessions
from worktreed.agents.sandbox_limits import require_writable
from worktreed.agents.session_state import BUSY_STATES, SessionState
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.base.wire import Model, about
from worktreed.git.refs import LOCAL, REMOTE, short_name
from worktreed.git.runner import ANY_STATUS
from worktreed.git.worktrees import Worktree
from worktreed.landing.revert_line import revert_line
from worktreed.lifecycle.branch_move import BranchMove, InTheWay, find_obstacles, move_branch
from worktreed.lifecycle.branches import make_branch
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import keep_undone_commits
from worktreed.lifecycle.company import read_company
from worktreed.lifecycle.remove import KeptWorktree
from worktreed.lifecycle.restore_from_trash import RestoredWorktree, check_restorable
from worktreed.lifecycle.trash import TrashEntry
from worktreed.lifecycle.trash_objects import has_all_objects
from worktreed.lifecycle.undo import OpenTrash
from worktreed.store.change_log import Landed, Synced, is_step_of
from worktreed.store.landing_queue import landings_of
from worktreed.worktrees.bases import Bases, bases_of

_BUSY_FOR_SYNC = (*BUSY_STATES, SessionState.UNKNOWN)


class MovedBack(Model):
    """A branch, or a detached HEAD, that `undo` moved back."""

    id: Annotated[str, about("The id of the worktree whose landing or sync was undone.")]
    branch: Annotated[
        str | None,
        about("That worktree's branch or its target. Null for the worktree's detached HEAD."),
    ]
    before: Annotated[str, about("The commit that the branch was at before this `undo`.")]
    after: Annotated[str, about("The commit that the branch is back at.")]


class TargetLeftAlone(Model):
    """A target that `undo` did not move back, because it has moved on or was pushed."""

    id: Annotated[str, about("The id of the worktree that had landed.")]
    into: Annotated[str, about("The target branch.")]
    reason: Annotated[str, about("Why the target was left alone, for a person to read.")]
    path: Annotated[
        str | None, about("The checkout that has the target, or null if no checkout has it.")
    ]
    revert: Annotated[
        str | None,
        about(
            "The `git revert` command, for a shell, that takes the landing off the target. Null if "
            "there is nothing to revert."
        ),
    ]


@dataclass(slots=True)
class Undone:
    """What one `undo` has done so far or, in a dry run, would have done."""

    restored: list[RestoredWorktree]
    kept: list[KeptWorktree]
    name: str | None = None
    moved: list[MovedBack] = field(default_factory=list)
    left_alone: list[TargetLeftAlone] = field(default_factory=list)
    # This counts the landings and syncs that are now undone, even if they needed no work.
    steps: int = 0


class StepUndoer:
    """This class undoes the steps of the change `name`, and adds what it does to `undone`."""

    _bases: Bases

    def __init__(self, change: ChangeContext, trash: OpenTrash, name: str, undone: Undone) -> None:
        self._change, self._trash, self._name, self._undone = change, trash, name, undone
        self._worktrees: tuple[Worktree, ...] = ()
        # In a dry run, this is where the branches would be after the steps so far.
        self._simulated_tips: dict[str, str] = {}
        self._moved: list[tuple[Landed | Synced, BranchMove]] = []

    async def undo_sync(self, step: Synced) -> None:
        await self._read_state(step)
        tip = self._own_tip(step)
        if tip == step.after:
            move = await self._plan_own_move(step, step.before, _BUSY_FOR_SYNC)
            bases = (f"^{commit}" for commit in self._other_bases(step))
            await self._keep_commits(step.after, f"^{step.before}", *bases)
            await self._move(move)
            await self._report(step, move)
        elif tip != step.before:
            raise Failure(
                Code.UNDO_FAILED,
                f"{step.branch or 'its HEAD'} {'has moved' if tip else 'is gone'} since that sync",
                f"undo the later change first; before the sync it was at {step.before[:12]}",
            )
        self._undone.steps += 1

    async def undo_landing(self, step: Landed) -> None:
        await self._read_state(step)
        target_move, left_alone = await self._plan_target(step)
        if entry := self._entry_of(step):
            await self._require_restorable(entry)
        own_move = None if entry else await self._plan_return(step)
        if target_move or own_move:
            await self._keep_commits(step.after, f"^{step.onto}")
        # The target goes first, because its checkout is the likelier to refuse after all, and
        # because that move is the one that can be reversed.
        with anyio.CancelScope(shield=True):
            if target_move:
                await self._move(target_move)
            try:
                if entry:
                    await self._restore(entry)
                elif own_move:
                    await self._move(own_move)
            except (Failure, OSError):
                if target_move:
                    await self._land_again(target_move)
                raise
            for move in filter(None, (target_move, own_move)):
                await self._report(step, move)
        self._undone.left_alone += [left_alone] if left_alone else []
        self._undone.steps += 1
        if not (entry or own_move):
            await self._account_for_worktree(step)

    async def warn_of_branches_built_on_it(self) -> None:
        """Name the branches that keep commits which were taken back, and so could land them."""
        git, location = self._change.git, self._change.repo_location
        known = {each for step, move in self._moved for each in (step.branch, move.branch)}
        for step, move in self._moved:
            # The commits that a worktree got from its target were not taken back.
            if isinstance(step, Landed) and move.branch != step.into:
                continue
            listed = await git.read(
                location, "for-each-ref", f"--contains={move.before}", "--format=%(refname)",
                LOCAL, *self._bases.merge_targets(),
            )  # fmt: skip
            refs = [ref for ref in listed.text.split("\n") if ref and short_name(ref) not in known]
            if refs and self._bases.merge_targets().keys().isdisjoint(refs):
                known.update(names := list(map(short_name, refs)))
                self._change.warn(
                    f"the commits taken off {move.branch or step.id} are still in "
                    f"{abbreviated_list(names)}; to drop them there too, run this in each: "
                    f"git rebase --onto {move.after[:12]} {move.before[:12]}"
                )

    def path_of(self, step: Landed | Synced) -> str | None:
        """Return the path of the step's worktree, if it is there or in the trash."""
        found = self._entry_of(step) or self._own_worktree(step)
        return found.path if found else None

    async def _read_state(self, step: Landed | Synced) -> None:
        """Read the refs and worktrees, and refuse a worktree whose landing has not ended."""
        repo = self._change.repo
        self._bases, self._worktrees = await run_both(lambda: bases_of(repo), repo.worktrees)
        if (own := self._own_worktree(step)) and own.git_dir in await landings_of(repo):
            raise Failure(Code.IN_USE, "it is being landed", "let that end, then undo again")

    def _tip(self, branch: str) -> str | None:
        return self._simulated_tips.get(branch) or self._bases.refs.commits.get(LOCAL + branch)

    def _holder_of(self, branch: str) -> Worktree | None:
        return next((w for w in self._worktrees if w.holds(branch)), None)

    def _own_worktree(self, step: Landed | Synced) -> Worktree | None:
        if step.branch:
            return self._holder_of(step.branch)
        detached = (each for each in self._worktrees if not each.branch)
        return next((each for each in detached if each.git_dir == step.git_dir), None)

    def _own_tip(self, step: Landed | Synced) -> str | None:
        if step.branch:
            return self._tip(step.branch)
        return worktree.head if (worktree := self._own_worktree(step)) else None

    def _other_bases(self, step: Synced) -> set[str]:
        targets = self._bases.merge_targets().items()
        return {commit for ref, commit in targets if ref != f"{LOCAL}{step.branch}"}

    def _entry_of(self, step: Landed | Synced) -> TrashEntry | None:
        """Return the trash entry into which this very landing put the worktree."""
        own = (entry for entry in self._trash.entries if entry.metadata.change == self._name)
        return next((entry for entry in own if is_step_of(step, entry.metadata.admin_name)), None)

    async def _plan_target(self, step: Landed) -> tuple[BranchMove | None, TargetLeftAlone | None]:
        """Return the move that takes the landing off its target, or why there can be none."""
        tip, holder = self._tip(step.into), self._holder_of(step.into)
        pushed_to = await self._pushed_to(step)
        if tip == step.after and not (pushed_to or step.pushed):
            if holder and holder.operation:
                raise Failure(
                    Code.TARGET_DIRTY,
                    f"{holder.path}, which has {step.into}, has a paused {holder.operation}",
                    "finish or abort it, then undo again",
                )
            return await self._plan_move(step.into, holder, step.after, step.before), None
        if tip == step.before and not pushed_to:
            return None, None
        has_it = tip is not None and await self._count_missing(step, tip) == 0
        if pushed_to or (step.pushed and has_it):
            reason = "was pushed" if has_it else f"was pushed, and must first pull {pushed_to}"
        elif has_it:
            reason = "has moved on"
        else:
            reason = "no longer has the landed commits, though it may have copies of them"
        change = self._change
        line = await revert_line(change.git, change.repo_location, step.onto, step.after)
        path = holder.path if holder else None
        return None, TargetLeftAlone(step.id, step.into, f"{step.into} {reason}", path, line)

    async def _pushed_to(self, step: Landed) -> str | None:
        """Return a remote's copy of the target that has any of the landed commits.

        Other remote branches do not count: the worktree's own may have had the commits all along.
        """
        bases, branch = self._bases, step.into
        upstream = (bases.config.get(f"branch.{branch}.merge") or "").removeprefix(LOCAL)
        refs = {*bases.on_remotes(branch), f"{REMOTE}{bases.remote_of(branch)}/{upstream}"}
        for ref in sorted(refs & bases.refs.commits.keys()):
            tip = bases.refs.commits[ref]
            if tip not in (step.before, step.onto) and (
                await self._count_missing(step, tip) != await self._count_missing(step, step.onto)
            ):
                return short_name(ref)
        return None

    async def _count_missing(self, step: Landed, tip: str) -> int | None:
        """Return how many of the landed commits `tip` lacks, or None if they no longer exist."""
        git, location = self._change.git, self._change.repo_location
        if (await git.read(location, "cat-file", "-e", step.after, ok=ANY_STATUS)).status == 1:
            return None
        revisions = step.after, f"^{step.onto}", f"^{tip}"
        return int((await git.read(location, "rev-list", "--count", *revisions, "--")).text)

    async def _require_restorable(self, entry: TrashEntry) -> None:
        if self._trash.is_back(entry):
            return
        try:
            await check_restorable(self._change, entry)
        except Failure as failure:
            if failure.code is not Code.WORKTREE_EXISTS:
                raise
            hint = f"move or remove that, then: worktreectl undo {self._name}"
            raise Failure(failure.code, failure.message, hint) from None

    async def _plan_return(self, step: Landed) -> BranchMove | None:
        """Return the move for a worktree that stayed, if it still is at the landed commit."""
        if step.head == step.after or self._own_tip(step) != step.after:
            return None
        return await self._plan_own_move(step, step.head, BUSY_STATES)

    async def _plan_own_move(
        self, step: Landed | Synced, to: str, busy: tuple[SessionState, ...]
    ) -> BranchMove:
        worktree = self._own_worktree(step)
        if worktree and worktree.operation:
            message = f"it has a paused {worktree.operation}"
            raise Failure(Code.UNSAVED_WORK, message, "finish or abort it, then undo again")
        if worktree:
            company = await read_company(self._change, self._bases.config, [worktree])
            for agent in company.others_in(worktree):
                if agent.state in busy:
                    raise Failure(
                        Code.IN_USE,
                        f"{agent.name} (pid {agent.pid}) is in it, and its state is {agent.state}",
                        "let that session finish, then undo again",
                    )
        try:
            return await self._plan_move(step.branch, worktree, step.after, to)
        except InTheWay as refusal:
            raise Failure(Code.WORKTREE_DIRTY, refusal.message, refusal.hint) from None

    async def _plan_move(
        self, branch: str | None, holder: Worktree | None, tip: str, to: str
    ) -> BranchMove:
        change = self._change
        if branch and len(paths := [w.path for w in self._worktrees if w.holds(branch)]) > 1:
            message = f"{branch} is checked out in each of {abbreviated_list(paths)}"
            raise Failure(Code.BRANCH_CONFLICT, message, "switch all but one to another branch")
        checkout = await change.repo.checkout_of(holder) if holder else None
        if holder and checkout is None:
            raise Failure(
                Code.UNDO_FAILED,
                f"the files of {holder.id} are not at {holder.path}",
                f"bring them back, or else: worktreectl remove {shell_word(holder.path)}",
            )
        if not await has_all_objects(change.git, change.repo_location, to):
            message = f"some of the history of {to[:12]} is gone"
            raise Failure(Code.UNDO_FAILED, message, "fetch it, then undo again")
        move = BranchMove(branch, checkout, tip, to)
        if checkout:
            await require_writable(change.caller, checkout.require_root())
            if paths := await find_obstacles(change, move):
                raise InTheWay(checkout, paths)
        return move

    async def _keep_commits(self, *revisions: str) -> None:
        if not self._trash.dry_run:
            await keep_undone_commits(self._change, self._bases.config, self._name, revisions)

    async def _move(self, move: BranchMove) -> None:
        if not self._trash.dry_run:
            reason = f"worktreed: undo {self._name}"
            await move_branch(self._change, move, reason)
        elif move.branch:
            self._simulated_tips[move.branch] = move.after

    async def _restore(self, entry: TrashEntry) -> None:
        restored = await self._trash.restore(entry)
        self._undone.restored.append(restored)
        if self._trash.dry_run and restored.branch and restored.head:
            self._simulated_tips[restored.branch] = restored.head

    async def _land_again(self, move: BranchMove) -> None:
        """Reverse the move of a target whose worktree could not follow."""
        try:
            await self._move(replace(move, before=move.after, after=move.before))
        except (Failure, OSError) as error:
            self._change.warn(
                f"{move.branch} is back at {move.after[:12]}, although this undo is unfinished: "
                f"{describe(error)}; to finish it: worktreectl undo {self._name}"
            )
            await tell_sessions(self._change, move, f"undo {self._name}")

    async def _report(self, step: Landed | Synced, move: BranchMove) -> None:
        self._undone.moved.append(MovedBack(step.id, move.branch, move.before, move.after))
        self._moved.append((step, move))
        if not self._trash.dry_run:
            await tell_sessions(self._change, move, f"undo {self._name}")

    async def _account_for_worktree(self, step: Landed) -> None:
        """Say why a worktree is not back at its old commit, and put that commit on its branch."""
        change, tip = self._change, self._own_tip(step)
        trashed = [
            entry.name
            for entry in self._trash.entries
            if entry.metadata.branch == step.branch and is_step_of(step, entry.metadata.admin_name)
        ]
        was_at = f"before the landing it was at {step.head[:12]}"
        if tip not in (None, step.head):
            change.warn(f"{step.id} has moved on since it landed, so it stays as it is; {was_at}")
        elif trashed and not self._own_worktree(step):
            names = abbreviated_list(trashed)
            change.warn(f"{step.id} was removed later, and stays in the trash as {names}; {was_at}")
        elif tip is None:
            outcome = was_at
            with contextlib.suppress(Failure):
                if step.branch:
                    if not self._trash.dry_run:
                        reason = f"worktreed: undo {self._name}"
                        await make_branch(change, step.branch, step.head, reason)
                    outcome = f"only its branch {step.branch} comes back"
            change.warn(f"{step.id} is no longer in the trash; {outcome}")
