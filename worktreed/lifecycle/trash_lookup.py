"""This module finds the trash entries that a command applies to.

The trash keeps removed worktrees so that `undo` can restore them. Each has one entry there.
"""

import os

from worktreed.base.disk_spelling import real_path, repository_ignores_case
from worktreed.base.errors import Code, Failure
from worktreed.base.spelling import fold_name
from worktreed.base.suggestions import hint_with_suggestion
from worktreed.base.tasks import read_in_thread
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.trash import TrashEntry
from worktreed.store.journal import Removing, Restoring

SEE_LIST_HINT = "`worktreectl trash list` shows what can be restored"


async def settled_entries(change: ChangeContext) -> list[TrashEntry]:
    """Return the trash entries, newest first, except those that are being removed or restored."""
    operations = (await change.journal.open_operations()).values()
    busy = {op.trash_key for op in operations if isinstance(op, Removing | Restoring)}
    return [entry for entry in await read_in_thread(change.trash.entries) if entry.key not in busy]


async def entries_named(
    change: ChangeContext, entries: list[TrashEntry], name: str, cwd: str
) -> list[TrashEntry]:
    """Return the entries that match `name` as a trash name or, failing that, id, branch or path."""
    path = await read_in_thread(real_path, os.path.join(cwd, name)) if name else None
    # The folder is gone, so the disk cannot say how the path's end was spelled.
    ignores_case = await read_in_thread(repository_ignores_case, change.repo_location.common_dir)
    folded = fold_name(path) if path and ignores_case else None
    for matches in (
        [entry for entry in entries if name == entry.name],
        [entry for entry in entries if name == entry.metadata.id],
        [entry for entry in entries if name == entry.metadata.branch],
        [entry for entry in entries if path == entry.path],
        [entry for entry in entries if folded == fold_name(entry.path)],
    ):
        if matches:
            return matches
    known = (each for e in entries for each in (e.metadata.id, e.metadata.branch, e.name) if each)
    hint = await read_in_thread(hint_with_suggestion, name, known, SEE_LIST_HINT)
    not_found = Failure(Code.NOT_FOUND, f"Worktree '{name}' not found in the trash", hint)
    raise await names.explain_not_found(change.git, name, not_found)
