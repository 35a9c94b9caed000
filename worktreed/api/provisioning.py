"""Declares the methods that set up a worktree, and those that find one or run a program in it.

Setup gives a worktree its assets (untracked files such as `.env`), its dependencies and its direnv
configuration.
"""

import os
from typing import Annotated

import msgspec

from worktreed.agents.sandbox_limits import require_writable
from worktreed.api.changes import changing
from worktreed.api.method import PathParam, QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.base.wire import Model, about
from worktreed.git.config import expand_path
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.provision import provision_command as provisioning
from worktreed.provision.create_with_setup import set_up_existing
from worktreed.provision.init_config import InitResult, write_initial_config
from worktreed.provision.launch_spec import LaunchSpec, launch_spec_for
from worktreed.provision.setup_steps import SetupResult
from worktreed.provision.source_checkout import read_source_checkout
from worktreed.tracking.repo import Repo
from worktreed.worktrees.layout import find_worktree, project_dir


class ProvisionParams(PathParam):
    """The params of `provision`."""

    name: Annotated[
        str,
        about(
            "Up to 200 letters, digits, `_` and `-`, not starting with `-`. A random prefix is "
            "added to name the new branch and worktree. If a branch has exactly this name, see "
            "`reuse`."
        ),
    ]
    assets_path: Annotated[
        Annotated[str, msgspec.Meta(min_length=1)] | None,
        about(
            "A folder of assets to mirror into the worktree. It is absolute, or relative to "
            "`path`. If null, the assets come from the project's configuration or are inferred."
        ),
    ] = None
    owner: Annotated[
        str | None,
        about(
            "The name of the worktree's owner, who may remove it. If null, the owner is the "
            "calling agent, if there is one, until that agent exits."
        ),
    ] = None
    reuse: Annotated[
        bool,
        about(
            "If true and `name` is an existing branch, that branch is checked out. If false, an "
            "existing branch fails with BRANCH_EXISTS."
        ),
    ] = False
    no_spec: Annotated[bool, about("If true, no backlog file is made for the new branch.")] = False
    no_install: Annotated[bool, about("If true, setup installs no dependencies.")] = False
    allow_dirty: Annotated[
        bool,
        about(
            "If true, uncommitted changes in the main checkout cause a warning instead of "
            "MAIN_DIRTY. The new worktree does not get those changes."
        ),
    ] = False


@method("provision", changes=True)
async def provision(
    context: RequestContext, params: ProvisionParams
) -> provisioning.ProvisionResult:
    """Make a uniquely named worktree from the main checkout's HEAD, and set it up."""
    provisioning.check_name(params.name)
    names.check_owner(params.owner)
    async with changing(context, params.path, moves_worktrees=True) as change:
        assets = params.assets_path and os.path.join(
            params.path, expand_path(change.git, params.assets_path)
        )
        options = provisioning.ProvisionOptions(
            name=params.name,
            assets_path=assets and await read_in_thread(real_path, assets),
            owner=params.owner,
            reuse=params.reuse,
            spec=not params.no_spec,
            install=not params.no_install,
            allow_dirty=params.allow_dirty,
        )
        return await provisioning.provision(change, options, context.reporter.ask)


class SetupParams(PathParam):
    """The params of `setup`."""

    id: Annotated[
        str | None,
        about(
            "The id, branch or path (absolute, or relative to `path`) of the worktree to set up. "
            "If null, it is the worktree that contains `path`, which must not be the main "
            "checkout."
        ),
    ] = None
    no_install: Annotated[bool, about("If true, setup installs no dependencies.")] = False


@method("setup", changes=True)
async def setup(context: RequestContext, params: SetupParams) -> SetupResult:
    """Give a worktree its assets, dependencies and direnv, or resume doing so."""
    async with changing(context, params.path) as change:
        here = change.repo.here
        if params.id is None and not here.linked:
            raise operational_failure(
                "this is the main checkout, and no worktree was named",
                "name a worktree, as in `worktreectl setup fix-login`, or give the main "
                "checkout's path to set that up",
            )
        name = here.require_root() if params.id is None else params.id
        worktree = await _find_existing_worktree(change.repo, name, params.path)
        await require_writable(context.caller, worktree.path, worktree.git_dir)
        return await set_up_existing(change, worktree, install=not params.no_install)


class InitParams(PathParam):
    """The params of `init`."""

    dry_run: Annotated[
        bool, about("If true, the file's content is returned and nothing is written.")
    ] = False


@method("init", changes=True)
async def init(context: RequestContext, params: InitParams) -> InitResult:
    """Write a `.worktree.yml` in the main checkout, from the assets and projects found there."""
    repo = await context.open_for_change(params.path)
    source_checkout = await read_source_checkout(repo, *await run_both(repo.config, repo.worktrees))
    if not params.dry_run:
        await require_writable(context.caller, (await repo.worktrees())[0].path)
    return await write_initial_config(repo.git, source_checkout, dry_run=params.dry_run)


async def _find_existing_worktree(
    repo: Repo, name: str | None, cwd: str, *, allow_prefix: bool = False
) -> Worktree:
    """Return the named worktree, whose folder must exist, or the main checkout for no name."""
    worktrees = await repo.worktrees()
    if name is None:
        return worktrees[0]
    worktree = await read_in_thread(
        lambda: find_worktree(worktrees, name, cwd, allow_prefix=allow_prefix)
    )
    await require_folder(worktree, name)
    return worktree


async def require_folder(worktree: Worktree, name: str) -> None:
    """Raise NOT_FOUND if the folder of the worktree, which the caller knows as `name`, is gone."""
    if not await read_in_thread(os.path.isdir, worktree.path):
        message = f"Worktree '{name}' is missing: there is nothing at {worktree.path}"
        raise Failure(
            Code.NOT_FOUND, message, "run `worktreectl list` to see how to repair or remove it"
        )


class PathParams(QueryParams):
    """The params of `path`."""

    id: Annotated[
        str | None,
        about(
            "The id, branch or path (absolute, or relative to `path`) of a worktree. Null means "
            "the main checkout."
        ),
    ] = None
    allow_prefix: Annotated[
        bool, about("Whether `id` may also be the start of exactly one worktree's id.")
    ] = False


class PathResult(Model):
    """The location of a worktree."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[
        str,
        about(
            "The worktree's absolute path. For a bare repository in a hidden folder, such as "
            "`app/.bare`, it is the parent folder."
        ),
    ]
    branch: Annotated[
        str | None,
        about("The branch that is checked out, or null if there is none, as with a detached HEAD."),
    ]


@method("path")
async def path(context: RequestContext, params: PathParams) -> PathResult:
    """Return the path of a worktree or, without `id`, of the main checkout."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await _find_existing_worktree(
        repo, params.id, params.path, allow_prefix=params.allow_prefix
    )
    return PathResult(worktree.id, project_dir(worktree), worktree.branch)


class IdsResult(Model):
    """The ids of a repository's worktrees."""

    ids: Annotated[
        list[str],
        about(
            "The id of each worktree, starting with the main checkout unless the repository is "
            "bare."
        ),
    ]


@method("ids")
async def ids(context: RequestContext, params: QueryParams) -> IdsResult:
    """List the id of each worktree, without reading any worktree's status."""
    repo = await context.open(params.path, fresh=params.fresh)
    return IdsResult([worktree.id for worktree in await repo.worktrees() if not worktree.bare])


class RunParams(QueryParams, kw_only=True):
    """The params of `run`."""

    id: Annotated[
        str,
        about(
            "The id, branch or path (absolute, or relative to `path`) of the worktree in which to "
            "run the program."
        ),
    ]


@method("run")
async def run(context: RequestContext, params: RunParams) -> LaunchSpec:
    """Return the folder, variables and command prefix with which to run a program in a worktree."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await _find_existing_worktree(repo, params.id, params.path)
    return await launch_spec_for(repo, worktree, project_dir(worktree))
