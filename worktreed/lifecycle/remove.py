"""This module implements `remove`: it checks a worktree, and then moves it to the trash.

removal_checks.py decides whether the worktree may go, and move_to_trash.py moves it. Before the
final check, this module carries out --stop, and runs the user's `worktreed.preRemove` command and
then the repository's `commands.teardown`.
"""

import os
from dataclasses import replace
from typing import Annotated

from worktreed.agents.sandbox_limits import require_writable
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.paths import is_within
from worktreed.base.programs import run_program
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import forget_steps, record_removal
from worktreed.lifecycle.fork_code import has_unaccepted_code
from worktreed.lifecycle.move_to_trash import admin_stamp, move_to_trash
from worktreed.lifecycle.occupants import stop
from worktreed.lifecycle.program_env import shell_command
from worktreed.lifecycle.removal_checks import (
    RemovalTarget,
    RemoveOptions,
    find_refusal,
    gather_facts,
    last_resort_hint,
    load_target,
    read_occupancy,
)
from worktreed.lifecycle.shared_git_state import warn_of_dependents
from worktreed.store.change_log import Removed
from worktreed.worktrees import settings
from worktreed.worktrees.layout import find_worktree

# This limits `worktreed.preRemove` and `commands.teardown`, each on its own.
_COMMAND_TIMEOUT_S = 600


class RemovedWorktree(Model):
    """A worktree that was moved to the trash."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The absolute path at which the worktree was.")]
    branch: Annotated[str | None, about("The worktree's branch, or null if its HEAD was detached.")]
    head: Annotated[
        str | None,
        about("The id of the commit at HEAD. Null if the worktree's branch had no commit."),
    ]
    branch_deleted: Annotated[
        bool, about("True if the branch was deleted along with the worktree.")
    ]
    trash_name: Annotated[
        str,
        about("The name in the trash. Pass it to `undo` as `id` to reverse exactly this removal."),
    ]
    stopped: Annotated[
        list[str], about("The processes that `stop` ended, each in the form `name (pid 123)`.")
    ]


class KeptWorktree(Model):
    """A worktree that was left alone, because removing or restoring it was refused or failed."""

    id: Annotated[
        str, about("The worktree's id or, if no single worktree matched, the name that was given.")
    ]
    path: Annotated[
        str | None,
        about("The worktree's absolute path, or null if no single worktree matched the name."),
    ]
    code: Annotated[Code, about("The stable error code that says why the worktree was kept.")]
    message: Annotated[str, about("The reason why the worktree was kept, for a person to read.")]
    hint: Annotated[str, about("A suggestion of what to do next, for a person to read.")]


def describe_kept(id: str, path: str | None, error: Failure | OSError) -> KeptWorktree:
    """Describe a worktree that was kept because of `error`."""
    failure = as_failure(error)
    return KeptWorktree(id, path, failure.code, failure.message, failure.hint)


async def find(change: ChangeContext, name: str, cwd: str) -> Worktree:
    """Find the worktree that has this id, branch or path, or raise Failure."""
    worktrees = await change.repo.worktrees()
    try:
        return await read_in_thread(find_worktree, worktrees, name, cwd)
    except Failure as failure:
        if failure.code is Code.NOT_FOUND:
            raise await names.explain_not_found(change.git, name, failure) from None
        raise


async def remove(
    change: ChangeContext,
    worktree: Worktree,
    options: RemoveOptions,
    removed: list[RemovedWorktree],
) -> None:
    """Check the worktree and move it to the trash, or raise Failure to say why it was kept.

    With --force, the worktrees that are nested in it go first, each as a trash entry of its own.
    Each worktree is appended to `removed` at once, so that it is reported even if a later one
    fails.
    """
    # Whoever gave --force saw those changes still in their source, and took these for a spare copy.
    if any(is_within(path, worktree.path) for path in change.carried_into):
        raise Failure(
            Code.WORKTREE_DIRTY,
            f"kept {worktree.id}: an interrupted `create --carry` has only now been finished, so "
            "it has the only copy of the carried changes",
            "look at them there; if you do not want them, remove it again with --force",
        )
    await require_writable(change.caller, os.path.dirname(worktree.path), worktree.path)
    teardown = await change.commands.decide(change, "teardown")
    stopped = await _stop_and_run_commands(change, worktree, options, teardown.script)
    async with change.journal.lock():
        checked_stamp = await read_in_thread(admin_stamp, worktree.git_dir)
        target, inner = await _load_and_check(change, worktree, replace(options, stop=False))
        for nested in sorted(inner, key=lambda each: each.worktree.path, reverse=True):
            stamp = await read_in_thread(admin_stamp, nested.worktree.git_dir)
            removed.append(await _trash_worktree(change, nested, stamp, RemoveOptions(), []))
        removed.append(await _trash_worktree(change, target, checked_stamp, options, stopped))
    if teardown.warning:
        change.warn(teardown.warning)


async def _load_and_check(
    change: ChangeContext, worktree: Worktree, options: RemoveOptions
) -> tuple[RemovalTarget, list[RemovalTarget]]:
    """Return the worktree as it is now and those nested in it, or raise the reason to keep it."""
    target = await load_target(change, worktree.git_dir)
    now = target.worktree
    is_same_worktree = (now.path, now.token) == (worktree.path, worktree.token)
    has_moved = (now.head, now.branch) != (worktree.head, worktree.branch)
    if not is_same_worktree or (has_moved and (options.by_cleanup or options.landed)):
        raise Failure(
            Code.IN_USE, f"kept {worktree.id}: it changed while being checked", "try again"
        )
    if not options.force and (
        refused := find_refusal(await gather_facts(change, target, options), options)
    ):
        raise refused
    return target, [await load_target(change, nested.git_dir) for nested in target.nested]


async def _stop_and_run_commands(
    change: ChangeContext, worktree: Worktree, options: RemoveOptions, teardown: str | None
) -> list[str]:
    """Stop processes, and run the commands that precede a removal. Return the processes' names.

    Neither step can be undone, so both run only after a check that nothing else would prevent the
    removal.
    """
    config = await change.repo.config()
    pre_remove = settings.PRE_REMOVE.read(config)
    if not (options.stop or pre_remove or teardown):
        return []
    target, _ = await _load_and_check(change, worktree, options)
    stoppable = []
    if options.stop:
        stoppable = [
            o for o in (await read_occupancy(change, target, options)).occupants if o.stoppable
        ]
        for occupant in stoppable:
            await change.progress(f"Stopping {occupant}")
        await stop(stoppable)
    if teardown and has_unaccepted_code(config, target.branch, target.record):
        teardown = None
        change.warn(
            f"skipped commands.teardown in {worktree.id}, which may come from a fork and was never "
            "set up: the command could run that fork's code"
        )
    for name, command in (("worktreed.preRemove", pre_remove), ("commands.teardown", teardown)):
        if command and target.checkout and (cause := await _run(change, target, name, command)):
            if not options.force:
                last_resort = last_resort_hint(await read_occupancy(change, target, options))
                raise Failure(
                    Code.GIT_REMOVE_FAILED,
                    f"kept {worktree.id}: {name} failed: {cause}",
                    f"fix that command; {last_resort}",
                )
            change.warn(f"{name} failed in {worktree.id}: {cause}")
    return list(map(str, stoppable))


async def _run(change: ChangeContext, target: RemovalTarget, name: str, command: str) -> str | None:
    """Run the command in the worktree. Return why it failed, or None if it succeeded."""
    worktree = target.worktree
    await change.progress(f"Running {name} in {worktree.id}")
    shell = await shell_command(change, worktree, target.record, command)
    try:
        result = await run_program(
            shell.argv,
            cwd=worktree.path,
            env=shell.env,
            timeout=_COMMAND_TIMEOUT_S,
            umask=change.git.umask,
        )
    except TimeoutError:
        return f"it did not finish in {_COMMAND_TIMEOUT_S} s"
    return result.error_summary if result.status else None


async def _trash_worktree(
    change: ChangeContext,
    target: RemovalTarget,
    checked_stamp: list[tuple[int, int, int]],
    options: RemoveOptions,
    stopped: list[str],
) -> RemovedWorktree:
    worktree, branch = target.worktree, target.branch
    deletes_branch = options.delete_branch and branch is not None
    if deletes_branch and branch and target.bases.is_long_lived(branch):
        change.warn(f"kept the branch {branch}: a base branch is never deleted")
        deletes_branch = False
    if change.caller.sandboxed:
        change.warn("other processes cannot be seen from this sandbox, so none were checked for")
    was_here = is_within(str(change.repo.here), worktree.path)
    # A landing has recorded its own step, and a removal that nobody asked for gets no name.
    was_requested = not (options.is_automatic or options.landed)
    steps = [Removed(worktree.id, worktree.git_dir)] if was_requested else []
    for step in steps:
        await record_removal(change, step, "cleanup" if options.by_cleanup else "remove")
    try:
        entry, branch_deleted = await move_to_trash(
            change,
            target,
            checked_stamp,
            batch=change.batch if was_requested else None,
            change_name=None if options.is_automatic else change.name,
            deletes_branch=deletes_branch,
            forced=options.force,
        )
    except Failure:
        await forget_steps(change, *steps)
        raise
    if target.checkout:
        await warn_of_dependents(change, target.bases.config, target.checkout)
    if was_here:
        change.warn(
            f"this was run from inside {worktree.id}, which is now in the trash; "
            f"run further commands in {target.main.path}"
        )
    return RemovedWorktree(
        worktree.id, worktree.path, branch, worktree.head, branch_deleted, entry.name, stopped
    )
