"""Keeps what we put in a checkout, such as a nested worktree, out of its status. Blocks."""

import os
import re
from collections.abc import Sequence

from worktreed.base.paths import is_within, read_text
from worktreed.git.worktrees import Worktree
from worktreed.status.layout import visible_children

_GLOB = re.compile(r"[\\*?\[ ]")
_LINE_BREAK = re.compile(r"[\r\n]")


def pattern_for(path: str) -> str:
    """Matches that one path, from the root of any checkout."""
    return "/" + _LINE_BREAK.sub("?", _GLOB.sub(r"\\\g<0>", path))


def add_excludes(common_dir: str, patterns: Sequence[str]) -> set[str]:
    """Returns those that were not there yet."""
    file = f"{common_dir}/info/exclude"
    rules = read_text(file) or ""
    known = set(rules.splitlines())
    if new := [pattern for pattern in dict.fromkeys(patterns) if pattern not in known]:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(file, "ab") as exclude:
            line_break = "\n" if rules and not rules.endswith("\n") else ""
            exclude.write(os.fsencode(line_break + "\n".join(new) + "\n"))
    return set(new)


def exclude_from_main(common_dir: str, worktrees: Sequence[Worktree], path: str) -> None:
    main, root = worktrees[0], os.path.dirname(path)
    if main.bare or not is_within(path, main.path) or is_within(path, common_dir):
        return

    def pattern(directory: str) -> str:
        return pattern_for(os.path.relpath(directory, main.path)) + "/"

    rules = read_text(f"{common_dir}/info/exclude") or ""
    if not {pattern(root), pattern(path)}.isdisjoint(rules.splitlines()):
        return
    # Excluding a folder that also holds the user's own files would hide their new ones.
    ours = {path, *(worktree.path for worktree in worktrees)}
    whole_root = root != main.path and ours.issuperset(visible_children(root))
    add_excludes(common_dir, [pattern(root if whole_root else path)])
