"""This module knows where a repository's worktrees are kept, and finds a worktree by name.

A root is a folder in which worktrees are created. Apart from `project_dir`, the functions here do
blocking I/O, so call them in a thread.
"""

import contextlib
import os
from collections.abc import Sequence

from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.paths import names_in
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.base.text import abbreviated_list
from worktreed.git.config import Config, expand_path
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree
from worktreed.worktrees import settings

DEFAULT_ROOT = settings.ROOT.default
PROVISIONED_ROOT = "trees"


def project_dir(main: Worktree) -> str:
    """Return the main checkout or, for a bare repository such as `app/.bare`, its parent folder."""
    return os.path.dirname(main.path) if main.bare and main.id.startswith(".") else main.path


def creation_root(git: Git, config: Config, main: Worktree) -> str:
    """Return the folder in which `create` puts new worktrees, as set by `worktreed.root`."""
    project = project_dir(main)
    name = os.path.basename(project).removesuffix(".git")
    root = expand_path(git, settings.ROOT.read(config))
    return real_path(os.path.join(project, root.replace("{repo}", name)))


def managed_roots(git: Git, config: Config, main: Worktree) -> list[str]:
    """Return the configured root and the other folders that hold worktrees by convention."""
    usual = (f"{project_dir(main)}/{root}" for root in (DEFAULT_ROOT, PROVISIONED_ROOT))
    return list(dict.fromkeys([creation_root(git, config, main), *map(real_path, usual)]))


def find_worktree(
    worktrees: Sequence[Worktree], name: str, cwd: str, *, allow_prefix: bool = False
) -> Worktree:
    """Find a worktree by id, branch or path. A name that matches several worktrees is refused.

    With `allow_prefix`, a name that is none of these may be the start of an id.
    """
    # The main checkout is first in the list, and its id is its folder's name. If a linked worktree
    # has the same id, the name means the linked worktree.
    if any(worktree.id == name for worktree in worktrees[1:]):
        worktrees = worktrees[1:]
    matches = [worktree for worktree in worktrees if name == worktree.id or worktree.holds(name)]
    # An empty name, as an unset shell variable gives, must not match the current directory.
    if not matches and name:
        path = real_path(os.path.join(cwd, name))
        matches = [
            worktree
            for worktree in worktrees
            if path in map(real_path, {worktree.path, project_dir(worktree)})
        ]
    if not matches and name and allow_prefix:
        matches = [worktree for worktree in worktrees if worktree.id.startswith(name)]
        if len(ids := sorted({worktree.id for worktree in matches})) > 1:
            message = f"'{name}' could mean any of {abbreviated_list(ids, 10)}"
            raise Failure(Code.INVALID_NAME, message, "type more of the id")
    if not matches:
        names = (each for worktree in worktrees for each in (worktree.id, worktree.branch) if each)
        hint = hint_with_suggestion(name, names, "`worktreectl list` shows them all")
        raise Failure(Code.NOT_FOUND, f"Worktree '{name}' not found", hint)
    if len(matches) > 1:
        paths = abbreviated_list([worktree.path for worktree in matches])
        raise Failure(Code.INVALID_NAME, f"'{name}' could mean any of {paths}", "give its path")
    return matches[0]


def find_moved(worktree: Worktree, here: Location, root: str) -> str | None:
    """Return the new path of a worktree whose folder was moved without git, if it can be found.

    The search covers the caller's checkout, the folders beside the old path, and those in `root`.
    """
    beside = visible_children(os.path.dirname(worktree.path))
    for path in (str(here), *beside, *visible_children(root)):
        with contextlib.suppress(OSError):
            if git_dir_named_by(path) == worktree.git_dir and path != worktree.git_dir:
                return path
    return None


def visible_children(directory: str) -> list[str]:
    """Return the paths in a directory, except for those whose names start with a dot."""
    try:
        return [f"{directory}/{name}" for name in names_in(directory) if name[0] != "."]
    except OSError:
        return []
