"""The files of one checkout that a command is about to destroy."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from worktreed.base.paths import upward


@dataclass(slots=True)
class FilesAtRisk:
    # Files and folders, from the checkout's root. The empty path stands for the root.
    paths: set[str] = field(default_factory=set)
    # Shell patterns from the root, each split at its slashes.
    patterns: set[tuple[str, ...]] = field(default_factory=set)
    # Whether the command also discards what is staged.
    includes_index: bool = False

    def covers(self, path: str) -> bool:
        if "" in self.paths or not self.paths.isdisjoint(upward(path)):
            return True
        parts = path.split("/")
        return any(
            len(pattern) <= len(parts) and all(map(fnmatchcase, parts, pattern))
            for pattern in self.patterns
        )
