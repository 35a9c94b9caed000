"""Reads what one landing starts from, and raises each refusal that can be known from that.

The source is the worktree whose work lands. A plan is read before the result is built, and is
tested again just before the target moves, since a check can take a long time.
"""

from dataclasses import dataclass
from functools import partial

from worktreed.agents.session_state import BUSY_STATES
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list, plural, shell_word
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, short_name
from worktreed.git.status import read_status
from worktreed.git.worktrees import Worktree
from worktreed.landing import build
from worktreed.landing.checkouts import require_checkout
from worktreed.landing.destination import Destination, destination_of, rebase_command
from worktreed.landing.land_request import LandedWorktree, LandOptions
from worktreed.landing.own_commits import OwnCommits
from worktreed.lifecycle.branch_move import BranchMove, InTheWay, find_obstacles
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.company import Company, read_company
from worktreed.tracking.read_once import ReadOnceRepo
from worktreed.worktrees.bases import Bases, bases_of


@dataclass(frozen=True, slots=True)
class RepoState:
    """The repository's refs, settings and worktrees at one moment."""

    bases: Bases
    worktrees: tuple[Worktree, ...]


@dataclass(frozen=True, slots=True)
class Source:
    """A worktree that is clean, and in which no other session is busy."""

    worktree: Worktree
    checkout: Location
    head: str
    company: Company


@dataclass(frozen=True, slots=True)
class LandPlan:
    """One source, and where its work goes."""

    state: RepoState
    source: Source
    destination: Destination

    @property
    def before(self) -> str:
        """A target that only a remote has is first made locally, at the remote's commit."""
        return self.destination.local_tip or self.destination.onto

    def describe(self, built: build.Built) -> LandedWorktree:
        worktree = self.source.worktree
        return LandedWorktree(
            id=worktree.id,
            path=worktree.path,
            branch=worktree.branch,
            into=self.destination.branch,
            before=self.before,
            after=built.commit,
            commits=built.count,
        )


async def read_repo_state(change: ChangeContext) -> RepoState:
    return RepoState(*await run_both(partial(bases_of, change.repo), change.repo.worktrees))


async def read_plan(
    change: ChangeContext, options: LandOptions, state: RepoState, named: Worktree
) -> LandPlan:
    """`named` is the source as it was when the caller named it."""
    worktree, repo = _same_worktree(state, named), ReadOnceRepo(change.git, change.repo.here)
    source, destination = await run_both(
        partial(read_source, change, state, named),
        partial(destination_of, repo, state.bases, worktree, options.into),
    )
    if destination.branch == worktree.branch:
        raise Failure(
            Code.NOTHING_TO_LAND,
            f"it is on {destination.branch}, which is the target itself",
            "name the worktree to land; `worktreectl status` shows which are ready",
        )
    return LandPlan(state, source, destination)


def _same_worktree(state: RepoState, named: Worktree) -> Worktree:
    """Return the worktree as it is now. The caller never asked to land any other branch."""
    identity = named.git_dir, named.path
    worktree = next(
        (each for each in state.worktrees if (each.git_dir, each.path) == identity), None
    )
    if worktree is None or (named.token and worktree.token != named.token):
        raise Failure(Code.NOT_FOUND, "it was removed or moved meanwhile", "see `worktreectl list`")
    if worktree.operation:
        raise Failure(
            Code.UNSAVED_WORK,
            f"it has a paused {worktree.operation}",
            f"finish or abort that, and land again: git -C {shell_word(worktree.path)} status",
        )
    if worktree.branch != named.branch:
        old, new = (each.branch or "a detached HEAD" for each in (named, worktree))
        raise Failure(
            Code.IN_USE,
            f"it has switched from {old} to {new} meanwhile",
            "look at it, and try again",
        )
    return worktree


async def read_source(change: ChangeContext, state: RepoState, named: Worktree) -> Source:
    """Read the source, or raise if it may not land."""
    worktree = _same_worktree(state, named)
    if worktree.bare:
        raise Failure(Code.NOT_FOUND, "it is a bare repository", "name the worktree to land")
    checkout = await require_checkout(change.repo, worktree)
    # These options override any of the user's settings that could hide a change.
    show_all = ("--untracked-files=normal", "--ignore-submodules=none")
    status, company = await run_both(
        partial(read_status, change.git, checkout, *show_all),
        partial(read_company, change, state.bases.config, [worktree]),
    )
    if worktree.head is None:
        raise Failure(Code.NOTHING_TO_LAND, "its branch has no commit", "commit the work first")
    # A busy session comes first, because its uncommitted changes are not the caller's to commit.
    if busy := [each for each in company.others_in(worktree) if each.state in BUSY_STATES]:
        who = abbreviated_list([f"{each.name} (pid {each.pid}) is {each.state}" for each in busy])
        hint = f"let it finish: worktreectl wait {shell_word(worktree.id)} --until done,idle,failed"
        raise Failure(Code.IN_USE, f"{who} there", hint)
    if dirty := [entry.path for entry in status.entries]:
        raise Failure(
            Code.WORKTREE_DIRTY,
            f"it has {plural(len(dirty), 'uncommitted change')} ({abbreviated_list(dirty)})",
            "commit what belongs to the work, delete or ignore the rest, and land again",
        )
    return Source(worktree, checkout, worktree.head, company)


async def target_checkout(change: ChangeContext, state: RepoState, branch: str) -> Location | None:
    """Return the checkout that has the target, if one does. Raise if it cannot be updated."""
    if not (holders := [each for each in state.worktrees if each.holds(branch)]):
        return None
    holder = holders[0]
    if len(holders) > 1:
        paths = abbreviated_list([each.path for each in holders])
        cause = f"{branch} is checked out more than once ({paths})"
        raise Failure(Code.TARGET_DIRTY, cause, "switch all but one of them to another branch")
    if holder.operation:
        raise Failure(
            Code.TARGET_DIRTY,
            f"{holder.path}, which has {branch}, has a paused {holder.operation}",
            "whoever began that must finish or abort it; then land again",
        )
    if holder.git_dir == change.repo.here.git_dir and change.repo.here.root == holder.path:
        return change.repo.here
    if checkout := await change.repo.checkout_of(holder):
        return checkout
    raise Failure(
        Code.TARGET_DIRTY,
        f"{holder.path}, which has {branch}, is missing or damaged",
        f"bring it back or, if it is gone for good: worktreectl remove {shell_word(holder.path)}",
    )


def judge_divergence(change: ChangeContext, options: LandOptions, plan: LandPlan) -> None:
    destination = plan.destination
    if not destination.has_diverged:
        return
    branch, upstream = destination.branch, short_name(destination.upstream_ref or "")
    remedy = f"rebase {branch} onto {upstream}, or merge it"
    if options.push:
        cause = f"{branch} and {upstream} have diverged, so the push would need force"
        raise Failure(Code.TARGET_DIVERGED, cause, f"{remedy}, and land again")
    change.warn(
        f"{branch} and {upstream} have diverged, so the landing is built on {branch}, without the "
        f"commits of {upstream}; before you push, {remedy}"
    )


async def build_result(change: ChangeContext, options: LandOptions, plan: LandPlan) -> build.Built:
    """Build the commit that the target would move to, or raise if there is none."""
    source, destination, config = plan.source, plan.destination, plan.state.bases.config
    change.warn(*destination.warnings)
    own = OwnCommits(source.checkout, source.worktree.branch, source.head, destination.not_own)
    onto, into, is_trial = destination.onto, destination.branch, options.dry_run
    base = into if onto == destination.local_tip else short_name(destination.upstream_ref or into)
    try:
        if options.strategy == "squash":
            built = await build.squash(change, config, own, onto, options.message, dry_run=is_trial)
        elif options.strategy == "merge":
            built = await build.merge(
                change, config, own, onto, into, options.message, dry_run=is_trial
            )
        else:
            built = await build.rebase(change, config, own, onto, dry_run=is_trial)
    except build.MergeCommitInTheWay:
        raise
    except build.Conflict as conflict:
        rebase = await rebase_command(change.repo, own.head, onto, own.not_own, base)
        command = f"git -C {shell_word(source.worktree.path)} {rebase}"
        hint = f"resolve that in the worktree, and land again: {command}"
        raise Failure(conflict.code, conflict.message, hint) from None
    if built.commit == onto:
        raise Failure(
            Code.NOTHING_TO_LAND,
            f"it has no work of its own that {base} lacks",
            f"if you are done with it: worktreectl remove {shell_word(source.worktree.id)}",
        )
    return built


async def plan_move(
    change: ChangeContext, plan: LandPlan, state: RepoState, commit: str
) -> BranchMove:
    branch = plan.destination.branch
    return BranchMove(branch, await target_checkout(change, state, branch), plan.before, commit)


async def refuse_obstacles(change: ChangeContext, move: BranchMove) -> None:
    if move.checkout and (paths := await find_obstacles(change, move)):
        raise InTheWay(move.checkout, paths)


def has_target_moved(plan: LandPlan, state: RepoState) -> bool:
    commits, destination = state.bases.refs.commits, plan.destination
    now = commits.get(LOCAL + destination.branch), commits.get(destination.upstream_ref or "")
    return now != (destination.local_tip, destination.upstream_tip)
