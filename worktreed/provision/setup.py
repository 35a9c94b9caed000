"""Sets up one worktree: assets, installs, direnv, the setup commit, then `worktreed.postSetup`.

Every step can be run again, so that a setup which failed or was stopped is resumed by the next.
"""

import contextlib
import os
import time
from typing import Literal

import anyio

from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.locks import locked
from worktreed.base.logs import log
from worktreed.base.paths import beneath
from worktreed.base.tasks import finish_in_thread, read_in_thread, together
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.port_leases import variables_for, write_port_file
from worktreed.provision.assets import PlacedAsset, place_assets
from worktreed.provision.config import ProjectType
from worktreed.provision.direnv import ENVRC, Direnv
from worktreed.provision.envrc import DirenvResult, allow_envrcs, kinds_by_directory, write_envrcs
from worktreed.provision.installs import Wave, environments_for, run_logged
from worktreed.provision.inventory import take_inventory
from worktreed.provision.job import Job
from worktreed.provision.plan import Asset, How, Plan, make_plan
from worktreed.provision.reports import Environment, Reports, tail
from worktreed.provision.setup_commit import commit_setup
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees import settings
from worktreed.worktrees.ports import offset_of

# By this much, files' timestamps may lag the clock.
_CLOCK_TICK_S = 0.02


class SetupResult(Model):
    id: str
    path: str
    branch: str | None
    port_offset: int
    # Where the list of assets came from.
    mode: Literal["path", "config", "inference"]
    configs: list[str]
    assets: list[PlacedAsset]
    environments: list[Environment]
    direnv: list[DirenvResult]
    setup_commit: str | None
    warnings: list[str]


async def prepare(
    change: ChangeContext, origin: SourceCheckout, location: Location, assets_path: str | None
) -> tuple[Job, Plan]:
    """Changes nothing."""
    tree = await take_inventory(change.git, location)
    return Job(change, origin, tree), await make_plan(change.git, origin, tree, assets_path)


async def set_up(
    job: Job, plan: Plan, worktree: Worktree, record: WorktreeRecord | None, *, install: bool
) -> SetupResult:
    change, reports = job.change, Reports(job.tree.location)
    resume = f"worktreectl setup {shell_word(job.root)}"
    for message in plan.warnings:
        change.warn(message)
    try:
        await finish_in_thread(reports.make)
        change.activity("Waiting for another setup of this worktree")
        async with locked(reports.directory + "/", change.git.tuning.install_timeout):
            result = await _steps(job, plan, reports, worktree, record, install)
    except (Failure, OSError) as error:
        cause = describe(error)
        hint = f"the worktree stays. Mend the cause, then resume with: {resume}"
        log_lines = error.quoted if isinstance(error, Failure) else ()
        raise Failure(Code.SETUP_FAILED, cause, hint, log_lines) from None
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(1, shield=True):
            await change.progress(f"Stopped. The worktree stays; to resume: {resume}")
        raise
    log.info("worktree.set_up", path=job.root, environments=len(result.environments))
    return result


async def _steps(
    job: Job,
    plan: Plan,
    reports: Reports,
    worktree: Worktree,
    record: WorktreeRecord | None,
    install: bool,
) -> SetupResult:
    change, offset = job.change, offset_of(worktree, record)
    change.activity("Placing assets")
    await finish_in_thread(write_port_file, worktree.git_dir, offset)
    assets = await place_assets(job, plan.assets)
    assets += await place_assets(job, await read_in_thread(_shared_dotenvs, job, plan))

    environments = environments_for(job.root, plan.environments)
    if install and environments:
        installed = anyio.Event()

        async def install_all() -> None:
            await Wave(job, reports, environments).run()
            installed.set()

        await together(install_all, lambda: _settle_index(job, installed))
        await _fail_with_logs(reports, [each for each in environments if each.status == "fail"])
        # Someone may have committed while we waited.
        now = (each for each in await change.repo.worktrees() if each.git_dir == worktree.git_dir)
        worktree = next(now, worktree)

    change.activity("Setting up direnv")
    targets = kinds_by_directory(job, plan.environments)
    written = await write_envrcs(job, targets)
    commit, allowances = await together(
        lambda: commit_setup(job, worktree, record, written), lambda: allow_envrcs(job, targets)
    )
    await _post_setup(job, reports, worktree, offset, allowances)
    if install:
        await finish_in_thread(reports.finish)
    return SetupResult(
        id=worktree.id,
        path=worktree.path,
        branch=worktree.branch,
        port_offset=offset,
        mode=plan.mode,
        configs=plan.configs,
        assets=assets,
        environments=environments,
        direnv=allowances,
        setup_commit=commit,
        warnings=change.warnings,
    )


async def _settle_index(job: Job, too_late: anyio.Event) -> None:
    """Uses the wait for installs to spare the setup commit, and the first status, a full read.

    git rereads every file that is as new as the index, to the second, until a later second's
    index replaces that one.
    """
    location = job.tree.location
    with contextlib.suppress(Failure, OSError):
        wait_s = int(os.stat(f"{location.git_dir}/index").st_mtime) + 1 - time.time()
        # An older one is someone's to use, and we take no lock on it.
        if -1 < wait_s <= 1:
            with anyio.move_on_after(wait_s + _CLOCK_TICK_S):
                await too_late.wait()
                return
            await job.change.git.run(location, "update-index", "-q", "--refresh")


def _shared_dotenvs(job: Job, plan: Plan) -> list[Asset]:
    """A nested Python project with no `.env` of its own gets the root's."""
    nested = (directory for directory, kind in plan.environments if kind is ProjectType.PYTHON)
    paths = (beneath(directory, ".env") for directory in nested)
    missing = [path for path in paths if not os.path.lexists(f"{job.root}/{path}")]
    source = f"{job.root}/.env"
    return [Asset(How.LINK, source, path) for path in missing] if os.path.isfile(source) else []


async def _fail_with_logs(reports: Reports, failed: list[Environment]) -> None:
    if failed:
        quoted = [line for each in failed for line in await _end_of_log(reports, each.worker_id)]
        message = "; ".join(f"{each.worker_id}: {each.summary}" for each in failed)
        raise Failure(Code.SETUP_FAILED, message, "", quoted)


async def _end_of_log(reports: Reports, name: str) -> list[str]:
    file = await finish_in_thread(reports.log_path, name)
    lines = await read_in_thread(tail, file)
    return [f"the end of {file}:", *(f"| {line}" for line in lines)] if lines else []


async def _post_setup(
    job: Job, reports: Reports, worktree: Worktree, offset: int, allowances: list[DirenvResult]
) -> None:
    change = job.change
    if not (command := settings.POST_SETUP.read(job.origin.config)):
        return
    await change.progress("Running worktreed.postSetup")
    change.activity("Running worktreed.postSetup")
    direnv = Direnv.find(change.git.env)
    loads = direnv and any(each.allowed and each.path == ENVRC for each in allowances)
    argv = [*(direnv.prefix(job.root) if direnv and loads else ()), "/bin/sh", "-c", command]
    env = {**job.env_in(job.root), **variables_for(worktree, offset)}
    file = await finish_in_thread(reports.log_path, "postSetup")
    await finish_in_thread(delete_own_file, file)
    if cause := await run_logged(job, argv, job.root, env, file, since=anyio.current_time()):
        quoted = await _end_of_log(reports, "postSetup")
        raise Failure(Code.SETUP_FAILED, f"worktreed.postSetup {cause}", "", quoted)
