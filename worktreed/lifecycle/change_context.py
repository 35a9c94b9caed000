"""This module defines the state that is shared by all the steps of one change.

A change is one command that alters a repository's worktrees, such as a create, removal or undo.
A variable named `change` always holds that command's `ChangeContext`, and never an edit to a file.
"""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from worktreed.agents.caller import Caller
from worktreed.base.errors import Failure
from worktreed.lifecycle.trash import Trash
from worktreed.store.change_log import ChangeLog
from worktreed.store.journal import Journal
from worktreed.tracking.repo import DirectRepo


@dataclass(frozen=True, slots=True)
class CommandDecision:
    """The script of an approved command, or why it is skipped. With no command, both are None."""

    script: str | None = None
    warning: str | None = None
    # This goes with `warning`, for a caller that must not go on without the command.
    refusal: Failure | None = None


class ApprovedCommands(Protocol):
    """The only way to a repository's `commands`. See provision/repo_commands.py."""

    async def decide(self, change: "ChangeContext", name: str) -> CommandDecision: ...


class ChangeContext:
    """The repository, journal and trash of one change, and its ways to report to the caller.

    `repo` always asks git, and never a cache. `repo_location` is the location for git commands that
    act on the whole repository and not on one worktree. `progress` sends the caller a line of
    output, `activity` says what the change is doing now, and `unwatch` stops the daemon watching a
    path.
    """

    def __init__(
        self,
        repo: DirectRepo,
        caller: Caller,
        progress: Callable[[str], Awaitable[None]],
        unwatch: Callable[[str], None],
        activity: Callable[[str], None],
        commands: ApprovedCommands,
    ) -> None:
        self.repo = repo
        self.git = repo.git
        self.repo_location = repo.here.repo_location
        self.caller = caller
        self.progress = progress
        self.unwatch = unwatch
        self.activity = activity
        self.commands = commands
        self.journal = Journal(repo.here.common_dir)
        self.trash = Trash(self.journal)
        # Every worktree that this command removes gets this id, so that one `undo` restores them
        # all.
        self.batch = secrets.token_hex(8)
        self.log = ChangeLog(repo.here.common_dir)
        # This is the name that `undo` knows the change by, such as "@12". It is None until the
        # first step is recorded (see change_names.py).
        self.name: str | None = None
        self.warnings: list[str] = []
        # This command has moved uncommitted changes into the worktrees at these paths, by a carry
        # of its own or by finishing an interrupted one.
        self.carried_into: set[str] = set()
        # This command found that the remote has deleted the branches of these remote-tracking refs.
        # The user's next prune deletes the refs, so they do not count as a copy of any work.
        self.deleted_remote_refs: set[str] = set()
        # The forge has told this command that a pull request was merged at exactly a branch's tip.
        # Each key is the branch with that tip, and its value is the ref that has the merge, with
        # the commit at which that ref was seen to have it.
        self.merged_requests: dict[tuple[str, str], tuple[str, str]] = {}
        # This command has landed the work at each of these tips, as the commit that it maps to.
        self.landed_as: dict[str, str] = {}

    def warn(self, *messages: str) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)

    def leave_worktree(self, git_dir: str) -> None:
        """Stop running git in a worktree that was just removed, if the caller was in it."""
        if self.repo.here.git_dir == git_dir:
            self.repo = DirectRepo(self.git, self.repo_location)
