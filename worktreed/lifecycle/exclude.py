"""Keeps worktrees that lie inside the main checkout out of its status. Blocks."""

import os
import re
from collections.abc import Sequence

from worktreed.base.paths import is_within, read_text
from worktreed.git.worktrees import Worktree
from worktreed.status.layout import visible_children

_GLOB = re.compile(r"[\\*?\[ ]")


def exclude_from_main(common_dir: str, worktrees: Sequence[Worktree], path: str) -> None:
    main, root = worktrees[0], os.path.dirname(path)
    if main.bare or not is_within(path, main.path) or is_within(path, common_dir):
        return

    def pattern(directory: str) -> str:
        relative = _GLOB.sub(r"\\\g<0>", os.path.relpath(directory, main.path))
        return "/" + relative.replace("\n", "?") + "/"

    file = f"{common_dir}/info/exclude"
    rules = read_text(file) or ""
    if not {pattern(root), pattern(path)}.isdisjoint(rules.splitlines()):
        return
    # Excluding a folder that also holds the user's own files would hide their new ones.
    ours = {path, *(worktree.path for worktree in worktrees)}
    whole_root = root != main.path and ours.issuperset(visible_children(root))
    os.makedirs(os.path.dirname(file), exist_ok=True)
    with open(file, "ab") as exclude:
        line_break = "\n" if rules and not rules.endswith("\n") else ""
        exclude.write(os.fsencode(f"{line_break}{pattern(root if whole_root else path)}\n"))
