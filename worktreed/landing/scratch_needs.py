"""Tells cheaply that the scratch worktree has nothing to set up.

Planning a setup lists every file of two checkouts, and asks git for a status. In a large repository
that takes longer than the rest of a landing. The tests here may find a need where there is none,
but never miss one.
"""

import os

from worktreed.base.tasks import read_in_thread, run_both
from worktreed.git.config import Config
from worktreed.git.runner import split_nul
from worktreed.lifecycle.direnv import ENVRC
from worktreed.provision import inference
from worktreed.provision.projects import MARKER_FILES
from worktreed.provision.source_checkout import (
    SourceCheckout,
    find_source_checkout,
    read_source_checkout,
)
from worktreed.provision.worktreeinclude import Included
from worktreed.tracking.repo import Repo
from worktreed.worktrees.layout import project_dir
from worktreed.worktrees.setup_files import CONFIG_NAME, INCLUDE_NAME, MISSPELT_CONFIG_NAME

# Setup acts on these files of the source checkout, or warns of them, even if git does not ignore
# them.
_NAMES_IN_SOURCE = (CONFIG_NAME, ENVRC, ".env", "go.work")
_NAMES_IN_COMMIT = tuple(
    os.fsencode(f"{name}\0") for name in (CONFIG_NAME, MISSPELT_CONFIG_NAME, ENVRC, *MARKER_FILES)
)


async def read_source_if_needed(repo: Repo, config: Config) -> SourceCheckout:
    """Read the source checkout, but leave its `files` as None if none of them can be an asset."""
    if repo.here.holds_repository:
        worktrees, has_assets = await run_both(repo.worktrees, lambda: _may_have_assets(repo))
    else:
        worktrees = await repo.worktrees()
        checkout = await find_source_checkout(repo, worktrees)
        has_assets = checkout is None or await _may_have_assets(repo.seen_from(checkout))
        repo = repo.seen_from(checkout or repo.here)
    project = project_dir(worktrees[0])
    sibling = await read_in_thread(inference.find_sibling_folder, project)
    if has_assets or sibling:
        return await read_source_checkout(repo, config, worktrees)
    return SourceCheckout(project, repo.here.require_root(), config, worktrees, None, Included())


async def _may_have_assets(repo: Repo) -> bool:
    root = repo.here.require_root()
    if any(os.path.lexists(f"{root}/{name}") for name in (CONFIG_NAME, INCLUDE_NAME)):
        return True
    listed = await repo.git.read(
        repo.here, "ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard",
        *(f"--exclude={name}" for name in _NAMES_IN_SOURCE),
    )  # fmt: skip
    return any(
        os.path.basename(path) in _NAMES_IN_SOURCE or inference.may_be_asset(path)
        for path in split_nul(listed.stdout)
    )


def may_need_setup(listing: bytes) -> bool:
    """Return whether `ls-files -z` has listed a file that setup acts on."""
    return any(name in listing for name in _NAMES_IN_COMMIT)
