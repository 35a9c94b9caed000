"""Words the reasons for which `sync` skips a worktree, and tests those that need no build."""

from collections.abc import Mapping
from dataclasses import dataclass

from worktreed.agents.session_state import BUSY_STATES, SessionState
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.config import Config
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.company import Company, read_company
from worktreed.store.landing_queue import QueuedLanding, landings_of
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.bases import Bases


@dataclass(frozen=True, slots=True)
class Activity:
    """The sessions and the landings that were under way at one moment."""

    company: Company
    landings: Mapping[str, QueuedLanding]

    def require_quiet(self, worktree: Worktree) -> None:
        if landing := self.landings.get(worktree.git_dir):
            state = "being checked" if landing.is_checking else "queued"
            raise Failure(Code.IN_USE, f"it is {state} for landing", "let that landing end")
        for agent in self.company.others_in(worktree):
            if agent.state is SessionState.UNKNOWN:
                cause = f"{agent.name} (pid {agent.pid}) is there, and its state is unknown"
                raise Failure(
                    Code.IN_USE, cause, "end it, or have it run `worktreectl sync` itself"
                )
            if agent.state in BUSY_STATES:
                cause = f"{agent.name} (pid {agent.pid}) is {agent.state} there"
                hint = f"`worktreectl wait {shell_word(worktree.id)}` returns when its turn ends"
                raise Failure(Code.IN_USE, cause, hint)


async def read_activity(
    change: ChangeContext, config: Config, worktrees: tuple[Worktree, ...]
) -> Activity:
    company, landings = await run_both(
        lambda: read_company(change, config, worktrees), lambda: landings_of(change.repo)
    )
    return Activity(company, landings)


def require_movable(worktree: Worktree, worktrees: tuple[Worktree, ...]) -> None:
    """Raise if the worktree's HEAD must not move."""
    if worktree.operation:
        cause = f"a {worktree.operation} is paused there"
        raise Failure(Code.UNSAVED_WORK, cause, "finish it or abort it with git, then try again")
    if worktree.head is None:
        raise Failure(Code.NOT_FOUND, "it has no commit checked out", "check out a branch there")
    for other in worktrees:
        if worktree.branch and other is not worktree and other.holds(worktree.branch):
            cause = f"its branch is also checked out in {other.path}"
            raise Failure(Code.BRANCH_CONFLICT, cause, "switch one of the two to another branch")


def require_part_of_all(worktree: Worktree, bases: Bases, caller_git_dir: str) -> None:
    """Raise for a worktree that `--all` leaves alone, as only its user knows if it may move."""
    hint = f"to sync it all the same: worktreectl sync {shell_word(worktree.id)}"
    if worktree.branch is None:
        raise Failure(Code.PROTECTED_BRANCH, "its HEAD is detached", hint)
    is_elsewhere = worktree.git_dir != caller_git_dir
    if worktree.is_main and is_elsewhere and not bases.is_long_lived(worktree.branch):
        raise Failure(Code.PROTECTED_BRANCH, "it is the main checkout", hint)


def is_pushed_out_of_sight(bases: Bases, branch: str | None, record: WorktreeRecord | None) -> bool:
    """Return whether the branch has a copy on a remote that no remote-tracking ref shows.

    That is so for a pull request from a fork, and for any pushed branch of a plain bare clone.
    """
    if branch is None:
        return False
    remote, ref = (bases.config.get(f"branch.{branch}.{key}") for key in ("remote", "merge"))
    if ref and f"{REMOTE}{remote}/{ref.removeprefix(LOCAL)}" in bases.refs.commits:
        return False
    if record and record.pull_request and record.branch == branch:
        return True
    if not ref or remote in (None, "."):
        return False
    return ref == LOCAL + branch or remote not in bases.remotes or not ref.startswith(LOCAL)


def already_pushed() -> Failure:
    return Failure(
        Code.PROTECTED_BRANCH,
        "its commits are already pushed",
        "--merge merges its target instead; --rewrite rebases it, and you then push by force",
    )


def nothing_to_merge_into(target: str) -> Failure:
    """After a merge commit, a branch that was squashed would no longer count as merged."""
    return Failure(
        Code.NOTHING_TO_LAND,
        f"{target} already has all its work, as other commits",
        f"sync it without --merge to move it to {target}, or remove it",
    )


def base_has_diverged(branch: str, upstream: str) -> Failure:
    return Failure(
        Code.TARGET_DIVERGED,
        f"{branch} and {upstream} have diverged, and a base branch is never rewritten",
        "combine the two with `git pull`",
    )


def changes_in_the_way(paths: list[str], target: str) -> Failure:
    return Failure(
        Code.WORKTREE_DIRTY,
        f"it has its own version of {abbreviated_list(paths)}, which {target} changes",
        "commit that work, or move it away, then try again",
    )
