"""Where a repository's worktrees are kept, and how one is named."""

import os
from collections.abc import Sequence

from worktreed.base.errors import Code, Failure
from worktreed.base.text import some_of
from worktreed.git.config import Config, expand_path
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree

_DEFAULT_ROOT = ".claude/worktrees"
_PROVISIONED_ROOT = "trees"


def project_dir(main: Worktree) -> str:
    """The main checkout or, for a bare repository hidden in a folder, that folder."""
    return os.path.dirname(main.path) if main.bare and main.id.startswith(".") else main.path


def creation_root(git: Git, config: Config, main: Worktree) -> str:
    """Blocks."""
    project = project_dir(main)
    name = os.path.basename(project).removesuffix(".git")
    root = expand_path(git, (config.get("worktreed.root") or "").strip() or _DEFAULT_ROOT)
    return os.path.realpath(os.path.join(project, root.replace("{repo}", name)))


def managed_roots(git: Git, config: Config, main: Worktree) -> list[str]:
    """The folders that hold worktrees by convention. Blocks."""
    usual = (f"{project_dir(main)}/{root}" for root in (_DEFAULT_ROOT, _PROVISIONED_ROOT))
    return list(dict.fromkeys([creation_root(git, config, main), *map(os.path.realpath, usual)]))


def find_worktree(worktrees: Sequence[Worktree], name: str, cwd: str) -> Worktree:
    """By id, branch or path. A name that could mean two worktrees means neither. Blocks."""
    matches = [worktree for worktree in worktrees if name in (worktree.id, worktree.branch)]
    if not matches:
        path = os.path.realpath(os.path.join(cwd, name))
        matches = [worktree for worktree in worktrees if os.path.realpath(worktree.path) == path]
    if not matches:
        raise Failure(
            Code.NOT_FOUND, f"Worktree '{name}' not found", "`worktreectl list` shows them all"
        )
    if len(matches) > 1:
        paths = some_of([worktree.path for worktree in matches])
        raise Failure(Code.INVALID_NAME, f"'{name}' could mean any of {paths}", "give its path")
    return matches[0]
