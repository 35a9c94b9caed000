"""Resumes the scratch worktree's setup before a check.

The steps are those of provision/setup_steps.py, with three differences. An install is repeated only
if its inputs have changed. An asset is always replaced, because nobody's edits are kept here. And
what setup makes is ignored by rules that only this worktree's programs see, so no other checkout
changes.
"""

import copy
import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_real_folder, is_within, path_and_parents
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list, without_colours
from worktreed.git.config import Config
from worktreed.landing.check_processes import CheckProcesses, describe_exit
from worktreed.landing.scratch import Scratch, delete_scratch_path
from worktreed.landing.scratch_files import ScratchFiles, paths_in
from worktreed.landing.scratch_needs import may_need_setup, read_source_if_needed
from worktreed.lifecycle import compose_project as compose
from worktreed.lifecycle.asset_manifest import FOLDER_STAMP, NO_SOURCE, AssetManifest
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.direnv import Direnv
from worktreed.lifecycle.hidden_path_list import HiddenPath, read_hidden, write_hidden
from worktreed.lifecycle.port_leases import reserve_port_offset
from worktreed.lifecycle.private_exclude import with_rules_included, write_rule_files
from worktreed.lifecycle.program_env import (
    ShellCommand,
    WorktreeVariables,
    shell_command,
    variables_of,
)
from worktreed.lifecycle.project_programs import VENV
from worktreed.lifecycle.shared_exclude import pattern_for
from worktreed.provision.config import ProjectType
from worktreed.provision.envrc import allow_envrcs, envrc_directories, write_envrcs
from worktreed.provision.inference import find_sibling_folder
from worktreed.provision.installs import ParallelInstaller, environments_for
from worktreed.provision.inventory import Inventory
from worktreed.provision.job import SetupJob
from worktreed.provision.place_assets import place_assets
from worktreed.provision.plan import Asset, Plan, make_plan
from worktreed.provision.protect_git_state import protecting_git_state, undo_killed_setup
from worktreed.provision.reports import Environment, Reports, tail
from worktreed.provision.setup_steps import shared_dotenvs
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.port_offsets import default_offset

_DIRENV_NOTE = re.compile(r"direnv: (loading|export) ")


@dataclass(frozen=True, slots=True)
class ScratchJob(SetupJob):
    """A setup whose ignore rules reach git through the environment, and change no shared file."""

    @property
    def saved_folder(self) -> str:
        """A copy may hold an edit of the user's, so it must outlast the scratch worktree."""
        return f"{self.change.journal.store.directory}/saved-by-checks"

    async def ignore(self, paths: Collection[str], *, installed: bool = False) -> list[str]:
        location = self.files.location
        before = await read_in_thread(read_hidden, location.git_dir) or []
        new = (HiddenPath(path.rstrip("/"), path.endswith("/"), installed) for path in paths)
        hidden = list(dict.fromkeys([*before, *new]))
        if paths:
            patterns = [pattern_for(each.path) for each in hidden]
            await write_rule_files(self.change, self.source_checkout.config, location, patterns)
        if hidden != before:
            await finish_in_thread(write_hidden, location.git_dir, hidden)
        # Nothing is committed here, so a path that a `!` rule exposes does no harm.
        return []

    async def command(self, script: str) -> ShellCommand:
        assert self.variables
        shell = await shell_command(
            self.change, self.variables.worktree, None, script, self.variables
        )
        if foreign := await read_in_thread(self._programs_of_other_checkouts):
            kept = (each for each in shell.env["PATH"].split(":") if each not in foreign)
            return replace(shell, env={**shell.env, "PATH": ":".join(kept)})
        return shell

    def _programs_of_other_checkouts(self) -> set[str]:
        """Return the folders on the caller's PATH that hold a checkout's installed programs.

        The `pytest` of the main checkout's virtual environment imports the main checkout's code, so
        it would pass whatever the commit has. This does blocking I/O.
        """
        env, roots = self.change.git.env, [each.path for each in self.source_checkout.worktrees]
        return {
            folder
            for folder in env.get("PATH", "").split(":")
            if (folder.endswith("/node_modules/.bin") or os.path.isfile(f"{folder}/../pyvenv.cfg"))
            and any(is_within(os.path.realpath(folder), root) for root in roots)
        }


class _ScratchInstaller(ParallelInstaller):
    """Installs for a check."""

    async def announce_end(self, environment: Environment) -> None:
        """Most landings install nothing. Those that do name each command, and any failure."""

    async def prepare(self, environment: Environment) -> None:
        """pip and uv keep a package that is no longer required, and the check must not find it."""
        venv = f"{environment.target}/{VENV}"
        if (
            environment.type is ProjectType.PYTHON
            and not self._job.files.tracked_beneath(path := self._relative(venv))
            and not self._job.files.tracks(path)
            and not await read_in_thread(self.is_up_to_date, environment)
        ):
            await finish_in_thread(delete_scratch_path, venv)


async def set_up_scratch(
    files: ScratchFiles,
    listing: bytes,
    source_checkout: SourceCheckout,
    scripts: Mapping[str, str],
    processes: CheckProcesses,
) -> ScratchJob:
    """Set up the worktree that `files` has just checked out, and run `scripts`, given by name."""
    change, scratch = files.change, files.held.scratch
    has_assets = await read_in_thread(_may_have_assets, scratch, source_checkout)
    if not (scripts or has_assets or may_need_setup(listing)):
        job = ScratchJob(change, source_checkout, Inventory(scratch.location, [], []))
        return replace(job, variables=await _variables(job, scratch, files.commit))
    inventory = Inventory(scratch.location, paths_in(listing), [])
    plan = await make_plan(change.git, source_checkout, inventory, None)
    change.warn(*plan.warnings)
    job = ScratchJob(change, source_checkout, inventory)
    await finish_in_thread(_delete_outdated_assets, job, plan.assets)
    if plan.assets or plan.environments:
        job = _with_own_ignore_rules(job)
        change.activity("Placing assets for the check")
        await place_assets(job, plan.assets)
        await place_assets(job, await read_in_thread(shared_dotenvs, job, plan))
    job = replace(job, variables=await _variables(job, scratch, files.commit))
    job = await _set_up_direnv(job, plan)
    if plan.environments or scripts:
        async with protecting_git_state(job, needs_hooks=False):
            await _install(job, scratch, plan)
            for name, script in scripts.items():
                await _run_script(job, scratch, name, script, processes)
        if changed := await files.put_back():
            change.warn(
                f"setup changed tracked files, which were put back for the check: "
                f"{abbreviated_list(changed)}"
            )
    return job


async def undo_abandoned_setup(change: ChangeContext, config: Config, abandoned: Scratch) -> None:
    """Put back the shared hooks and settings that point at a worktree about to be deleted."""
    source_checkout = await read_source_if_needed(change.repo, config)
    await undo_killed_setup(
        ScratchJob(change, source_checkout, Inventory(abandoned.location, [], []))
    )


def _may_have_assets(scratch: Scratch, source_checkout: SourceCheckout) -> bool:
    """Return whether there may be assets to place, or to delete. This does blocking I/O."""
    return bool(
        source_checkout.files
        or find_sibling_folder(source_checkout.project)
        or AssetManifest(scratch.root, scratch.git_dir).paths()
    )


def _with_own_ignore_rules(job: ScratchJob) -> ScratchJob:
    """Return the job with an environment in which git sees the scratch worktree's ignore rules."""
    change: ChangeContext = copy.copy(job.change)
    change.git = copy.copy(change.git)
    change.git.env = with_rules_included(change.git.env, job.files.location)
    return replace(job, change=change)


def _delete_outdated_assets(job: SetupJob, assets: list[Asset]) -> None:
    """Delete what a check has changed, and what has lost its source. This does blocking I/O.

    Setup would keep both, taking them for the user's.
    """
    manifest = AssetManifest(job.root, job.files.location.git_dir)
    planned = {asset.path: asset.source for asset in reversed(assets)}

    def has_source(path: str) -> bool:
        return any(
            os.path.lexists(planned[top] + path[len(top) :])
            for top in path_and_parents(path)
            if top in planned
        )

    for path in {*manifest.paths(), *planned}:
        if job.files.tracked_beneath(path) or any(map(job.files.tracks, path_and_parents(path))):
            continue
        full_path, source_stamp = f"{job.root}/{path}", manifest.source_stamp(path)
        # Setup fills a folder entry by entry if it holds something else, such as another asset.
        if is_real_folder(full_path) and (source_stamp != FOLDER_STAMP or has_source(path)):
            continue
        if source_stamp == NO_SOURCE or not (manifest.is_untouched(path) and has_source(path)):
            delete_scratch_path(full_path)


async def _variables(job: SetupJob, scratch: Scratch, commit: str) -> WorktreeVariables:
    change, source_checkout = job.change, job.source_checkout
    worktree, others = scratch.as_worktree(commit), source_checkout.worktrees
    offset = await reserve_port_offset(change, others, default_offset(scratch.folder))
    await finish_in_thread(_name_compose_project, scratch, source_checkout.project)
    return await variables_of(
        change.repo, worktree, WorktreeRecord(0, "", commit, offset),
        worktrees=(*others, worktree), config=source_checkout.config, is_set_up=True,
    )  # fmt: skip


def _name_compose_project(scratch: Scratch, project: str) -> None:
    """The name outlasts a rebuild, so that Compose finds its earlier containers and volumes."""
    repo_name, worktree = os.path.basename(project).removesuffix(".git"), scratch.as_worktree()
    if compose.stored_project(worktree, repo_name) is None:
        lasting = replace(worktree, path="check", git_dir=scratch.folder)
        compose.store_project(scratch.git_dir, compose.new_project(lasting, repo_name))


async def _set_up_direnv(job: ScratchJob, plan: Plan) -> ScratchJob:
    """Give the check the `.envrc` files that any other worktree's commands get."""
    if Direnv.find(job.change.git.env) is None:
        return job
    # Their warnings are advice for a person's shell. `shell_command` warns if the check itself has
    # to do without the `.envrc`.
    quiet = replace(job, change=copy.copy(job.change))
    quiet.change.warnings = []
    types_by_directory = await read_in_thread(envrc_directories, quiet, plan.environments)
    written = await write_envrcs(quiet, types_by_directory, edit_tracked=False)
    await allow_envrcs(quiet, types_by_directory, written)
    if written and not (plan.assets or plan.environments):
        job = _with_own_ignore_rules(job)
    await job.ignore([each.path for each in written])
    return job


async def _install(job: SetupJob, scratch: Scratch, plan: Plan) -> None:
    if not (environments := environments_for(job.root, plan.environments)):
        return
    # The reports are never marked as finished, so each setup resumes the one before.
    reports = Reports(scratch.location, f"{scratch.git_dir}/setup")
    await _ScratchInstaller(job, reports, environments).run()
    if failed := next((each for each in environments if each.status == "fail"), None):
        log_path = await finish_in_thread(scratch.new_log, f"install-{failed.worker_id}")
        await finish_in_thread(_keep_log, reports.log_path(failed.worker_id), log_path)
        cause = f"{failed.worker_id}: {failed.summary}"
        raise await logged_failure(Code.SETUP_FAILED, cause, "", log_path)


def _keep_log(source: str, destination: str) -> None:
    """The next landing's install would replace the log. This does blocking I/O."""
    with open(source, "rb") as original, open(destination, "xb") as kept:
        shutil.copyfileobj(original, kept)


async def _run_script(
    job: ScratchJob, scratch: Scratch, name: str, script: str, processes: CheckProcesses
) -> None:
    await job.change.progress(f"Running {name}")
    job.change.activity(f"Running {name}")
    shell, limit_s = await job.command(script), job.change.git.tuning.install_timeout
    log_path = await finish_in_thread(scratch.new_log, name)
    try:
        status = await processes.run(shell, job.root, log_path, limit_s)
        cause = describe_exit(status) if status else None
    except TimeoutError:
        cause = f"did not finish in {limit_s:g} s (WORKTREED_INSTALL_TIMEOUT)"
    if cause:
        raise await logged_failure(Code.SETUP_FAILED, f"{name} {cause}", "", log_path)
    await finish_in_thread(delete_scratch_path, log_path)


async def logged_failure(code: Code, cause: str, hint: str, log_path: str) -> Failure:
    """Return a failure that gives the path of a log, and quotes its last lines."""
    lines = map(without_colours, await read_in_thread(tail, log_path))
    quoted = [f"| {line}" for line in lines if line and not _DIRENV_NOTE.match(line)]
    return Failure(code, f"{cause}; its log is {log_path}", hint, quoted)
