"""Removes worktrees: checks, --stop and preRemove, then the trash."""

from dataclasses import replace

from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.paths import is_within
from worktreed.base.programs import run_program
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import names
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.move_to_trash import admin_stamp, discard
from worktreed.lifecycle.occupants import stop
from worktreed.lifecycle.port_leases import variables_for
from worktreed.lifecycle.removal_checks import (
    RemoveOptions,
    Target,
    gather,
    identify,
    read_occupancy,
    refusal,
)
from worktreed.worktrees import settings
from worktreed.worktrees.layout import find_worktree
from worktreed.worktrees.ports import offset_of

_PRE_REMOVE_DEADLINE_S = 600


class RemovedWorktree(Model):
    id: str
    path: str
    branch: str | None
    head: str | None
    branch_deleted: bool
    # What `undo` takes to restore this very removal.
    trash_name: str
    stopped: list[str]


class KeptWorktree(Model):
    id: str
    path: str | None
    code: Code
    message: str
    hint: str


def kept(id: str, path: str | None, error: Failure | OSError) -> KeptWorktree:
    failure = as_failure(error)
    return KeptWorktree(id, path, failure.code, failure.message, failure.hint)


async def find(change: ChangeContext, name: str, cwd: str) -> Worktree:
    worktrees = await change.repo.worktrees()
    try:
        return await read_in_thread(find_worktree, worktrees, name, cwd)
    except Failure as failure:
        if failure.code is Code.NOT_FOUND:
            raise await names.unknown(change.git, name, failure) from None
        raise


async def remove(
    change: ChangeContext, worktree: Worktree, terms: RemoveOptions, removed: list[RemovedWorktree]
) -> None:
    """With --force, the worktrees nested in it go first, each as an entry of its own.

    Each is added to `removed` as it goes, so that a later failure does not hide it.
    """
    stopped = await _prepare(change, worktree, terms)
    async with change.journal.lock():
        checked = await read_in_thread(admin_stamp, worktree.git_dir)
        target = await identify(change, worktree.git_dir)
        same_place = (target.worktree.path, target.worktree.token) == (
            worktree.path,
            worktree.token,
        )
        chosen_for = (worktree.head, worktree.branch)
        if not same_place or (
            terms.sweeping and (target.worktree.head, target.worktree.branch) != chosen_for
        ):
            raise Failure(
                Code.IN_USE, f"kept {worktree.id}: it changed while being checked", "try again"
            )
        await _check(change, target, replace(terms, stop=False))
        inner = [await identify(change, nested.git_dir) for nested in target.nested]
        for nested in sorted(inner, key=lambda each: each.worktree.path, reverse=True):
            stamp = await read_in_thread(admin_stamp, nested.worktree.git_dir)
            removed.append(await _discard(change, nested, stamp, RemoveOptions(), []))
        removed.append(await _discard(change, target, checked, terms, stopped))


async def _check(change: ChangeContext, target: Target, terms: RemoveOptions) -> None:
    if not terms.force and (refused := refusal(await gather(change, target, terms), terms)):
        raise refused


async def _prepare(change: ChangeContext, worktree: Worktree, terms: RemoveOptions) -> list[str]:
    """The steps that cannot be undone. They wait until nothing else stands in the way."""
    command = settings.PRE_REMOVE.read(await change.repo.config())
    if not (terms.stop or command):
        return []
    target = await identify(change, worktree.git_dir)
    await _check(change, target, terms)
    stoppable = []
    if terms.stop:
        stoppable = [
            o for o in (await read_occupancy(change, target, terms)).occupants if o.stoppable
        ]
        for occupant in stoppable:
            await change.progress(f"Stopping {occupant}")
        await stop(stoppable)
    if command and target.checkout and (cause := await _pre_remove(change, target, command)):
        if not terms.force:
            raise Failure(
                Code.GIT_REMOVE_FAILED,
                f"kept {worktree.id}: worktreed.preRemove failed: {cause}",
                "mend that command; --force goes on without it",
            )
        change.warn(f"worktreed.preRemove failed in {worktree.id}: {cause}")
    return list(map(str, stoppable))


async def _pre_remove(change: ChangeContext, target: Target, command: str) -> str | None:
    worktree = target.worktree
    await change.progress(f"Running worktreed.preRemove in {worktree.id}")
    env = {**change.git.env, **variables_for(worktree, offset_of(worktree, target.record))}
    try:
        done = await run_program(
            ["/bin/sh", "-c", command],
            cwd=worktree.path,
            env=env,
            timeout=_PRE_REMOVE_DEADLINE_S,
            umask=change.git.umask,
        )
    except TimeoutError:
        return f"it did not finish in {_PRE_REMOVE_DEADLINE_S} s"
    return done.complaint if done.status else None


async def _discard(
    change: ChangeContext,
    target: Target,
    checked: list[tuple[int, int, int]],
    terms: RemoveOptions,
    stopped: list[str],
) -> RemovedWorktree:
    worktree, branch = target.worktree, target.branch
    deletes_branch = terms.delete_branch and branch is not None
    if deletes_branch and branch and target.bases.is_long_lived(branch):
        change.warn(f"kept the branch {branch}: a base branch is never deleted")
        deletes_branch = False
    if change.caller.sandboxed:
        change.warn("other processes cannot be seen from this sandbox, so none were checked for")
    was_here = is_within(str(change.repo.here), worktree.path)
    item, branch_deleted = await discard(
        change,
        target,
        checked,
        batch=change.batch,
        deletes_branch=deletes_branch,
        forced=terms.force,
    )
    if was_here:
        change.warn(
            f"this was run from inside {worktree.id}; go on, or undo, in {target.main.path}"
        )
    return RemovedWorktree(
        worktree.id, worktree.path, branch, worktree.head, branch_deleted, item.name, stopped
    )
