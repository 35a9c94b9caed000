"""This module expands shell patterns, such as `src/*.py`, within a budget."""

import contextlib
import os
import re
from fnmatch import fnmatchcase

from worktreed.hooks.guard.shell.budget import Budget

WILDCARD = re.compile(r"[*?]|\[[^\[\]]+\]")

_CHARACTER_CLASS = re.compile(r"\[:([a-z]+):\]")
_RANGES_BY_CLASS = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": ":-@!-/[-`{-~",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class Pattern(str):
    """A word with a wildcard that is not quoted, so that the shell would expand it."""

    __slots__ = ()


def matches_pattern(name: str, pattern: str) -> bool:
    """Match as a shell, `find` and git do. `fnmatch` knows neither `[^a]` nor `[[:digit:]]`."""
    if "[" in pattern:
        pattern = pattern.replace("[^", "[!")
        pattern = _CHARACTER_CLASS.sub(lambda each: _RANGES_BY_CLASS.get(each[1], each[0]), pattern)
    return fnmatchcase(name, pattern)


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
                    is_hidden = entry.name[0] == "." and part[0] != "."
                    if not is_hidden and matches_pattern(entry.name, part):
                        paths.append(folder + entry.name)
    is_checked = WILDCARD.search(parts[-1])
    return sorted(p for p in paths if is_checked or os.path.lexists(os.path.join(cwd, p)))
