"""Where a repository's worktrees are kept, and how one is named."""

import contextlib
import os
from collections.abc import Sequence

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import names_in
from worktreed.base.text import some_of
from worktreed.git.config import Config, expand_path
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree
from worktreed.worktrees import settings

DEFAULT_ROOT = settings.ROOT.default
PROVISIONED_ROOT = "trees"


def project_dir(main: Worktree) -> str:
    """The main checkout or, for a bare repository hidden in a folder, that folder."""
    return os.path.dirname(main.path) if main.bare and main.id.startswith(".") else main.path


def creation_root(git: Git, config: Config, main: Worktree) -> str:
    """Blocks."""
    project = project_dir(main)
    name = os.path.basename(project).removesuffix(".git")
    root = expand_path(git, settings.ROOT.read(config))
    return os.path.realpath(os.path.join(project, root.replace("{repo}", name)))


def managed_roots(git: Git, config: Config, main: Worktree) -> list[str]:
    """The folders that hold worktrees by convention. Blocks."""
    usual = (f"{project_dir(main)}/{root}" for root in (DEFAULT_ROOT, PROVISIONED_ROOT))
    return list(dict.fromkeys([creation_root(git, config, main), *map(os.path.realpath, usual)]))


def find_worktree(worktrees: Sequence[Worktree], name: str, cwd: str) -> Worktree:
    """By id, branch or path. A name that could mean two worktrees means neither. Blocks."""
    # The main checkout, which is first, yields to a worktree whose id is its folder's name.
    if any(worktree.id == name for worktree in worktrees[1:]):
        worktrees = worktrees[1:]
    matches = [worktree for worktree in worktrees if name == worktree.id or worktree.holds(name)]
    # An empty name, as from an unset variable, must not mean "here".
    if not matches and name:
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


def find_moved(worktree: Worktree, here: Location, root: str) -> str | None:
    """Look where the caller is, beside where it was, and among the other worktrees. Blocks."""
    beside = visible_children(os.path.dirname(worktree.path))
    for path in (str(here), *beside, *visible_children(root)):
        with contextlib.suppress(OSError):
            if git_dir_named_by(path) == worktree.git_dir and path != worktree.git_dir:
                return path
    return None


def visible_children(directory: str) -> list[str]:
    try:
        return [f"{directory}/{name}" for name in names_in(directory) if name[0] != "."]
    except OSError:
        return []
