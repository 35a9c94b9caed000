"""This module implements `undo`, which brings removed worktrees back from the trash.

It decides which trash entries to restore, and in which order. restore_from_trash.py restores each.
"""

from worktreed.base.errors import Code, Failure
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.lifecycle.remove import KeptWorktree, describe_kept
from worktreed.lifecycle.restore_from_trash import RestoredWorktree, restore
from worktreed.lifecycle.trash_lookup import SEE_LIST_HINT, entries_named, settled_entries


async def undo(
    change: ChangeContext, name: str | None, cwd: str
) -> tuple[list[RestoredWorktree], list[KeptWorktree]]:
    """Restore the named worktree or, without a name, all that the latest command removed.

    Return the worktrees that were restored, and those that had to stay in the trash.
    """
    # Crash recovery may finish an earlier `undo` that was interrupted. The worktrees that it puts
    # back still count as being in the trash here. Otherwise, a user who repeats the interrupted
    # `undo` would get the worktrees of the removal before that one.
    recovered = await recover(change)
    restored, not_restored = [], []
    async with change.journal.lock():
        entries = [*(entry for entry, _ in recovered.values()), *await settled_entries(change)]
        if name is not None:
            chosen = (await entries_named(change, entries, name, cwd))[:1]
        elif batch := next(filter(None, (entry.metadata.batch for entry in entries)), None):
            chosen = [entry for entry in entries if entry.metadata.batch == batch]
        else:
            raise Failure(Code.NOT_FOUND, "there is no removal to undo", SEE_LIST_HINT)
        # Restore outer worktrees first. Restoring a nested worktree creates its parent folders,
        # which would then be in the way of the outer one.
        for entry in sorted(chosen, key=lambda entry: entry.path):
            try:
                done = recovered.get(entry.name)
                restored.append(done[1] if done else await restore(change, entry))
            except (Failure, OSError) as error:
                not_restored.append(describe_kept(entry.metadata.id, entry.path, error))
    return restored, not_restored
