"""Finishes or undoes what a killed command left. Every change starts here."""

import os

import anyio

from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.tasks import read_in_thread
from worktreed.lifecycle import create, move_to_trash, restore, rollback
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.trash import TrashItem
from worktreed.store.journal import Creating, Operation, Removing

Resumed = dict[str, tuple[TrashItem, restore.RestoredWorktree]]


async def recover(change: ChangeContext) -> Resumed:
    """Returns the worktrees that it put back, by trash name."""
    resumed: Resumed = {}
    if not await change.journal.open_operations():
        return resumed
    async with change.journal.lock():
        operations = (await change.journal.open_operations()).items()
        # Creates go last, since undoing one may have begun a removal of its worktree.
        for key, operation in sorted(operations, key=lambda row: isinstance(row[1], Creating)):
            try:
                with anyio.CancelScope(shield=True):
                    outcome = await _resolve(change, key, operation, resumed)
            except (Failure, OSError) as error:
                # It stays in the journal, and must not keep every other worktree from changing.
                outcome = f"an interrupted command could not be completed yet: {error}"
                outcome += f"; {error.hint}" if isinstance(error, Failure) else ""
            if outcome:
                log.info("journal.recovered", outcome=outcome)
                change.warn(outcome)
    return resumed


async def _resolve(
    change: ChangeContext, key: str, operation: Operation, resumed: Resumed
) -> str | None:
    if isinstance(operation, Creating):
        with change.journal.running(key) as abandoned:
            return None if abandoned is None else await _resolve_create(change, key, operation)
    if isinstance(operation, Removing):
        item = await read_in_thread(change.trash.get, operation.trash_key)
        removed = await move_to_trash.resolve(change, operation.trash_key)
        if item and not removed:
            entry, path = item.entry, item.path
            resumed[item.name] = (
                item,
                restore.RestoredWorktree(entry.id, path, entry.branch, entry.head),
            )
        return f"an interrupted removal was {'finished' if removed else 'undone'}"
    if not (finished := await restore.resolve(change, operation)):
        return None
    resumed[finished[0].name] = finished
    return f"the interrupted restore of {finished[1].id} was finished"


async def _resolve_create(change: ChangeContext, token: str, operation: Creating) -> str:
    name = os.path.basename(change.journal.resolve(operation.path))
    git_dir = await read_in_thread(rollback.admin_of, change, token)
    if git_dir and rollback.is_checked_out(git_dir):
        await create.finish(change, token, operation)
        return f"the interrupted creation of {name} was finished, perhaps without its hook"
    item = await rollback.roll_back(change, token, operation)
    where = f"; the files that were in it are in the trash, as {item.name}" if item else ""
    return f"the interrupted creation of {name} was undone{where}"
