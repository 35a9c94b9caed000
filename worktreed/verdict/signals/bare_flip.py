"""This signal detects two faults that keep git from seeing the checkout.

In a bare flip, `core.bare` has become true in a repository that has a checkout. In the other fault,
a variable such as `GIT_DIR` has leaked into the caller's environment, and points git elsewhere.
"""

import os
from collections.abc import Mapping
from typing import Annotated

from worktreed.base.disk_spelling import real_path
from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import about
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.tracking import cache_topics
from worktreed.verdict.context import SignalResult, VerdictContext

_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class BareFlip(SignalResult):
    """Whether the repository is wrongly marked bare, or git is pointed at another checkout.

    An environment variable such as `GIT_DIR` can point git there.
    """

    core_bare: Annotated[
        bool | None,
        about(
            "Whether the repository is marked bare, rightly or not. It is null if the signal is "
            "blind."
        ),
    ] = None
    flipped: Annotated[
        str | None,
        about(
            "The path of the main checkout if the repository is wrongly marked bare, and "
            "otherwise null."
        ),
    ] = None
    leaked: Annotated[
        dict[str, str],
        about(
            "The caller's variables, such as `GIT_DIR`, that point git away from this worktree, "
            "with their values."
        ),
    ] = {}

    @property
    def count(self) -> int:
        """The number of faults that were found."""
        return len(self.leaked) + (1 if self.flipped else 0)


def git_location_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return those of the variables that tell git where a repository or a part of it is."""
    return {name: variables[name] for name in _LOCATION_VARIABLES if name in variables}


async def read(context: VerdictContext) -> BareFlip:
    bare = context.worktrees[0].bare or context.config.is_true("core.bare")
    given = git_location_variables(context.request.variables)
    return BareFlip(
        core_bare=bare,
        flipped=await _flipped_checkout(context) if bare else None,
        leaked=await read_in_thread(_leaked_variables, context, given) if given else {},
    )


async def _flipped_checkout(context: VerdictContext) -> str | None:
    """Return the root of the main checkout if the repository was not meant to be bare.

    A repository that is meant to be bare has the same setting. But it has no index of its own with
    the tracked files in the folder around it.
    """
    repo, common_dir = context.repo, context.repo.here.common_dir
    roots = await read_in_thread(_possible_roots, context)
    if not roots:
        return None
    if not await read_in_thread(os.path.exists, f"{common_dir}/index"):
        # There is no index, so no file was ever added. git sets `core.logAllRefUpdates` in a new
        # repository unless the repository is bare.
        has_no_commit = not (await repo.refs()).commits
        return (
            roots[0]
            if has_no_commit and context.config.set_by_repository.get("core.logallrefupdates")
            else None
        )
    tracked_names = await repo.cached_by_topics(
        cache_topics.of_paths("index"), _top_level_names, repo.here.repo_location
    )
    worktree_paths = {worktree.path for worktree in context.worktrees}
    for root in roots:
        present = tracked_names.intersection(await read_in_thread(names_in, root))
        if not tracked_names or any(f"{root}/{name}" not in worktree_paths for name in present):
            return root
    return None


def _possible_roots(context: VerdictContext) -> list[str]:
    """Return the folders whose `.git` is the repository's common directory, or leads to it."""
    common_dir = context.repo.here.common_dir
    folders = [os.path.dirname(common_dir), real_path(context.request.path)]
    while folders[-1] != "/":
        folders.append(os.path.dirname(folders[-1]))
    if configured := context.config.get("core.worktree"):
        folders.append(os.path.normpath(os.path.join(common_dir, configured)))
    return [folder for folder in folders if git_dir_named_by(folder) == common_dir]


async def _top_level_names(git: Git, repo_location: Location) -> frozenset[str]:
    tracked = split_nul((await git.read(repo_location, "ls-files", "-z")).stdout)
    return frozenset(path.partition("/")[0] for path in tracked)


def _leaked_variables(context: VerdictContext, given: dict[str, str]) -> dict[str, str]:
    """Return the variables that point away from this worktree.

    git sets these variables itself when it runs a hook, so merely being set is not a fault.
    """
    git_dir, root = context.worktree.git_dir, real_path(context.root)

    def leads_here(name: str, value: str, start: str) -> bool:
        path = real_path(os.path.join(start, value))
        if name == "GIT_DIR":
            is_gitfile = path == f"{root}/.git" and read_text(path) is not None
            return path == git_dir or is_gitfile
        if name == "GIT_INDEX_FILE":
            return os.path.dirname(path) == git_dir
        return path == (root if name == "GIT_WORK_TREE" else context.repo.here.common_dir)

    # git resolves a relative index path from the root of the checkout. It resolves the other paths
    # from its working directory.
    return {
        name: value
        for name, value in given.items()
        if not value
        or not leads_here(name, value, root if name == "GIT_INDEX_FILE" else context.request.path)
    }
