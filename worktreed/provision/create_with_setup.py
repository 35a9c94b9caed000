"""Connects setup to the `create` and `setup` commands.

Setup gives a worktree its assets (untracked files such as `.env`), its dependencies and its direnv
configuration. The functions here gather what setup needs, for a new worktree or an existing one. A
`create` without setup still copies the files that `.worktreeinclude` names.
"""

import os
from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import run_both
from worktreed.base.wire import about
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create import CreatedWorktree, create
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.fork_limits import limit_for_fork, revoke_direnv, warn_of_fork
from worktreed.lifecycle.pull_request import CheckedOutPullRequest
from worktreed.provision.inventory import take_inventory
from worktreed.provision.job import SetupJob
from worktreed.provision.nested_root import warn_once_of_nested_root
from worktreed.provision.place_assets import PlacedAsset, place_assets
from worktreed.provision.plan import Plan, included_assets, make_plan
from worktreed.provision.port_adoption import adopt
from worktreed.provision.setup_steps import SetupResult, prepare, set_up
from worktreed.provision.source_checkout import SourceCheckout, read_source_checkout
from worktreed.store.state import SetupOptions, records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings
from worktreed.worktrees.setup_files import INCLUDE_NAME


class CreateResult(CreatedWorktree):
    """A newly created worktree, and what was put into it."""

    included: Annotated[
        list[PlacedAsset],
        about(
            "The files that `.worktreeinclude` names. The list is empty if setup ran, because they "
            "are then in `setup.assets`."
        ),
    ]
    setup: Annotated[SetupResult | None, about("What setup did. It is null if setup did not run.")]
    carried: Annotated[
        list[str] | None,
        about(
            "The paths, from the worktree's root, whose changes `carry` put there. A warning names "
            "any that also stay behind. It is null without `carry`."
        ),
    ] = None
    pull_request: Annotated[
        CheckedOutPullRequest | None, about("The pull request that was checked out, if one was.")
    ] = None


async def create_and_set_up(
    change: ChangeContext,
    request: CreateRequest,
    *,
    setup: bool | None,
    install: bool,
    setup_by_default: bool = False,
) -> CreateResult:
    """Create a worktree, and set it up if asked.

    If `setup` is None, `worktreed.setup` decides, and without that setting `setup_by_default` does.
    """
    config, main = await run_both(change.repo.config, partial(_find_main, change.repo))
    main_root, worktrees = main
    included: list[PlacedAsset] = []
    result = None
    request = await limit_for_fork(change, config, worktrees, request, setup_was_asked=bool(setup))
    if setup is None and setup_by_default and not settings.SETUP.is_set(config):
        setup = True
    if not request.trusts_files:
        created = await create(change, request, partial(revoke_direnv, change))
        warn_of_fork(change, config, created.id)
    elif settings.SETUP.read(config) if setup is None else setup:
        source_checkout = await read_source_checkout(change.repo, config, worktrees)
        await validate_config(change, source_checkout, None)
        request = replace(request, setup=SetupOptions("nothing"))
        created, job, plan = await create_for_setup(change, source_checkout, request)
        if request.carry:
            # An untracked asset may have been carried since the plan was made.
            plan = replace(plan, assets=[a for a in plan.assets if os.path.lexists(a.source)])
        result = await set_up_created(job, plan, install=install)
    elif main_root is None or os.path.lexists(f"{main_root}/{INCLUDE_NAME}"):
        source_checkout = await read_source_checkout(change.repo, config, worktrees)

        async def copy_included(location: Location) -> None:
            change.warn(*source_checkout.included.warnings_for(location.require_root()))
            if source_checkout.included.paths:
                job = SetupJob(change, source_checkout, await take_inventory(change.git, location))
                included.extend(await place_assets(job, included_assets(source_checkout)))

        created = await create(change, request, copy_included)
    else:
        created = await create(change, request)
    if result is None and not install:
        change.warn("--no-install had no effect, because only --setup installs anything")
    if main_root:
        warn_once_of_nested_root(change, config, main_root, created.path)
    carried = sorted(request.carry.paths + request.carry.newly_ignored) if request.carry else None
    return CreateResult(
        **msgspec.structs.asdict(created), included=included, setup=result, carried=carried
    )


async def _find_main(repo: Repo) -> tuple[str | None, tuple[Worktree, ...]]:
    """Return the main checkout's path, which is None in a bare repository, and the worktrees.

    The worktrees are empty if the path was known without listing them.
    """
    if repo.here.holds_repository:
        return repo.here.root, ()
    worktrees = await repo.worktrees()
    return None if worktrees[0].bare else worktrees[0].path, worktrees


async def validate_config(
    change: ChangeContext, source_checkout: SourceCheckout, assets_path: str | None
) -> Plan | None:
    """Raise if the source checkout's configs are wrong, before anything has been created.

    Return the plan that those configs give, or None if there is no source checkout.
    """
    return (
        await make_plan(change.git, source_checkout, source_checkout.files, assets_path)
        if source_checkout.files
        else None
    )


async def create_for_setup(
    change: ChangeContext, source_checkout: SourceCheckout, request: CreateRequest
) -> tuple[CreatedWorktree, SetupJob, Plan]:
    """Create the worktree and plan its setup.

    The branch may have configs of its own. If one of them is wrong, the create is undone.
    """
    prepared = []

    async def plan_setup(location: Location) -> None:
        assets_path = request.setup.assets_path if request.setup else None
        prepared.append(await prepare(change, source_checkout, location, assets_path))

    created = await create(change, request, plan_setup)
    return created, *prepared[0]


async def set_up_created(
    job: SetupJob, plan: Plan, *, install: bool, commit: bool = False
) -> SetupResult:
    """Set up the worktree that `create_for_setup` has just made."""
    repo = job.change.repo
    worktrees, records = await run_both(repo.worktrees, lambda: records_of(repo))
    worktree = next((w for w in worktrees if w.git_dir == job.files.location.git_dir), None)
    if worktree is None:
        message = f"{job.root} was removed before it could be set up"
        raise Failure(Code.NOT_FOUND, message, "`worktreectl undo` may bring it back")
    record = records.get(worktree.token or "")
    return await set_up(job, plan, worktree, record, install=install, commit=commit)


async def set_up_existing(
    change: ChangeContext, worktree: Worktree, *, install: bool
) -> SetupResult:
    """Set up an existing worktree, or resume its setup, with its original assets folder."""
    repo = change.repo
    if (location := await repo.checkout_of(worktree)) is None:
        message = f"there is no checkout at {worktree.path}"
        raise Failure(
            Code.NOT_FOUND, message, "run `worktreectl list` to see the state of that worktree"
        )
    record = (await records_of(repo)).get(worktree.token or "")
    assets_path = record.setup.assets_path if record and record.setup else None
    source_checkout = await read_source_checkout(repo, *await run_both(repo.config, repo.worktrees))
    job, plan = await prepare(change, source_checkout, location, assets_path)
    if record is None and not worktree.is_main:
        worktree, record = await adopt(change, worktree)
    return await set_up(job, plan, worktree, record, install=install)
