"""This module describes which files of one checkout a shell command is about to destroy.

The guard works the files out from the command. The snapshot that is taken before the command saves
those files first, and does not evict them to make room for others.
"""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from worktreed.base.paths import path_and_parents


@dataclass(slots=True)
class FilesAtRisk:
    """The set of files in one checkout that a command would delete or overwrite."""

    # These files and folders are relative to the checkout's root. The empty path means the root.
    paths: set[str] = field(default_factory=set)
    # These shell patterns are relative to the root too, and each is split at its slashes.
    patterns: set[tuple[str, ...]] = field(default_factory=set)
    # This is true if the command also discards staged changes.
    includes_index: bool = False

    def covers(self, path: str) -> bool:
        """Return whether `path`, or a folder that contains it, is at risk."""
        if "" in self.paths or not self.paths.isdisjoint(path_and_parents(path)):
            return True
        parts = path.split("/")
        return any(
            len(pattern) <= len(parts) and all(map(fnmatchcase, parts, pattern))
            for pattern in self.patterns
        )
