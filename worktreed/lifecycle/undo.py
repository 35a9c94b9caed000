"""This module implements `undo` and `trash empty`, and deletes trash entries that have expired.

It decides which entries a command applies to. restore_from_trash.py restores each one.
"""

import os
import time

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.config import Config
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.lifecycle.exclude_rules import update_excludes_or_warn
from worktreed.lifecycle.remove import KeptWorktree, describe_kept
from worktreed.lifecycle.restore_from_trash import RestoredWorktree, restore
from worktreed.lifecycle.trash import TrashItem
from worktreed.store.journal import Creating
from worktreed.worktrees import settings

_SEE_LIST = "`worktreectl trash list` shows what can be restored"


def retention_seconds(config: Config) -> float:
    return settings.TRASH_DAYS.read(config)


async def settled_items(change: ChangeContext) -> list[TrashItem]:
    """Return the trash entries, newest first, except those that are being removed or restored."""
    operations = (await change.journal.open_operations()).values()
    busy = {op.trash_key for op in operations if not isinstance(op, Creating)}
    return [item for item in await read_in_thread(change.trash.items) if item.key not in busy]


async def _items_named(
    change: ChangeContext, items: list[TrashItem], name: str, cwd: str
) -> list[TrashItem]:
    """Return the entries that match `name` as a trash name or, failing that, id, branch or path."""
    path = await read_in_thread(os.path.realpath, os.path.join(cwd, name)) if name else None
    for matches in (
        [item for item in items if name == item.name],
        [item for item in items if name == item.entry.id],
        [item for item in items if name == item.entry.branch],
        [item for item in items if path == item.path],
    ):
        if matches:
            return matches
    not_found = Failure(Code.NOT_FOUND, f"Worktree '{name}' not found in the trash", _SEE_LIST)
    raise await names.explain_not_found(change.git, name, not_found)


async def undo(
    change: ChangeContext, name: str | None, cwd: str
) -> tuple[list[RestoredWorktree], list[KeptWorktree]]:
    """Restore the named worktree or, without a name, all that the latest command removed.

    Return the worktrees that were restored, and those that had to stay in the trash.
    """
    # The entries that crash recovery restores stay among the candidates. An `undo` that is repeated
    # after a crash then means the same worktrees, and not those of an earlier command.
    recovered = await recover(change)
    restored, not_restored = [], []
    async with change.journal.lock():
        items = [*(item for item, _ in recovered.values()), *await settled_items(change)]
        if name is not None:
            chosen = (await _items_named(change, items, name, cwd))[:1]
        elif batch := next(filter(None, (item.entry.batch for item in items)), None):
            chosen = [item for item in items if item.entry.batch == batch]
        else:
            raise Failure(Code.NOT_FOUND, "there is no removal to undo", _SEE_LIST)
        # Restore outer worktrees first. Restoring a nested worktree creates its parent folders,
        # which would then block the outer one.
        for item in sorted(chosen, key=lambda item: item.path):
            try:
                done = recovered.get(item.name)
                restored.append(done[1] if done else await restore(change, item))
            except (Failure, OSError) as error:
                not_restored.append(describe_kept(item.entry.id, item.path, error))
    return restored, not_restored


async def empty(change: ChangeContext, name: str | None, cwd: str) -> list[tuple[TrashItem, int]]:
    """Permanently delete the named entries, or all. Return each one with its size in bytes."""
    async with change.journal.lock():
        items = await settled_items(change)
        chosen = items if name is None else await _items_named(change, items, name, cwd)
        sizes = {item.key: await finish_in_thread(item.size) for item in chosen}
        marked = await _mark_for_deletion(change, chosen)
    await _sweep(change)
    return [(item, sizes[item.key]) for item in marked]


async def expire(change: ChangeContext, *, dry_run: bool = False) -> None:
    """Permanently delete the entries that are older than `worktreed.trashDays`.

    A dry run only reads that setting, so that an invalid value fails it as it would a real run.
    """
    cutoff = time.time() - retention_seconds(await change.repo.config())
    if not dry_run and os.path.isdir(change.trash.directory):
        async with change.journal.lock():
            items = await settled_items(change)
            await _mark_for_deletion(
                change, [i for i in items if i.entry.corrected_removed_at < cutoff]
            )
        await _sweep(change)


async def _mark_for_deletion(change: ChangeContext, items: list[TrashItem]) -> list[TrashItem]:
    """Mark the entries for deletion, and return those that were marked.

    An entry is skipped if the files of another trash entry are inside its own.
    """
    marked = []
    for item in items:
        if inner := await read_in_thread(change.trash.holder_inside, item, items):
            change.warn(
                f"kept {item.name} in the trash: {inner} has the files of another removed "
                "worktree; undo both, or delete that folder"
            )
        else:
            await finish_in_thread(change.trash.mark_for_deletion, item.key)
            marked.append(item)
    if any(item.entry.holder for item in marked):
        await update_excludes_or_warn(change)
    return marked


async def _sweep(change: ChangeContext) -> None:
    for problem in await finish_in_thread(change.trash.sweep):
        change.warn(problem)
