"""`undo`, and the upkeep of the trash: which entries a command means, and when they expire."""

import os
import time

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.config import Config
from worktreed.lifecycle import names
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.lifecycle.ignore_rules import update_excludes_or_warn
from worktreed.lifecycle.remove import KeptWorktree, kept
from worktreed.lifecycle.restore import RestoredWorktree, restore
from worktreed.lifecycle.trash import TrashItem
from worktreed.store.journal import Creating
from worktreed.worktrees import settings

_SEE_LIST = "`worktreectl trash list` shows what can be restored"


def keep_seconds(config: Config) -> float:
    return settings.TRASH_DAYS.read(config)


async def settled_items(change: ChangeContext) -> list[TrashItem]:
    """Newest first, less any that a removal or restore is still in the middle of."""
    operations = (await change.journal.open_operations()).values()
    busy = {op.trash_key for op in operations if not isinstance(op, Creating)}
    return [item for item in await read_in_thread(change.trash.items) if item.key not in busy]


async def named(
    change: ChangeContext, items: list[TrashItem], name: str, cwd: str
) -> list[TrashItem]:
    """By trash name, id, branch or path."""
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
    raise await names.unknown(change.git, name, not_found)


async def undo(
    change: ChangeContext, name: str | None, cwd: str
) -> tuple[list[RestoredWorktree], list[KeptWorktree]]:
    # Run again after a crash, it means the same worktrees, and not those of an earlier command.
    resumed = await recover(change)
    restored, left = [], []
    async with change.journal.lock():
        items = [*(item for item, _ in resumed.values()), *await settled_items(change)]
        if name is not None:
            chosen = (await named(change, items, name, cwd))[:1]
        elif batch := next(filter(None, (item.entry.batch for item in items)), None):
            chosen = [item for item in items if item.entry.batch == batch]
        else:
            raise Failure(Code.NOT_FOUND, "there is no removal to undo", _SEE_LIST)
        # Outer ones first, or a nested worktree's folders would stand in their way.
        for item in sorted(chosen, key=lambda item: item.path):
            try:
                done = resumed.get(item.name)
                restored.append(done[1] if done else await restore(change, item))
            except (Failure, OSError) as error:
                left.append(kept(item.entry.id, item.path, error))
    return restored, left


async def empty(change: ChangeContext, name: str | None, cwd: str) -> list[tuple[TrashItem, int]]:
    """Returns what was deleted for good, with its size."""
    async with change.journal.lock():
        items = await settled_items(change)
        chosen = items if name is None else await named(change, items, name, cwd)
        sizes = {item.key: await finish_in_thread(item.size) for item in chosen}
        doomed = await _doom(change, chosen)
    await _sweep(change)
    return [(item, sizes[item.key]) for item in doomed]


async def expire(change: ChangeContext, *, dry_run: bool = False) -> None:
    """A dry run only checks the setting, so that it fails where the real one would."""
    cutoff = time.time() - keep_seconds(await change.repo.config())
    if not dry_run and os.path.isdir(change.trash.directory):
        async with change.journal.lock():
            items = await settled_items(change)
            await _doom(change, [i for i in items if i.entry.removed_by_todays_clock < cutoff])
        await _sweep(change)


async def _doom(change: ChangeContext, items: list[TrashItem]) -> list[TrashItem]:
    """Returns those that are to be deleted: all but any that has another entry's files in it."""
    doomed = []
    for item in items:
        if inner := await read_in_thread(change.trash.holder_inside, item, items):
            change.warn(
                f"kept {item.name} in the trash: {inner} has the files of another removed "
                "worktree; undo both, or delete that folder"
            )
        else:
            await finish_in_thread(change.trash.doom, item.key)
            doomed.append(item)
    if any(item.entry.holder for item in doomed):
        await update_excludes_or_warn(change)
    return doomed


async def _sweep(change: ChangeContext) -> None:
    for problem in await finish_in_thread(change.trash.sweep):
        change.warn(problem)
