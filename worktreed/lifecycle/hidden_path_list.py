"""This module stores the list of paths that setup needs git to ignore in one checkout.

Setup copies files into a worktree and installs dependencies there. It lists those paths as hidden,
and exclude_rules.py turns the lists of all checkouts into ignore rules. Each list is in its
checkout's git directory, so it goes to the trash with the worktree and is restored with it.

Reading and writing a list is blocking I/O, so do it in a thread.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import msgspec

from worktreed.base.atomic_write import write_own_file
from worktreed.base.paths import read_text
from worktreed.base.wire import to_json
from worktreed.lifecycle.shared_exclude import pattern_for
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
_FILE_NAME = "worktreed-hidden.json"
# This matches character classes and escapes, which git and `fnmatch` read differently.
_CLASS_OR_ESCAPE = re.compile(r"\[.*\]|\\.?")


class HiddenPath(msgspec.Struct, frozen=True, rename="camel"):
    """A path that git must ignore, relative to the root of the checkout."""

    path: str
    is_folder: bool
    # This is true if an installer fills the path, so that nothing in it counts as anyone's work.
    is_installed: bool = False


class _HiddenPathsFile(Versioned):
    """The content of the file that holds one checkout's list."""

    paths: list[HiddenPath] = []  # noqa: RUF012


def read_hidden(git_dir: str) -> list[HiddenPath] | None:
    """Return the checkout's hidden paths, or None if setup has never run there.

    A damaged list counts as empty until the next setup rewrites it.
    """
    if (text := read_text(file := f"{git_dir}/{_FILE_NAME}")) is None:
        return None
    with contextlib.suppress(ValueError):
        return parse_versioned(file, text, _HiddenPathsFile, FORMAT).paths
    return []


def write_hidden(git_dir: str, paths: list[HiddenPath]) -> None:
    write_own_file(f"{git_dir}/{_FILE_NAME}", to_json(_HiddenPathsFile(FORMAT, paths)).encode())


def patterns_for(hidden: Iterable[HiddenPath], user_rules: Collection[str]) -> list[str]:
    """Return the ignore patterns that hide these paths.

    `user_rules` are the user's own lines in `info/exclude` and in the global ignore file.
    """
    by_path: dict[str, list[HiddenPath]] = {}
    for each in hidden:
        by_path.setdefault(each.path, []).append(each)
    patterns = []
    for path, entries in sorted(by_path.items()):
        if all(each.is_folder for each in entries):
            patterns.append(pattern_for(path) + "/")
        else:
            patterns.append(pattern_for(path))
            if all(can_unignore_folder(each, user_rules) for each in entries):
                patterns.append(f"!{pattern_for(path)}/")
    return patterns


def can_unignore_folder(hidden: HiddenPath, user_rules: Collection[str]) -> bool:
    """Return whether a `!path/` pattern can safely follow the pattern for this file or link.

    A pattern for a file or link also matches a folder at the same path, unless a second, negated
    pattern exempts the folder. That second pattern is unsafe if one of the user's rules might
    ignore such a folder: our pattern would override that rule, and `git clean` would then delete
    the folder. When in doubt, a rule is assumed to ignore the folder.
    """
    name = os.path.basename(hidden.path).lower()
    last_components = (os.path.basename(line.rstrip().rstrip("/")).lower() for line in user_rules)
    return not hidden.is_folder and not any(
        fnmatchcase(name, _CLASS_OR_ESCAPE.sub("*", pattern)) for pattern in last_components
    )
