"""Finishes or undoes what a killed command left. Every change starts here."""

import os

import anyio

from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.discovery import git_dir_named_by
from worktreed.lifecycle import create, discard, restore
from worktreed.lifecycle.change import Change
from worktreed.lifecycle.checks import identify
from worktreed.lifecycle.trash import Item
from worktreed.store.journal import Creating, Operation, Removing

Resumed = dict[str, tuple[Item, restore.Restored]]


async def recover(change: Change) -> Resumed:
    """Returns the worktrees that it put back, by trash name."""
    resumed: Resumed = {}
    if not await change.journal.open_operations():
        return resumed
    async with change.journal.lock():
        for key, operation in (await change.journal.open_operations()).items():
            try:
                with anyio.CancelScope(shield=True):
                    outcome = await _resolve(change, key, operation, resumed)
            except (Failure, OSError) as error:
                # It stays in the journal, and must not keep every other worktree from changing.
                outcome = f"an interrupted command could not be completed yet: {error}"
            if outcome:
                log.info("journal.recovered", outcome=outcome)
                change.warn(outcome)
    return resumed


async def _resolve(change: Change, key: str, operation: Operation, resumed: Resumed) -> str | None:
    if isinstance(operation, Creating):
        with change.journal.running(key) as abandoned:
            return None if abandoned is None else await _resolve_create(change, key, operation)
    if isinstance(operation, Removing):
        item = await read_in_thread(change.trash.get, operation.trash_key)
        removed = await discard.resolve(change, operation.trash_key)
        if item and not removed:
            entry, path = item.entry, change.journal.resolve(item.entry.path)
            resumed[item.name] = item, restore.Restored(entry.id, path, entry.branch, entry.head)
        return f"an interrupted removal was {'finished' if removed else 'undone'}"
    if not (finished := await restore.resolve(change, operation)):
        return None
    resumed[finished[0].name] = finished
    return f"the interrupted restore of {finished[1].id} was finished"


async def _resolve_create(change: Change, token: str, operation: Creating) -> str:
    path = change.journal.resolve(operation.path)
    name = os.path.basename(path)
    git_dir = await read_in_thread(create.admin_of, change, token)
    # git writes the index last, so with one the checkout is whole, and may be in use by now.
    if git_dir and os.path.exists(f"{git_dir}/index"):
        await create.finish(change, token, operation)
        return f"the interrupted creation of {name} was finished, perhaps without its hook"
    # Nobody watched over a half-made tree since the crash, so what is in it is not ours to delete.
    if git_dir and git_dir_named_by(path) == git_dir and names_in(path) != [".git"]:
        await finish_in_thread(create.unlock, git_dir, token)
        stamp = await read_in_thread(discard.admin_stamp, git_dir)
        target = await identify(change, git_dir, recovering=True)
        await discard.discard(change, target, stamp, deletes_branch=False, batch=None)
    await create.roll_back(change, token, operation)
    return f"the interrupted creation of {name} was undone"
