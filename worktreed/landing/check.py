"""Chooses a repository's check, and runs it on the commit that a landing has built.

The check is the command that must pass before the target moves. It runs in the scratch worktree
(see scratch.py), and never in a checkout that someone works in.
"""

from dataclasses import dataclass

from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree
from worktreed.landing.check_processes import CheckProcesses, check_processes, describe_exit
from worktreed.landing.destination import Destination
from worktreed.landing.missed_check import refuse_unreachable_check, warn_of_misspelt_setting
from worktreed.landing.passed_commits import hint_for_failure, remember_pass
from worktreed.landing.scratch import (
    Scratch,
    ScratchInUse,
    delete_abandoned_folders,
    delete_scratch_path,
    using_scratch,
)
from worktreed.landing.scratch_files import ScratchFiles
from worktreed.landing.scratch_needs import read_source_if_needed
from worktreed.landing.scratch_setup import logged_failure, set_up_scratch, undo_abandoned_setup
from worktreed.landing.scratch_submodules import SubmoduleSources
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.program_env import ShellCommand
from worktreed.provision.repo_commands import as_script
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.store.state import records_of
from worktreed.worktrees import settings

_NOT_FOUND_STATUS = 127


@dataclass(frozen=True, slots=True)
class Check:
    """The commands of a check, as they were when they were chosen."""

    # This is `worktreed.check` or `commands.check`.
    name: str
    script: str
    timeout_s: float
    # These run after the installs, in order. The keys are their names.
    setup_scripts: dict[str, str]


async def choose_check(change: ChangeContext, config: Config) -> Check | None:
    """Return the check, or None if there is none. Raise NOT_TRUSTED or CONFIG_INVALID.

    Call this before joining the queue, because it may wait for a person to approve the commands.
    """
    if text := settings.CHECK.read(config):
        name, script = settings.CHECK.key, as_script(text)
    else:
        decision = await change.commands.decide(change, "check")
        if decision.refusal:
            raise decision.refusal
        if decision.script is None:
            warn_of_misspelt_setting(change, config)
            await refuse_unreachable_check(change)
            return None
        name, script = "commands.check", decision.script
    timeout_s = settings.CHECK_TIMEOUT_S.read(config)
    setup = await change.commands.decide(change, "setup")
    if setup.refusal and setup.refusal.code is not Code.NOT_TRUSTED:
        raise setup.refusal
    if setup.warning:
        change.warn(setup.warning)
    scripts = {
        "commands.setup": setup.script,
        settings.POST_SETUP.key: settings.POST_SETUP.read(config),
    }
    return Check(name, script, timeout_s, {key: each for key, each in scripts.items() if each})


async def run_check(
    change: ChangeContext,
    config: Config,
    check: Check,
    commit: str,
    source: Worktree,
    target: Destination,
) -> None:
    """Check `commit`, which is the work of `source` on top of `target`.

    Raise CHECK_FAILED or SETUP_FAILED. The caller has the queue's turn, and does not hold the
    repository's lock.
    """
    try:
        async with (
            using_scratch(change.repo.here.common_dir) as held,
            check_processes(change.git.umask) as processes,
        ):
            change.activity(f"Preparing to check {source.id}")
            shell = await _prepare(change, config, check, commit, source, held, processes)
            await change.progress(f"Checking {source.id} with {check.name}")
            log_path = await finish_in_thread(held.scratch.new_log, source.id)
            change.activity(f"Checking {source.id}; the log is {log_path}")
            await _run(check, shell, source, target, held.scratch, log_path, processes)
            await finish_in_thread(remember_pass, held.scratch, check.script, commit)
    except (Failure, OSError) as error:
        failure = as_failure(error)
        if failure.code is Code.CHECK_FAILED:
            await _note_result(change, source, failed_at=source.head)
            raise
        message = f"the check could not be set up: {failure.message}"
        hint = failure.hint or "fix the cause, then land again"
        raise Failure(Code.SETUP_FAILED, message, hint, failure.quoted) from None
    await _note_result(change, source, failed_at=None)


async def _note_result(change: ChangeContext, source: Worktree, failed_at: str | None) -> None:
    """Keep the result in the worktree's record, if it has one, so that `status` can show it."""
    token = source.token or ""
    try:
        record = (await records_of(await change.repo.renewed())).get(token)
        if record and record.check_failed_at != failed_at:
            await change.journal.store.update_record(token, check_failed_at=failed_at)
    except Failure as failure:
        change.warn(f"`status` cannot show how this check went: {failure.message}")


async def _prepare(
    change: ChangeContext,
    config: Config,
    check: Check,
    commit: str,
    source: Worktree,
    held: ScratchInUse,
    processes: CheckProcesses,
) -> ShellCommand:
    """Bring the scratch worktree to the commit, set it up, and return how to start the check."""

    async def read_source() -> SourceCheckout:
        found = await read_source_if_needed(change.repo, config)
        await finish_in_thread(delete_abandoned_folders)
        return found

    if held.abandoned:
        await undo_abandoned_setup(change, config, held.abandoned)
    files = ScratchFiles(change, config, held, commit, SubmoduleSources(change, source.path))
    listing, source_checkout = await run_both(files.check_out, read_source)
    job = await set_up_scratch(files, listing, source_checkout, check.setup_scripts, processes)
    return await job.command(check.script)


async def _run(
    check: Check,
    shell: ShellCommand,
    source: Worktree,
    target: Destination,
    scratch: Scratch,
    log_path: str,
    processes: CheckProcesses,
) -> None:
    hint = None
    try:
        status = await processes.run(shell, scratch.root, log_path, check.timeout_s)
        cause = describe_exit(status) if status else None
        if status == _NOT_FOUND_STATUS:
            hint = (
                "a program is missing; the check cannot use those in another checkout's `.venv` or "
                "`node_modules`, so install it with commands.setup or worktreed.postSetup"
            )
    except TimeoutError:
        cause = f"did not finish in {check.timeout_s / 60:g} min, and was stopped"
        hint = f"fix what hangs, or allow more time: git config {settings.CHECK_TIMEOUT_S.key} N"
    log.info("check.ended", worktree=source.path, passed=cause is None)
    if cause:
        if hint is None:
            hint = await read_in_thread(hint_for_failure, scratch, check.script, target, source.id)
        raise await logged_failure(Code.CHECK_FAILED, f"the check {cause}", hint, log_path)
    await finish_in_thread(delete_scratch_path, log_path)
