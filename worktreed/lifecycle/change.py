"""What every change to a repository's worktrees works with."""

import secrets
from collections.abc import Awaitable, Callable

from worktreed.agents.caller import Caller
from worktreed.lifecycle.trash import Trash
from worktreed.store.journal import Journal
from worktreed.tracking.facts import DirectRepo


class ChangeContext:
    def __init__(
        self,
        repo: DirectRepo,
        caller: Caller,
        progress: Callable[[str], Awaitable[None]],
        unwatch: Callable[[str], None],
        activity: Callable[[str], None],
    ) -> None:
        self.repo = repo
        self.git = repo.git
        self.shared = repo.here.shared
        self.caller = caller
        self.progress = progress
        self.unwatch = unwatch
        self.activity = activity
        self.journal = Journal(repo.here.common_dir)
        self.trash = Trash(self.journal)
        # Marks all that this command removes, so that one `undo` brings it all back.
        self.batch = secrets.token_hex(8)
        self.warnings: list[str] = []
        # Remote refs whose branches this command found deleted. The user's next prune takes them.
        self.gone_refs: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def leave(self, git_dir: str) -> None:
        """The caller may be in the worktree that has just gone."""
        if self.repo.here.git_dir == git_dir:
            self.repo = DirectRepo(self.git, self.shared)
