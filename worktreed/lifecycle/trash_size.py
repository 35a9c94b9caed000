"""This module measures the trash, and warns when it has grown past `worktreed.trashSize`.

An entry's size is the space that deleting it would free. Measuring means reading the status of each
of its files, which `status` cannot afford. So sizes are remembered in the state directory, and an
entry is measured when it is first seen, and then once a day: its size changes only when a hard link
to one of its files is made or deleted elsewhere.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Failure, describe
from worktreed.base.locks import folder_lock
from worktreed.base.paths import names_in, read_text, state_dir
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list, disk_size, shell_word
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.runner import Git
from worktreed.lifecycle.directory_trees import freeable_bytes
from worktreed.lifecycle.trash import Trash, TrashEntry
from worktreed.store.journal import Journal, Removing, Restoring
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings

_REMEASURE_AFTER_S = 86400
_REREAD_AFTER_S = 3600
_MAX_NAMED_ENTRIES = 3


class TrashWarning(NamedTuple):
    """What to tell a person about a trash that is too large, and what they can do."""

    message: str
    hint: str


class _Remembered(Model):
    """The last measurement of one repository's trash. It is only a cache, so it has no format."""

    measured_at: float
    # This maps each entry's `_identity` to its size in bytes.
    sizes: dict[str, int]


def measure(entries: Sequence[TrashEntry]) -> dict[str, int]:
    """Return the bytes that deleting these entries would free, by key. This does blocking I/O.

    A file that several of them share counts for the newest, which is the last to expire.
    """
    oldest_first = sorted(entries, key=lambda entry: int(entry.key))
    sizes = freeable_bytes({entry.directory, entry.holder} for entry in oldest_first)
    return {entry.key: size for entry, size in zip(oldest_first, sizes, strict=True)}


async def trash_warning(repo: Repo, *, fresh: bool) -> TrashWarning | None:
    """Return a warning if the trash is too large. With `fresh`, measure every entry again."""
    common_dir = repo.here.common_dir
    try:
        # Every removal writes to the journal, so the trash cannot grow while this stays cached.
        sizes = await repo.cached_by_topics(
            cache_topics.STORE, _read_sizes, common_dir, fresh, time.time() // _REREAD_AFTER_S,
            only_latest=True,
        )  # fmt: skip
        if not sizes:
            return None
        setting = settings.TRASH_WARNING_SIZE
        level = setting.read_or(await repo.config(), setting.default_value)
        if sum(size for size, _ in sizes) <= level:
            return None
        # The trash can shrink without a write to the journal. On a local disk, listing it takes
        # less time than handing that to a thread.
        folder = Trash(Journal(common_dir)).directory
        is_local = repo.is_local(common_dir)
        keys = names_in(folder) if is_local else await read_in_thread(names_in, folder)
    except (Failure, OSError) as error:
        message = f"the size of the trash is unknown: {describe(error)}"
        return TrashWarning(message, "see `worktreectl trash list`")
    sizes = [(size, entry) for size, entry in sizes if entry.key in keys]
    if (total := sum(size for size, _ in sizes)) <= level:
        return None
    largest = [f"{entry.name} ({disk_size(size)})" for size, entry in sizes]
    command = f"worktreectl trash empty -C {shell_word((await repo.worktrees())[0].path)}"
    return TrashWarning(
        f"the trash holds {disk_size(total)}, which is over {setting.key}; largest first: "
        f"{abbreviated_list(largest, _MAX_NAMED_ENTRIES)}",
        f"to delete them all for good: `{command}`; add a name to delete only that one",
    )


async def _read_sizes(
    _git: Git, common_dir: str, fresh: bool, _period: float
) -> list[tuple[int, TrashEntry]]:
    """Return each entry with its size, largest first. `_period` makes a cached result expire."""
    journal = Journal(common_dir)
    if not (entries := await read_in_thread(Trash(journal).entries)):
        return []
    # The journal is read second, so that an entry that was still being filled is never remembered.
    operations = (await journal.open_operations()).values()
    busy = {each.trash_key for each in operations if isinstance(each, Removing | Restoring)}
    entries = [entry for entry in entries if entry.key not in busy]
    sizes = await finish_in_thread(_remembered_or_measured, common_dir, entries, fresh)
    return sorted(((sizes[_identity(e)], e) for e in entries), key=lambda each: -each[0])


def _remembered_or_measured(
    common_dir: str, entries: Collection[TrashEntry], fresh: bool
) -> dict[str, int]:
    folder = f"{state_dir()}/trash-sizes"
    file = f"{folder}/{hashlib.sha256(os.fsencode(common_dir)).hexdigest()[:32]}.json"
    known = _Remembered(time.time(), {})
    with contextlib.suppress(OSError, ValueError):
        stored = from_json(read_text(file) or "", _Remembered)
        if not fresh and abs(time.time() - stored.measured_at) < _REMEASURE_AFTER_S:
            known = stored
    if new := [entry for entry in entries if _identity(entry) not in known.sizes]:
        measured = measure(new)
        known.sizes |= {_identity(entry): measured[entry.key] for entry in new}
        # If the state directory cannot be written, the sizes are right all the same.
        with contextlib.suppress(OSError):
            os.makedirs(state_dir(), 0o700, exist_ok=True)
            os.makedirs(folder, 0o700, exist_ok=True)
            with folder_lock(folder):
                write_own_file(file, to_json(known).encode(), mode=0o600, durable=False)
    return known.sizes


def _identity(entry: TrashEntry) -> str:
    """Tell the entry from an earlier one with its key, which is used again after a deletion."""
    return f"{entry.name} {entry.metadata.removed_at} {entry.metadata.batch}"
