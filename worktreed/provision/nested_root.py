"""Warns that worktrees inside a Node project's main checkout are not isolated from it.

Node looks for a package in every folder above the importing file, and test runners such as Jest
search the whole checkout without reading git's ignore rules.
"""

import contextlib
import os

from worktreed.base.atomic_write import create_file
from worktreed.base.paths import is_within
from worktreed.git.config import Config
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.worktrees import settings

NESTED_ROOT_PROBLEM = (
    f"worktrees go in {settings.ROOT.default}, inside this Node project: the main checkout's test "
    "runner may collect their tests, and they may load packages from its node_modules"
)
NESTED_ROOT_FIX = f"git config {settings.ROOT.key} '../{{repo}}.worktrees'"
_WARNED_FILE = "warned-of-nested-root"


def has_nested_root_problem(config: Config, main_root: str) -> bool:
    """Return whether this is a Node project whose user has not chosen where worktrees go."""
    return config.get(settings.ROOT.key) is None and os.path.isfile(f"{main_root}/package.json")


def warn_once_of_nested_root(
    change: ChangeContext, config: Config, main_root: str, new_path: str
) -> None:
    """Warn about the worktree at `new_path`, unless an earlier create in the repository did."""
    if not (has_nested_root_problem(config, main_root) and is_within(new_path, main_root)):
        return
    marker = f"{change.journal.store.directory}/{_WARNED_FILE}"
    if not os.path.lexists(marker):
        change.warn(f"{NESTED_ROOT_PROBLEM}. To put new ones beside it: {NESTED_ROOT_FIX}")
        # Without the marker, the warning is only repeated.
        with contextlib.suppress(OSError):
            create_file(marker, b"", mode=0o666, durable=False)
