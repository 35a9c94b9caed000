"""Declares the method `sync`, which brings worktrees up to date with their targets."""

from typing import Annotated

from worktreed.api.changing import changing
from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure
from worktreed.base.wire import about
from worktreed.git.worktrees import Worktree
from worktreed.landing import sync as syncing
from worktreed.landing.sync import SyncOptions, SyncResult
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.remove import find
from worktreed.store.journal import unfinished_move_warnings


class SyncParams(PathParam):
    """The params of `sync`. With neither `ids` nor `all`, it takes the worktree at `path`."""

    ids: Annotated[
        list[str],
        about("The worktrees to sync, each named by its id, branch or path."),
    ] = []  # noqa: RUF012
    all: Annotated[bool, about("If true, every worktree of the repository is synced.")] = False
    merge: Annotated[
        bool, about("If true, each target is merged into its worktree, and nothing is rewritten.")
    ] = False
    rewrite: Annotated[
        bool, about("If true, commits are rebased even if they are already pushed.")
    ] = False
    no_fetch: Annotated[bool, about("If true, the targets are not fetched first.")] = False
    dry_run: Annotated[
        bool,
        about(
            "If true, no worktree changes, and the result says what would. The targets are still "
            "fetched."
        ),
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.all and self.ids:
            raise ValueError("name worktrees or ask for all of them, but not both")
        if self.merge and self.rewrite:
            raise ValueError("ask for either `merge` or `rewrite`, but not both")


@method("sync", changes=True)
async def sync(context: RequestContext, params: SyncParams) -> SyncResult:
    """Rebase worktrees onto their targets, and skip each one that is busy or would conflict."""
    async with changing(context, params.path, recovering=not params.dry_run) as change:
        if params.dry_run:
            change.warn(*await unfinished_move_warnings(change.repo))
        options = SyncOptions(
            params.all, params.merge, params.rewrite, not params.no_fetch, params.dry_run
        )
        return await syncing.sync(change, await _chosen(change, params), options)


async def _chosen(change: ChangeContext, params: SyncParams) -> list[Worktree]:
    if params.ids:
        named = [await find(change, name, params.path) for name in params.ids]
        return list({each.git_dir: each for each in named}.values())
    checkouts = [each for each in await change.repo.worktrees() if not each.bare]
    if params.all:
        return checkouts
    if here := [each for each in checkouts if each.git_dir == change.repo.here.git_dir]:
        return here
    raise Failure(Code.NOT_FOUND, f"{params.path} is in no worktree", "name one, or use --all")
