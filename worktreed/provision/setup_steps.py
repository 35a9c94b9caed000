"""Runs the steps that set up one worktree.

In order, the steps:

1. place the assets, which are untracked files such as `.env`;
2. install dependencies;
3. write the `.envrc` files from which direnv loads the worktree's environment variables;
4. have git ignore those files, or for `provision` commit them, and run `direnv allow` on them;
5. run the repository's `commands.setup` if it is approved, and then the user's
   `worktreed.postSetup`.

Every step can be run again, so the next setup resumes one that failed or was stopped.
"""

import contextlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import anyio

from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.locks import locked
from worktreed.base.logs import log
from worktreed.base.paths import join_relative
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.compose_project import COMPOSE_VARIABLE
from worktreed.lifecycle.program_env import shell_command, variables_of
from worktreed.provision.config import ProjectType
from worktreed.provision.envrc import DirenvResult, allow_envrcs, envrc_directories, write_envrcs
from worktreed.provision.envrc_ports import warnings_after_setup
from worktreed.provision.installs import ParallelInstaller, environments_for, run_logged
from worktreed.provision.inventory import take_inventory
from worktreed.provision.job import SetupJob
from worktreed.provision.place_assets import PlacedAsset, place_assets
from worktreed.provision.plan import Asset, PlacementMethod, Plan, make_plan
from worktreed.provision.protect_git_state import protecting_git_state
from worktreed.provision.reports import Environment, Reports, tail
from worktreed.provision.setup_command import approved_setup_command
from worktreed.provision.setup_commit import commit_or_ignore
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.store.state import UnfinishedSetup, WorktreeRecord
from worktreed.system.processes import process_start_id
from worktreed.worktrees import settings
from worktreed.worktrees.port_offsets import offset_of

# A file's timestamp may lag behind the clock by this much.
_CLOCK_TICK_S = 0.02


class SetupResult(Model):
    """What setup did in one worktree."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    branch: Annotated[
        str | None,
        about("The short name of the worktree's branch. It is null if HEAD is detached."),
    ]
    port_offset: Annotated[
        int,
        about(
            "The number to add to the project's ports, to keep the servers of different worktrees "
            "apart. Programs get it as `WORKTREE_PORT_OFFSET`."
        ),
    ]
    ports: Annotated[dict[str, int], about("The worktree's port for each name under `ports`.")]
    compose_project: Annotated[
        str | None,
        about(
            "The worktree's `COMPOSE_PROJECT_NAME`. It is null where the project's own files "
            "decide, as in the main checkout."
        ),
    ]
    mode: Annotated[
        Literal["path", "config", "inference"],
        about(
            "Where the list of assets came from: `path` for a folder that the caller named, "
            "`config` for `.worktree.yml` files, and `inference` if neither gave one."
        ),
    ]
    configs: Annotated[
        list[str],
        about("The absolute paths of the `.worktree.yml` files that were read."),
    ]
    assets: Annotated[
        list[PlacedAsset],
        about("The untracked files and folders that setup linked, copied or found in place."),
    ]
    environments: Annotated[
        list[Environment],
        about("The worktree's projects, each with the outcome of its install."),
    ]
    direnv: Annotated[
        list[DirenvResult],
        about("The worktree's `.envrc` files, each with whether direnv may load it."),
    ]
    setup_commit: Annotated[
        str | None,
        about(
            "The id of the commit that holds the `.envrc` files which setup wrote. It is null if "
            "nothing was committed. Only `provision` commits."
        ),
    ]
    warnings: Annotated[
        list[str],
        about("Problems that did not stop the command, for a person to read."),
    ]


async def prepare(
    change: ChangeContext,
    source_checkout: SourceCheckout,
    location: Location,
    assets_path: str | None,
) -> tuple[SetupJob, Plan]:
    """List the worktree's files and plan its setup, without changing anything."""
    files = await take_inventory(change.git, location)
    return SetupJob(change, source_checkout, files), await make_plan(
        change.git, source_checkout, files, assets_path
    )


async def set_up(
    job: SetupJob,
    plan: Plan,
    worktree: Worktree,
    record: WorktreeRecord | None,
    *,
    install: bool,
    commit: bool = False,
) -> SetupResult:
    """Carry out the plan, holding a lock that keeps other setups of this worktree out.

    Without `commit`, no tracked file is edited and no commit is made.
    A failure is raised as SETUP_FAILED, with a hint on how to resume. The worktree is kept.
    """
    change, reports = job.change, Reports(job.files.location)
    resume_command = f"worktreectl setup {shell_word(job.root)}"
    for message in plan.warnings:
        change.warn(message)
    try:
        await finish_in_thread(reports.create_folder)
        say_waiting = partial(change.activity, "Waiting for another setup of this worktree")
        async with (
            locked(reports.directory + "/", change.git.tuning.install_timeout, say_waiting),
            _recording_outcome(change, worktree.token if record else None),
            protecting_git_state(job),
        ):
            result = await _run_steps(job, plan, reports, worktree, record, install, commit)
    except (Failure, OSError) as error:
        cause = describe(error)
        hint = f"the worktree was kept. Fix the cause, then resume with: {resume_command}"
        log_lines = error.quoted if isinstance(error, Failure) else ()
        raise Failure(Code.SETUP_FAILED, cause, hint, log_lines) from None
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(1, shield=True):
            await change.progress(f"Stopped. The worktree stays; to resume: {resume_command}")
        raise
    log.info("worktree.set_up", path=job.root, environments=len(result.environments))
    return result


@contextlib.asynccontextmanager
async def _recording_outcome(change: ChangeContext, token: str | None) -> AsyncIterator[None]:
    """Note in the worktree's record whether the block succeeds, so that `status` can show it.

    The main checkout has no record, so nothing is noted for it.
    """

    async def note(setup: UnfinishedSetup | None) -> None:
        if token:
            with anyio.CancelScope(shield=True):
                try:
                    await change.journal.store.update_record(token, unfinished_setup=setup)
                except Failure as failure:
                    change.warn(f"`status` cannot show how this setup went: {failure.message}")

    await note(UnfinishedSetup(os.getpid(), process_start_id(os.getpid())))
    outcome: UnfinishedSetup | None = UnfinishedSetup()
    try:
        yield
        outcome = None
    finally:
        await note(outcome)


async def _run_steps(
    job: SetupJob,
    plan: Plan,
    reports: Reports,
    worktree: Worktree,
    record: WorktreeRecord | None,
    install: bool,
    commit: bool,
) -> SetupResult:
    change, offset = job.change, offset_of(worktree, record)
    setup_script = await approved_setup_command(job, worktree, record, install=install)
    change.activity("Placing assets")
    assets = await place_assets(job, plan.assets)
    assets += await place_assets(job, await read_in_thread(shared_dotenvs, job, plan))
    # A worktree that was just created is not yet in the source checkout's list.
    worktrees, config = (*job.source_checkout.worktrees, worktree), job.source_checkout.config
    variables = await variables_of(
        change.repo, worktree, record, worktrees=worktrees, config=config, is_set_up=True
    )
    change.warn(*variables.warnings)
    job = replace(job, variables=variables)

    environments = environments_for(job.root, plan.environments)
    if install and environments:
        installs_finished = anyio.Event()

        async def install_all() -> None:
            await ParallelInstaller(job, reports, environments).run()
            installs_finished.set()

        await run_both(install_all, lambda: _refresh_new_index(job, installs_finished))
        await _raise_if_any_failed(
            reports, [each for each in environments if each.status == "fail"]
        )
        # Read the worktree's HEAD again, because someone may have committed during the installs.
        current = (
            each for each in await change.repo.worktrees() if each.git_dir == worktree.git_dir
        )
        worktree = next(current, worktree)

    change.activity("Setting up direnv")
    # Someone may have switched the branch or begun a rebase during the installs.
    commit = bool(commit and record and worktree.branch == record.branch and not worktree.operation)
    types_by_directory = await read_in_thread(envrc_directories, job, plan.environments)
    written = await write_envrcs(job, types_by_directory, edit_tracked=commit)
    setup_commit, direnv_results = await run_both(
        lambda: commit_or_ignore(job, worktree, written, commit_files=commit),
        lambda: allow_envrcs(job, types_by_directory, written),
    )
    allowed = [each.path for each in direnv_results if each.allowed]
    change.warn(*await read_in_thread(warnings_after_setup, variables, allowed))
    post_setup = settings.POST_SETUP.read(job.source_checkout.config)
    for name, script in (("commands.setup", setup_script), ("worktreed.postSetup", post_setup)):
        if script:
            await _run_command(job, reports, worktree, record, name, script)
    if install:
        await finish_in_thread(reports.finish)
    return SetupResult(
        id=worktree.id,
        path=worktree.path,
        branch=worktree.branch,
        port_offset=offset,
        ports=variables.ports,
        compose_project=variables.leased.get(COMPOSE_VARIABLE),
        mode=plan.mode,
        configs=plan.configs,
        assets=assets,
        environments=environments,
        direnv=direnv_results,
        setup_commit=setup_commit,
        warnings=change.warnings,
    )


async def _refresh_new_index(job: SetupJob, installs_finished: anyio.Event) -> None:
    """Run `git update-index --refresh` in a new worktree, unless the installs finish first.

    A checkout writes its files and git's index within about a second. git cannot trust the
    timestamp of a file from the same second as the index, so it rereads every such file each time.
    Rewriting the index once that second has passed spares the setup commit, and the first status,
    from reading every file.
    """
    location = job.files.location
    with contextlib.suppress(Failure, OSError):
        wait_s = int(os.stat(f"{location.git_dir}/index").st_mtime) + 1 - time.time()
        # Refresh only an index that was written in the last second or two. With an older one,
        # someone may already be working here, and taking `index.lock` could get in their way.
        if -1 < wait_s <= 1:
            with anyio.move_on_after(wait_s + _CLOCK_TICK_S):
                await installs_finished.wait()
                return
            await job.change.git.run(location, "update-index", "-q", "--refresh")


def shared_dotenvs(job: SetupJob, plan: Plan) -> list[Asset]:
    """Return a link to the root's `.env` for each nested Python project that has no `.env`."""
    nested = (
        directory
        for directory, project_type in plan.environments
        if project_type is ProjectType.PYTHON
    )
    paths = (join_relative(directory, ".env") for directory in nested)
    missing = [path for path in paths if not os.path.lexists(f"{job.root}/{path}")]
    source = f"{job.root}/.env"
    return (
        [Asset(PlacementMethod.LINK, source, path) for path in missing]
        if os.path.isfile(source)
        else []
    )


async def _raise_if_any_failed(reports: Reports, failed: list[Environment]) -> None:
    """Raise SETUP_FAILED, quoting the end of each log, if any install failed."""
    if failed:
        # `worker_id` is the API's name for an install's id, such as `01-api`. It names the log.
        quoted = [line for each in failed for line in await _end_of_log(reports, each.worker_id)]
        message = "; ".join(f"{each.worker_id}: {each.summary}" for each in failed)
        raise Failure(Code.SETUP_FAILED, message, "", quoted)


async def _end_of_log(reports: Reports, name: str) -> list[str]:
    file = await finish_in_thread(reports.log_path, name)
    lines = await read_in_thread(tail, file)
    return [f"the end of {file}:", *(f"| {line}" for line in lines)] if lines else []


async def _run_command(
    job: SetupJob,
    reports: Reports,
    worktree: Worktree,
    record: WorktreeRecord | None,
    name: str,
    command: str,
) -> None:
    change, log_name = job.change, name.partition(".")[2]
    await change.progress(f"Running {name}")
    change.activity(f"Running {name}")
    shell = await shell_command(change, worktree, record, command)
    file = await finish_in_thread(reports.log_path, log_name)
    await finish_in_thread(delete_own_file, file)
    now = anyio.current_time()
    if cause := await run_logged(job, shell.argv, job.root, shell.env, file, since=now):
        quoted = await _end_of_log(reports, log_name)
        raise Failure(Code.SETUP_FAILED, f"{name} {cause}", "", quoted)
