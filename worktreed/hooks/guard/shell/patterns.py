"""This module expands shell patterns, such as `src/*.py`, within a budget."""

import contextlib
import os
import re
from fnmatch import fnmatchcase

from worktreed.hooks.guard.shell.budget import Budget

WILDCARD = re.compile(r"[*?]|\[[^\[\]]+\]")


class Pattern(str):
    """A word with a wildcard that is not quoted, so that the shell would expand it."""

    __slots__ = ()


def expand_pattern(pattern: str, cwd: str, budget: Budget) -> list[str]:
    """Return the paths that match, as `glob` does. This function does blocking I/O.

    `glob` itself cannot be stopped while it lists folders that hold no match.
    """
    paths, parts = [""], pattern.split("/")
    for position, part in enumerate(parts):
        folders, paths = [f"{path}/" if position else "" for path in paths], []
        for folder in folders:
            # A name that exists, such as `[id]`, was most likely quoted.
            if not WILDCARD.search(part) or os.path.lexists(os.path.join(cwd, folder + part)):
                paths.append(folder + part)
                continue
            with contextlib.suppress(OSError), os.scandir(os.path.join(cwd, folder)) as entries:
                for entry in entries:
                    budget.list_entry()
                    if fnmatchcase(entry.name, part) and (entry.name[0] != "." or part[0] == "."):
                        paths.append(folder + entry.name)
    is_checked = WILDCARD.search(parts[-1])
    return sorted(p for p in paths if is_checked or os.path.lexists(os.path.join(cwd, p)))
