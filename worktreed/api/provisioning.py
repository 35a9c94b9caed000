"""Declares `provision`, `setup` and `init`, which make a worktree ready to work in.

Setup gives a worktree its assets (untracked files such as `.env`), its dependencies and its direnv
configuration.
"""

import os
from typing import Annotated

import msgspec

from worktreed.agents.sandbox_limits import require_writable
from worktreed.api.changing import changing
from worktreed.api.method import PathParam, method
from worktreed.api.named_checkout import find_existing_worktree
from worktreed.api.request_context import RequestContext
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import operational_failure
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.base.wire import about
from worktreed.git.config import expand_path
from worktreed.lifecycle import names
from worktreed.provision import provision_command as provisioning
from worktreed.provision.create_with_setup import set_up_existing
from worktreed.provision.init_config import InitResult, write_initial_config
from worktreed.provision.setup_steps import SetupResult
from worktreed.provision.source_checkout import read_source_checkout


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
        worktree = await find_existing_worktree(change.repo, name, params.path)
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
