"""`create` and `setup`, as far as they furnish a worktree."""

import os
from dataclasses import replace

import msgspec

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import together
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.create import CreatedWorktree, create
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.provision.assets import PlacedAsset, place_assets
from worktreed.provision.inventory import take_inventory
from worktreed.provision.job import Job
from worktreed.provision.plan import Plan, included_assets, make_plan
from worktreed.provision.port_adoption import adopt
from worktreed.provision.setup import SetupResult, prepare, set_up
from worktreed.provision.source_checkout import SourceCheckout, read_source_checkout
from worktreed.provision.worktreeinclude import INCLUDE_NAME
from worktreed.store.state import SetupOptions, records_of
from worktreed.worktrees import settings


class CreateResult(CreatedWorktree):
    # What `.worktreeinclude` names. With setup, that has them among its assets.
    included: list[PlacedAsset]
    setup: SetupResult | None


async def create_and_set_up(
    change: ChangeContext, order: CreateRequest, *, setup: bool | None, install: bool
) -> CreateResult:
    config, worktrees = await together(change.repo.config, change.repo.worktrees)
    included: list[PlacedAsset] = []
    result = None
    if settings.SETUP.read(config) if setup is None else setup:
        origin = await read_source_checkout(change.repo, config, worktrees)
        await try_out(change, origin, None)
        order = replace(order, setup=SetupOptions("tracked"))
        created, job, plan = await create_for_setup(change, origin, order)
        result = await set_up_created(job, plan, install=install)
    elif worktrees[0].bare or os.path.lexists(f"{worktrees[0].path}/{INCLUDE_NAME}"):
        origin = await read_source_checkout(change.repo, config, worktrees)

        async def copy(location: Location) -> None:
            if origin.included:
                job = Job(change, origin, await take_inventory(change.git, location))
                included.extend(await place_assets(job, included_assets(origin)))

        created = await create(change, order, copy)
    else:
        created = await create(change, order)
    return CreateResult(**msgspec.structs.asdict(created), included=included, setup=result)


async def try_out(
    change: ChangeContext, origin: SourceCheckout, assets_path: str | None
) -> Plan | None:
    """Refuses what is wrong with the main checkout's configs, before anything is made."""
    return await make_plan(change.git, origin, origin.files, assets_path) if origin.files else None


async def create_for_setup(
    change: ChangeContext, origin: SourceCheckout, order: CreateRequest
) -> tuple[CreatedWorktree, Job, Plan]:
    """The branch may have configs of its own. If one is wrong, the create is undone."""
    prepared = []

    async def look(location: Location) -> None:
        assets_path = order.setup.assets_path if order.setup else None
        prepared.append(await prepare(change, origin, location, assets_path))

    created = await create(change, order, look)
    return created, *prepared[0]


async def set_up_created(job: Job, plan: Plan, *, install: bool) -> SetupResult:
    repo = job.change.repo
    worktrees, records = await together(repo.worktrees, lambda: records_of(repo))
    worktree = next((w for w in worktrees if w.git_dir == job.tree.location.git_dir), None)
    if worktree is None:
        raise Failure(Code.NOT_FOUND, f"{job.root} was removed at once", "see `worktreectl undo`")
    return await set_up(job, plan, worktree, records.get(worktree.token or ""), install=install)


async def set_up_existing(
    change: ChangeContext, worktree: Worktree, *, install: bool
) -> SetupResult:
    repo = change.repo
    if (location := await repo.checkout_of(worktree)) is None:
        message = f"there is no checkout at {worktree.path}"
        raise Failure(Code.NOT_FOUND, message, "`worktreectl list` says what became of it")
    record = (await records_of(repo)).get(worktree.token or "")
    assets_path = record.setup.assets_path if record and record.setup else None
    origin = await read_source_checkout(repo, *await together(repo.config, repo.worktrees))
    job, plan = await prepare(change, origin, location, assets_path)
    if record is None and not worktree.is_main:
        worktree, record = await adopt(change, worktree)
    return await set_up(job, plan, worktree, record, install=install)
