"""This module separates git's own options from its subcommand, and finds the checkout they mean."""

import os
from dataclasses import dataclass, field

from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.guard.shell.calls import directory_after_cd
from worktreed.hooks.guard.shell.programs import GIT_VALUE_OPTIONS


@dataclass(slots=True)
class GitCall:
    """One call of git, with git's own options separated from the subcommand."""

    cwd: str | None
    git_dir: str | None
    work_tree: str | None
    settings: dict[str, str] = field(default_factory=dict)
    # These are the subcommand and its arguments.
    words: list[str] = field(default_factory=list)

    def parse_global_options(self, words: list[str]) -> None:
        """Apply git's own options from the front of `words`, and keep the remaining words."""
        while words and words[0].startswith("-"):
            option, joined, value = words[0].partition("=")
            words = words[1:]
            if option in GIT_VALUE_OPTIONS and not joined:
                value, *words = words or [""]
            if option == "-C":
                self.cwd = directory_after_cd(self.cwd, value)
            elif option == "-c":
                key, _, self.settings[key.lower()] = value.partition("=")
            elif option == "--git-dir":
                self.git_dir = value
            elif option == "--work-tree":
                self.work_tree = value
            elif option in ("-h", "--help", "-v", "--version"):
                words = []
        self.words = words

    async def directory_in_checkout(self, open_repo: OpenRepo) -> str | None:
        """Return a directory in the checkout that the call acts in, or None if it is unknown."""
        start = self.cwd
        if self.work_tree is not None:
            start = directory_after_cd(self.cwd, self.work_tree)
        if self.git_dir is None or start is None:
            return start
        # The index and HEAD of the git directory's own checkout are at stake, wherever
        # `--work-tree` says that the files are.
        if (git_dir := directory_after_cd(self.cwd, self.git_dir)) is None:
            return None
        repo = await open_repo(os.path.dirname(git_dir) if os.path.isfile(git_dir) else git_dir)
        owners = (w for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)
        return next((worktree.path for worktree in owners if not worktree.bare), None)
