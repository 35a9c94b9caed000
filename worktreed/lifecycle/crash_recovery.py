"""This module finishes or undoes the operations that a killed command left in the journal.

The journal records each operation before it starts (see store/journal.py). Every command that
changes a repository's worktrees calls `recover` first.
"""

import os

import anyio

from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.tasks import read_in_thread
from worktreed.lifecycle import (
    branch_move,
    carry,
    create,
    move_to_trash,
    restore_from_trash,
    rewind,
    rollback,
)
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import mark_restored
from worktreed.lifecycle.trash import TrashEntry
from worktreed.store.journal import Creating, Moving, Operation, Removing, Rewinding

RestoredByName = dict[str, tuple[TrashEntry, restore_from_trash.RestoredWorktree]]


async def recover(change: ChangeContext) -> RestoredByName:
    """Finish or undo each interrupted operation, and tell the caller of it in a warning.

    Return the worktrees that were put back in place, keyed by their names in the trash.
    """
    restored: RestoredByName = {}
    if not await change.journal.open_operations():
        return restored
    async with change.journal.lock():
        operations = (await change.journal.open_operations()).items()
        # Creates go last, because the rollback of a create may have started a removal of its
        # worktree, which must be dealt with first.
        for key, operation in sorted(operations, key=lambda row: isinstance(row[1], Creating)):
            try:
                with anyio.CancelScope(shield=True):
                    outcome = await _recover_operation(change, key, operation, restored)
            except (Failure, OSError) as error:
                # The operation stays in the journal for a later attempt. Its failure must not stop
                # changes to all the other worktrees.
                outcome = f"an interrupted command could not be completed yet: {error}"
                outcome += f"; {error.hint}" if isinstance(error, Failure) else ""
            if outcome:
                log.info("journal.recovered", outcome=outcome)
                change.warn(outcome)
    return restored


async def _recover_operation(
    change: ChangeContext, key: str, operation: Operation, restored: RestoredByName
) -> str | None:
    """Recover one operation. Return a message for the user, or None if there is nothing to say."""
    if isinstance(operation, Creating):
        with change.journal.try_take_own_lock(key) as lock_fd:
            # If the create's lock cannot be taken, the create is still running.
            return (
                None if lock_fd is None else await _recover_create(change, key, operation, lock_fd)
            )
    if isinstance(operation, Moving):
        return await branch_move.recover_move(change, key, operation)
    if isinstance(operation, Rewinding):
        return await rewind.recover_rewind(change, key, operation)
    if isinstance(operation, Removing):
        entry = await read_in_thread(change.trash.get, operation.trash_key)
        removed = await move_to_trash.recover_removal(change, operation.trash_key)
        if entry and not removed:
            await mark_restored(change, entry)
            metadata, path = entry.metadata, entry.path
            restored[entry.name] = (
                entry,
                restore_from_trash.RestoredWorktree(
                    metadata.id, path, metadata.branch, metadata.head
                ),
            )
        return f"an interrupted removal was {'finished' if removed else 'undone'}"
    if not (finished := await restore_from_trash.recover_restore(change, operation)):
        return None
    restored[finished[0].name] = finished
    return f"the interrupted restore of {finished[1].id} was finished"


async def _recover_create(
    change: ChangeContext, token: str, operation: Creating, lock_fd: int
) -> str:
    name = os.path.basename(change.journal.resolve(operation.path))
    git_dir = await read_in_thread(rollback.find_admin_dir, change, token)
    if operation.carries_from:
        await carry.release_killed_carry(change, token, operation.carries_from)
    if git_dir and rollback.is_checked_out(git_dir):
        if not operation.carries_from:
            await create.finish(change, token, operation)
            return f"the interrupted creation of {name} was finished, perhaps without its hook"
        if outcome := await carry.recover_carry(change, token, operation, lock_fd, git_dir):
            await create.finish(change, token, operation)
            return f"the interrupted creation of {name} was finished: {outcome}"
    entry = await rollback.roll_back(change, token, operation)
    where = f"; the files that were in it are in the trash, as {entry.name}" if entry else ""
    carried = ", and the changes to carry are where they were" if operation.carries_from else ""
    return f"the interrupted creation of {name} was undone{carried}{where}"
