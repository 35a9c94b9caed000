"""The checkout that a worktree's assets come from."""

from dataclasses import dataclass
from functools import partial

from worktreed.base.tasks import together
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.provision.inventory import Inventory, take_full_inventory
from worktreed.provision.worktreeinclude import included_files
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.layout import project_dir


@dataclass(frozen=True, slots=True)
class SourceCheckout:
    # The folder that worktrees are made in, and that assets may lie beside.
    project: str
    # What relative sources count from.
    directory: str
    config: Config
    worktrees: tuple[Worktree, ...]
    # None in a bare repository that has no checkout of its default branch.
    files: Inventory | None
    included: list[str]


async def source_checkout(repo: Repo, worktrees: tuple[Worktree, ...]) -> Location | None:
    """The main checkout or, for a bare repository, the one on its default branch."""
    main = worktrees[0]
    if not main.bare:
        return repo.here if repo.here.root == main.path else await repo.checkout_of(main)
    default = (await bases_of(repo)).default_branch
    stand_in = next((each for each in worktrees[1:] if default and each.holds(default)), None)
    return await repo.checkout_of(stand_in) if stand_in else None


async def read_source_checkout(
    repo: Repo, config: Config, worktrees: tuple[Worktree, ...]
) -> SourceCheckout:
    project = project_dir(worktrees[0])
    if (checkout := await source_checkout(repo, worktrees)) is None:
        return SourceCheckout(project, project, config, worktrees, None, [])
    files, included = await together(
        partial(take_full_inventory, repo.git, checkout),
        partial(included_files, repo.git, checkout),
    )
    return SourceCheckout(project, files.root, config, worktrees, files, included)
