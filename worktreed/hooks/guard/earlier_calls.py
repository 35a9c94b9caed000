"""This module remembers what the earlier calls in one shell command will have done.

The guard sees the disk as it is before any part of the command has run. A later call may act in a
folder, or on a staged file, that only an earlier call makes.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from worktreed.base.paths import is_within


class IndexChange(Enum):
    """What a call does to the index entries of the files that match its pathspecs."""

    STAGED_BY_NAME = auto()
    STAGED_WHOLESALE = auto()
    UNSTAGED = auto()


@dataclass(slots=True)
class EarlierCalls:
    """What the calls that were examined so far would do. All paths are absolute."""

    written_paths: list[str]
    # Each change comes with the directory of its call, and with its pathspecs.
    index_changes: list[tuple[IndexChange, str, Sequence[str]]] = field(default_factory=list)
    makes_folders: bool = False
    makes_checkouts: bool = False
    adds_unknown_worktree: bool = False
    new_repositories: list[str] = field(default_factory=list)
    # This maps each new copy of a linked worktree to that worktree.
    copied_worktrees: dict[str, str] = field(default_factory=dict)

    def in_original(self, directory: str) -> str | None:
        """If the directory will be in a copy of a worktree, return its place in that worktree."""
        for copy, original in self.copied_worktrees.items():
            if is_within(directory, copy):
                return original + directory[len(copy) :]
        return None

    def existing_directory(self, directory: str) -> str | None:
        """Return a directory that exists now in the checkout that `directory` will be in.

        The result is None if the command itself may make that checkout.
        """
        if any(is_within(directory, made) for made in self.new_repositories):
            return None
        while not os.path.isdir(directory):
            if self.makes_checkouts or not self.makes_folders:
                return None
            directory = os.path.dirname(directory)
        return directory
