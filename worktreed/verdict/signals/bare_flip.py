"""A checkout whose repository has been marked bare, or variables that aim git somewhere else."""

import os
from collections.abc import Mapping

from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.runner import Git, records
from worktreed.tracking import topics
from worktreed.verdict.context import Finding, VerdictContext

_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class BareFlip(Finding):
    core_bare: bool | None = None
    # The main checkout, if it has been flipped.
    flipped: str | None = None
    leaked: dict[str, str] = {}

    @property
    def count(self) -> int:
        return bool(self.flipped) + len(self.leaked)


def redirects(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in _VARIABLES if name in variables}


async def read(context: VerdictContext) -> BareFlip:
    bare = context.worktrees[0].bare or context.config.is_true("core.bare")
    given = redirects(context.request.variables)
    return BareFlip(
        core_bare=bare,
        flipped=await _flipped_checkout(context) if bare else None,
        leaked=await read_in_thread(_leaked, context, given) if given else {},
    )


async def _flipped_checkout(context: VerdictContext) -> str | None:
    """A bare repository has the same setting, but no index of its own with files around it."""
    repo, common_dir = context.repo, context.repo.here.common_dir
    roots = await read_in_thread(_possible_roots, context)
    if not roots:
        return None
    if not await read_in_thread(os.path.exists, f"{common_dir}/index"):
        # Nothing was ever added. git sets this for a new repository unless that is bare.
        unborn = not (await repo.refs()).commits
        return roots[0] if unborn and context.config.shared.get("core.logallrefupdates") else None
    tops = await repo.remember(topics.of_paths("index"), _top_names, repo.here.shared)
    others = {worktree.path for worktree in context.worktrees}
    for root in roots:
        present = tops.intersection(await read_in_thread(names_in, root))
        if not tops or any(f"{root}/{name}" not in others for name in present):
            return root
    return None


def _possible_roots(context: VerdictContext) -> list[str]:
    """Folders whose `.git` is, or leads to, the repository itself."""
    common_dir = context.repo.here.common_dir
    folders = [os.path.dirname(common_dir), os.path.realpath(context.request.path)]
    while folders[-1] != "/":
        folders.append(os.path.dirname(folders[-1]))
    if configured := context.config.get("core.worktree"):
        folders.append(os.path.normpath(os.path.join(common_dir, configured)))
    return [folder for folder in folders if git_dir_named_by(folder) == common_dir]


async def _top_names(git: Git, shared: Location) -> frozenset[str]:
    tracked = records((await git.read(shared, "ls-files", "-z")).stdout)
    return frozenset(path.partition("/")[0] for path in tracked)


def _leaked(context: VerdictContext, given: dict[str, str]) -> dict[str, str]:
    """git sets these itself for a hook, so they are a leak only where they lead elsewhere."""
    git_dir, root = context.worktree.git_dir, os.path.realpath(context.root)

    def leads_here(name: str, value: str, start: str) -> bool:
        path = os.path.realpath(os.path.join(start, value))
        if name == "GIT_DIR":
            is_gitfile = path == f"{root}/.git" and read_text(path) is not None
            return path == git_dir or is_gitfile
        if name == "GIT_INDEX_FILE":
            return os.path.dirname(path) == git_dir
        return path == (root if name == "GIT_WORK_TREE" else context.repo.here.common_dir)

    # git reads a relative index path from the top of the checkout, and the others from where it is.
    return {
        name: value
        for name, value in given.items()
        if not value
        or not leads_here(name, value, root if name == "GIT_INDEX_FILE" else context.request.path)
    }
