"""This module brings removed worktrees back from the trash, for `undo`.

It decides which trash entries to restore, and in which order. restore_from_trash.py restores each.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.crash_recovery import RestoredByName, recover
from worktreed.lifecycle.remove import KeptWorktree, describe_kept
from worktreed.lifecycle.restore_from_trash import RestoredWorktree, predict_restore, restore
from worktreed.lifecycle.trash import TrashEntry
from worktreed.lifecycle.trash_lookup import SEE_LIST_HINT, entries_named, settled_entries
from worktreed.store.journal import unfinished_move_warnings

RestoredAndKept = tuple[list[RestoredWorktree], list[KeptWorktree]]


@dataclass(frozen=True, slots=True)
class OpenTrash:
    """The trash as one `undo` sees it. In a dry run, nothing is really restored."""

    _change: ChangeContext
    # The newest entry comes first.
    entries: list[TrashEntry]
    _recovered: RestoredByName
    dry_run: bool

    async def choose(self, name: str | None, cwd: str) -> list[TrashEntry]:
        """Return the named entry or, without a name, those of the latest `remove` or `cleanup`."""
        if name is not None:
            return (await entries_named(self._change, self.entries, name, cwd))[:1]
        if batch := next(filter(None, (entry.metadata.batch for entry in self.entries)), None):
            if advice := await self._advice_on_later_move(batch):
                self._change.warn(f"`undo` alone only takes back the last removal; {advice}")
            return [entry for entry in self.entries if entry.metadata.batch == batch]
        advice = await self._advice_on_later_move(None)
        raise Failure(Code.NOT_FOUND, "there is no removal to undo", advice or SEE_LIST_HINT)

    async def _advice_on_later_move(self, batch: str | None) -> str | None:
        """Say how to undo the latest landing or sync, if it came after the removal of `batch`.

        Someone who types `undo` alone after a landing or a sync probably means that change.
        """
        with contextlib.suppress(Failure):
            for logged in reversed((await read_in_thread(self._change.log.read)).changes):
                if logged.batch == batch:
                    break
                if logged.command in ("land", "sync") and not logged.is_undone:
                    ids = abbreviated_list([step.id for step in logged.steps], 3)
                    return (
                        f"to take back `{logged.command}` of {ids}: worktreectl undo {logged.name}"
                    )
        return None

    def is_back(self, entry: TrashEntry) -> bool:
        """Return whether crash recovery has just put the entry's worktree back."""
        return entry.name in self._recovered

    async def restore(self, entry: TrashEntry) -> RestoredWorktree:
        if self.is_back(entry):
            return self._recovered[entry.name][1]
        return await (predict_restore if self.dry_run else restore)(self._change, entry)

    async def restore_all(self, chosen: list[TrashEntry]) -> RestoredAndKept:
        """Return the worktrees that were restored, and those that had to stay in the trash."""
        restored, not_restored = [], []
        # Restore outer worktrees first. Restoring a nested worktree creates its parent folders,
        # which would then be in the way of the outer one.
        for entry in sorted(chosen, key=lambda entry: entry.path):
            try:
                restored.append(await self.restore(entry))
            except (Failure, OSError) as error:
                not_restored.append(describe_kept(entry.metadata.id, entry.path, error))
        return restored, not_restored


@contextlib.asynccontextmanager
async def open_trash(change: ChangeContext, *, dry_run: bool = False) -> AsyncIterator[OpenTrash]:
    """Recover from any crash, and hold the repository's lock. A dry run does neither."""
    if dry_run:
        change.warn(*await unfinished_move_warnings(change.repo))
        yield OpenTrash(change, await settled_entries(change), {}, dry_run)
        return
    # Crash recovery may finish an earlier `undo` that was interrupted. The worktrees that it puts
    # back still count as being in the trash here. Otherwise, a user who repeats the interrupted
    # `undo` would get the worktrees of the removal before that one.
    recovered = await recover(change)
    async with change.journal.lock():
        entries = [*(entry for entry, _ in recovered.values()), *await settled_entries(change)]
        yield OpenTrash(change, entries, recovered, dry_run)


async def undo(change: ChangeContext, name: str | None, cwd: str) -> RestoredAndKept:
    """Restore the named worktree or, without a name, all that the latest command removed."""
    async with open_trash(change) as trash:
        return await trash.restore_all(await trash.choose(name, cwd))
