"""This module deletes trash entries for good: on `trash empty`, and once they have expired.

The trash keeps removed worktrees so that `undo` can restore them. Each has one entry there, which
expires after `worktreed.trashDays` (7 by default). An entry is marked for deletion under the
repository's lock. The slow deletion of its files follows without that lock.
"""

import os
import time

from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import expire_changes
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.kept_packs import release_packs
from worktreed.lifecycle.trash import TrashEntry
from worktreed.lifecycle.trash_lookup import entries_named, settled_entries
from worktreed.lifecycle.trash_size import measure
from worktreed.worktrees import settings


async def empty(change: ChangeContext, name: str | None, cwd: str) -> list[tuple[TrashEntry, int]]:
    """Permanently delete the named entries, or all. Return each one with its size in bytes."""
    async with change.journal.lock():
        entries = await settled_entries(change)
        chosen = entries if name is None else await entries_named(change, entries, name, cwd)
        sizes = await finish_in_thread(measure, chosen)
        marked = await _mark_for_deletion(change, chosen)
        await finish_in_thread(release_packs, change, None)
    await _sweep(change)
    return [(entry, sizes[entry.key]) for entry in marked]


async def expire(change: ChangeContext, *, dry_run: bool = False) -> None:
    """Permanently delete the entries that are older than `worktreed.trashDays`.

    A dry run only reads that setting, so that an invalid value fails it as it would a real run.
    """
    cutoff = time.time() - settings.TRASH_RETENTION_S.read(await change.repo.config())
    if not dry_run and any(map(os.path.isdir, (change.trash.directory, change.log.directory))):
        async with change.journal.lock():
            entries = await settled_entries(change)
            await _mark_for_deletion(
                change, [each for each in entries if each.metadata.corrected_removed_at < cutoff]
            )
            # A removal may be meant to free a full disk, so it does not depend on this write.
            try:
                await finish_in_thread(expire_changes, change, cutoff)
            except (Failure, OSError) as error:
                change.warn(f"old changes could not be forgotten: {describe(error)}")
        await _sweep(change)


async def _mark_for_deletion(change: ChangeContext, entries: list[TrashEntry]) -> list[TrashEntry]:
    """Mark the entries for deletion, and return those that were marked.

    A worktree on another file system is not moved into its entry, but into a holder: a trash folder
    near the place where it was. That holder may lie inside a second worktree that was removed
    later. The second worktree's entry is then skipped, because deleting it would also delete the
    first worktree's files.
    """
    marked = []
    for entry in entries:
        if holder := await read_in_thread(change.trash.holder_inside, entry, entries):
            change.warn(
                f"kept {entry.name} in the trash: {holder} has the files of another removed "
                "worktree; undo both, or delete that folder"
            )
        else:
            await finish_in_thread(change.trash.mark_for_deletion, entry.key)
            marked.append(entry)
    # git is made to ignore holders only for as long as an entry uses one.
    if any(entry.metadata.holder for entry in marked):
        await update_excludes_or_warn(change)
    return marked


async def _sweep(change: ChangeContext) -> None:
    for problem in await finish_in_thread(change.trash.sweep):
        change.warn(problem)
