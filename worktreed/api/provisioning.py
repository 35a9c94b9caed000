"""The methods that furnish a worktree, and those that lead into one."""

import os
from typing import Annotated

import msgspec

from worktreed.api.changes import changing
from worktreed.api.method import PathParam, QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, operational
from worktreed.base.tasks import read_in_thread, together
from worktreed.base.wire import Model
from worktreed.git.config import expand_path
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.provision import provision as provisioning
from worktreed.provision.create import set_up_existing
from worktreed.provision.init import InitResult, write_initial_config
from worktreed.provision.launch import LaunchSpec, launch_in
from worktreed.provision.setup import SetupResult
from worktreed.provision.source_checkout import read_source_checkout
from worktreed.tracking.facts import Repo
from worktreed.worktrees.layout import find_worktree, project_dir


class ProvisionParams(PathParam):
    name: str
    # Absolute, or from `path`.
    assets_path: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    owner: str | None = None
    reuse: bool = False
    no_spec: bool = False
    no_install: bool = False
    allow_dirty: bool = False


@method("provision", changes=True)
async def provision(
    context: RequestContext, params: ProvisionParams
) -> provisioning.ProvisionResult:
    """Make a uniquely named worktree from the main checkout's HEAD, and set it up."""
    provisioning.check_name(params.name)
    names.check_owner(params.owner)
    async with changing(context, params.path) as change:
        assets = params.assets_path and os.path.join(
            params.path, expand_path(change.git, params.assets_path)
        )
        wishes = provisioning.ProvisionOptions(
            name=params.name,
            assets_path=assets and await read_in_thread(os.path.realpath, assets),
            owner=params.owner,
            reuse=params.reuse,
            spec=not params.no_spec,
            install=not params.no_install,
            allow_dirty=params.allow_dirty,
        )
        return await provisioning.provision(change, wishes, context.reporter.ask)


class SetupParams(PathParam):
    id: str | None = None
    no_install: bool = False


@method("setup", changes=True)
async def setup(context: RequestContext, params: SetupParams) -> SetupResult:
    """Give a worktree its assets, environments and direnv, or resume doing so."""
    async with changing(context, params.path) as change:
        here = change.repo.here
        if params.id is None and not here.linked:
            raise operational(
                "this is the main checkout, and no worktree was named",
                "name one, as in `worktreectl setup fix-login`; its own path means this checkout",
            )
        name = here.require_root() if params.id is None else params.id
        worktree = await _find(change.repo, name, params.path)
        return await set_up_existing(change, worktree, install=not params.no_install)


class InitParams(PathParam):
    dry_run: bool = False


@method("init", changes=True)
async def init(context: RequestContext, params: InitParams) -> InitResult:
    """Write a `.worktree.yml` in the main checkout, from what inference finds."""
    repo = await context.open_for_change(params.path)
    origin = await read_source_checkout(repo, *await together(repo.config, repo.worktrees))
    return await write_initial_config(repo.git, origin, dry_run=params.dry_run)


async def _find(repo: Repo, name: str | None, cwd: str) -> Worktree:
    worktrees = await repo.worktrees()
    if name is None:
        return worktrees[0]
    worktree = await read_in_thread(find_worktree, worktrees, name, cwd)
    if not await read_in_thread(os.path.isdir, worktree.path):
        message = f"Worktree '{name}' is missing: there is nothing at {worktree.path}"
        raise Failure(Code.NOT_FOUND, message, "`worktreectl list` says what to do about it")
    return worktree


class PathParams(QueryParams):
    id: str | None = None


class PathResult(Model):
    id: str
    path: str
    branch: str | None


@method("path")
async def path(context: RequestContext, params: PathParams) -> PathResult:
    """Where a worktree is or, without `id`, the main checkout."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await _find(repo, params.id, params.path)
    return PathResult(worktree.id, project_dir(worktree), worktree.branch)


class IdsResult(Model):
    ids: list[str]


@method("ids")
async def ids(context: RequestContext, params: QueryParams) -> IdsResult:
    """The id of each worktree, without reading any of them."""
    repo = await context.open(params.path, fresh=params.fresh)
    return IdsResult([worktree.id for worktree in await repo.worktrees() if not worktree.bare])


class RunParams(QueryParams, kw_only=True):
    id: str


@method("run")
async def run(context: RequestContext, params: RunParams) -> LaunchSpec:
    """How to run a program in a worktree: the folder, the variables, and the words before it."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await _find(repo, params.id, params.path)
    return await launch_in(repo, worktree, project_dir(worktree))
