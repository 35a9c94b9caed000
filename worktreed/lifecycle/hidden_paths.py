"""The paths that setup needs git to ignore in one checkout. Blocks.

The list is in the checkout's git directory, so it goes to the trash, and comes back, with it.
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
_FILE = "worktreed-hidden.json"
# The parts of a pattern that git and `fnmatch` read differently.
_CLASS_OR_ESCAPE = re.compile(r"\[.*\]|\\.?")


class HiddenPath(msgspec.Struct, frozen=True, rename="camel"):
    path: str
    is_folder: bool
    # An installer fills it, so nothing in it counts as anyone's work.
    is_installed: bool = False


class _Stored(Versioned):
    paths: list[HiddenPath] = []  # noqa: RUF012


def read_hidden(git_dir: str) -> list[HiddenPath] | None:
    """None if setup has never run there. A damaged list counts as empty until the next setup."""
    if (text := read_text(file := f"{git_dir}/{_FILE}")) is None:
        return None
    with contextlib.suppress(ValueError):
        return parse_versioned(file, text, _Stored, FORMAT).paths
    return []


def write_hidden(git_dir: str, paths: list[HiddenPath]) -> None:
    write_own_file(f"{git_dir}/{_FILE}", to_json(_Stored(FORMAT, paths)).encode())


def patterns_for(hidden: Iterable[HiddenPath], their_lines: Collection[str]) -> list[str]:
    """`their_lines` are the user's rules in `info/exclude` and in the global ignore file."""
    by_path: dict[str, list[HiddenPath]] = {}
    for each in hidden:
        by_path.setdefault(each.path, []).append(each)
    patterns = []
    for path, wishes in sorted(by_path.items()):
        if all(each.is_folder for each in wishes):
            patterns.append(pattern_for(path) + "/")
        else:
            patterns.append(pattern_for(path))
            if all(leaves_folder_in_sight(each, their_lines) for each in wishes):
                patterns.append(f"!{pattern_for(path)}/")
    return patterns


def leaves_folder_in_sight(hidden: HiddenPath, their_lines: Collection[str]) -> bool:
    """A pattern for a file or link also matches a folder, unless a second pattern takes that back.

    There is no second pattern if a rule of the user's might ignore such a folder: ours would beat
    it, and `git clean` would then delete the folder. The doubtful rules count as ignoring it.
    """
    name = os.path.basename(hidden.path).lower()
    endings = (os.path.basename(line.rstrip().rstrip("/")).lower() for line in their_lines)
    return not hidden.is_folder and not any(
        fnmatchcase(name, _CLASS_OR_ESCAPE.sub("*", ending)) for ending in endings
    )
