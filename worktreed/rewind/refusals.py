"""Tests whether a rewind would undo more than the work of the sessions whose turns it covers."""

import re
from collections.abc import Sequence
from itertools import takewhile

from worktreed.agents.presence import Agent
from worktreed.agents.session_state import BUSY_STATES, SessionState
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.history import ReflogEntry, is_new_commit, read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, resolve_commit
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree
from worktreed.rewind.marks import CheckoutState, TurnMark
from worktreed.store.change_log import ChangeLog, Landed

# Each pattern matches the start of the reflog's message for something that brings in other work.
_CROSSINGS = {
    "a sync": r"rebase \(worktreed sync\)|merge .*: Merge made by worktreed sync",
    "a landing": r"rebase \(worktreed land\)|worktreed: land",
    "an undo": r"worktreed: undo",
    "a pull": r"pull",
    "a merge": r"merge |commit \(merge\)",
}


def _restore_single_files(worktree: Worktree) -> str:
    return (
        f"`worktreectl -C {shell_word(worktree.path)} rescue list` shows the saved versions of "
        "single files, and `rescue restore --at` brings them back"
    )


def require_idle(worktree: Worktree, others: Sequence[Agent]) -> None:
    """Raise if one of the `others`, who are the agents there but the caller's, is in a turn."""
    if agent := next((each for each in others if each.state in BUSY_STATES), None):
        raise Failure(
            Code.IN_USE,
            f"{agent.name} (pid {agent.pid}) is {agent.state} in {worktree.id}",
            "interrupt its turn, or let it end, and try again",
        )


def require_unshared(
    worktree: Worktree, turns: Sequence[TurnMark], agents: Sequence[Agent]
) -> None:
    """Raise if two sessions were in the checkout at once, from the first of these turns until now.

    `agents` are those that are there now. Sessions that only followed each other did not share it.
    """
    sessions = {mark.session for mark in turns if mark.cause != "rewind"}
    sharing = [name for mark in turns for name in mark.shared_with]
    newcomers = [each for each in agents if each.session not in sessions]
    # A lone newcomer would have marked a turn if it had worked, unless it sends no events.
    if len(agents) > 1 or any(each.state is SessionState.UNKNOWN for each in newcomers):
        sharing += [f"{each.name} (pid {each.pid})" for each in newcomers]
    if sharing:
        raise Failure(
            Code.IN_USE,
            f"{abbreviated_list(list(dict.fromkeys(sharing)))} shared {worktree.id} since turn "
            f"{turns[0].number} began, so a rewind could undo another session's work",
            _restore_single_files(worktree),
        )


def require_no_paused_operation(worktree: Worktree) -> None:
    """Its next commit would take the rewound files for the result of the merge or the pick."""
    if worktree.operation:
        raise Failure(
            Code.RESTORE_FAILED,
            f"a {worktree.operation} is paused in {worktree.id}",
            "finish it or abort it with git, then try again",
        )


async def commits_since(
    git: Git, checkout: Location, worktree: Worktree, turn: int, then: CheckoutState
) -> list[str]:
    """Return the commits that HEAD has gained. Raise unless all are the checkout's own work."""

    def crossing(what: str) -> Failure:
        return Failure(
            Code.RESTORE_FAILED,
            f"a rewind of {worktree.id} to turn {turn} would cross {what}",
            f"choose a later turn from `rewind --list`; {_restore_single_files(worktree)}",
        )

    if (then.head, then.branch) == (worktree.head, worktree.branch):
        return []
    reflog = await read_reflog(git, checkout, "HEAD") if worktree.head else ()
    renamed = f"Branch: renamed {LOCAL}{then.branch} to {LOCAL}{worktree.branch}"
    if then.branch != worktree.branch and all(each.reason != renamed for each in reflog):
        names = (each or "a detached HEAD" for each in (then.branch, worktree.branch))
        raise crossing("a switch from {} to {}".format(*names))
    if then.head and not await resolve_commit(git, checkout, then.head):
        raise crossing(f"the deletion of the commit {then.head[:10]}")
    for entry in takewhile(lambda each: each.commit != then.head, reflog):
        if what := _crossing_in(entry):
            raise crossing(what)
    if not worktree.head:
        return []
    excluded = [f"^{then.head}"] if then.head else []
    gained = (await git.read(checkout, "rev-list", worktree.head, *excluded, "--")).text.split()
    if not {each.commit for each in reflog if is_new_commit(each)}.issuperset(gained):
        raise crossing("commits that its reflog does not show to have been made there")
    # A landing by fast-forward leaves the worktree's own HEAD where it is.
    for change in (await read_in_thread(ChangeLog(checkout.common_dir).read)).changes:
        if any(isinstance(s, Landed) and not s.undone and s.head in gained for s in change.steps):
            raise crossing("a landing")
    return gained


def _crossing_in(entry: ReflogEntry) -> str | None:
    return next((what for what, start in _CROSSINGS.items() if re.match(start, entry.reason)), None)
