"""Tracks whether the user has chosen to run the code in a worktree that may come from a fork.

An approved command such as `make down` runs whatever the worktree's Makefile says. So removing a
stranger's pull request must not run it, unless the user has already run that code by setting it up.
"""

from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.store.state import WorktreeRecord

# A branch that may have a fork's code has this key in its section of git's configuration.
FORK_MARK = "worktreedFork"
_REQUEST_REFS = ("refs/pull/", "refs/merge-requests/")


def fork_branches(config: Config) -> dict[str, str]:
    """Return each branch that may have a fork's code, with the mark that its children get."""
    found = {}
    # `gh` and `glab` make a fork's branch follow the request's ref, or else the fork's address.
    for branch in config.subsections("branch", "merge"):
        remote, ref = (config.get(f"branch.{branch}.{key}") or "" for key in ("remote", "merge"))
        if ref.startswith(_REQUEST_REFS) or ":" in remote:
            found[branch] = ref
    for branch in config.subsections("branch", FORK_MARK.lower()):
        if mark := config.get(f"branch.{branch}.{FORK_MARK}"):
            found[branch] = mark
    return found


def has_unaccepted_code(config: Config, branch: str | None, record: WorktreeRecord | None) -> bool:
    """Return whether the worktree may come from a fork, and was never set up with its installs."""
    if record and record.fork_accepted:
        return False
    # A worktree usually keeps its files when it moves to a new branch, or to none.
    branches = {branch, record.branch if record else None}
    if record and record.pull_request:
        if record.pull_request.may_be_fork:
            return True
        # The forge said that this branch is the repository's own, whatever ref it follows.
        branches.discard(record.branch)
    return not branches.isdisjoint(fork_branches(config))


async def accept_code(
    change: ChangeContext, config: Config, worktree: Worktree, record: WorktreeRecord | None
) -> None:
    """Record that the user has asked for this worktree's installs, if it may come from a fork."""
    if worktree.token and has_unaccepted_code(config, worktree.branch, record):
        await change.journal.store.update_record(worktree.token, fork_accepted=True)
