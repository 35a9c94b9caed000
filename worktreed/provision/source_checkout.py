"""Finds and reads the source checkout, from which a worktree's assets and configs are taken.

Assets are files that git does not track but the project needs, such as `.env`. The source checkout
is the main checkout or, in a bare repository, the worktree that is on the default branch.
"""

from dataclasses import dataclass
from functools import partial

from worktreed.base.tasks import run_both
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.provision.inventory import Inventory, take_full_inventory
from worktreed.provision.worktreeinclude import Included, included_files
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.layout import project_dir
from worktreed.worktrees.port_config import declaring_checkout


@dataclass(frozen=True, slots=True)
class SourceCheckout:
    """What setup knows about the source checkout and its repository."""

    # Worktrees are made in this folder, and a folder of assets may lie beside it.
    project: str
    # Relative source paths start from this folder. It is the source checkout's root or, if there is
    # no source checkout, the same as `project`.
    directory: str
    config: Config
    worktrees: tuple[Worktree, ...]
    # This is None in a bare repository that has no checkout of its default branch.
    files: Inventory | None
    included: Included


async def find_source_checkout(repo: Repo, worktrees: tuple[Worktree, ...] = ()) -> Location | None:
    """Return the main checkout or, in a bare repository, the checkout of the default branch."""
    if repo.here.holds_repository:
        return repo.here
    worktrees = worktrees or await repo.worktrees()
    main = worktrees[0]
    if not main.bare:
        return repo.here if repo.here.root == main.path else await repo.checkout_of(main)
    on_default = declaring_checkout(worktrees, await bases_of(repo))
    return await repo.checkout_of(on_default) if on_default else None


async def read_source_checkout(
    repo: Repo, config: Config, worktrees: tuple[Worktree, ...]
) -> SourceCheckout:
    """Read the source checkout. If `worktrees` is empty, they are listed first."""
    worktrees = worktrees or await repo.worktrees()
    project = project_dir(worktrees[0])
    if (checkout := await find_source_checkout(repo, worktrees)) is None:
        return SourceCheckout(project, project, config, worktrees, None, Included())
    files, included = await run_both(
        partial(take_full_inventory, repo.git, checkout),
        partial(included_files, repo.git, checkout, worktrees),
    )
    return SourceCheckout(project, files.root, config, worktrees, files, included)
