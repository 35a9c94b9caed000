"""Makes way for a new snapshot store when the old one is damaged or was deleted. Blocks."""

import glob
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from worktreed.base.deleting import move_without_replacing
from worktreed.rescue.objects import Objects

_SET_ASIDE_SUFFIX = "-damaged-"


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a full disk, a busy lock or a lack of permission, which may pass."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    lacks_its_schema = str(error).startswith(("no such table", "unsupported file format"))
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or lacks_its_schema


def note_that_store_exists(directory: str) -> None:
    """The mark lies outside the store, so that a deleted store can be told from a first one."""
    if not os.path.exists(mark := f"{directory}.created"):
        Path(mark).touch()


def make_way(directory: str, damage: str | None) -> str | None:
    """Move what is left of the store aside. Returns what to tell, unless there never was one."""
    if damage is None and next(Objects(directory).every(), None) is None:
        if not os.path.exists(f"{directory}.created"):
            return None
        return f"the snapshot store {directory} was deleted, and earlier snapshots went with it"
    parent, name = os.path.split(directory)
    prefix = f"{name}{_SET_ASIDE_SUFFIX}{time.strftime('%Y%m%d')}-"
    aside = tempfile.mkdtemp(prefix=prefix, dir=parent)
    # The folder of locks stays, because other processes hold those.
    for part in ("objects", "index.db-journal", "index.db"):
        if os.path.lexists(f"{directory}/{part}"):
            move_without_replacing(f"{directory}/{part}", f"{aside}/{part}")
    Objects(aside).initialise()
    return (
        f"the snapshot store was damaged ({damage or 'its index was gone'}), "
        f"so earlier snapshots were set aside in {aside}"
    )


def stores_set_aside(directory: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(directory)}{_SET_ASIDE_SUFFIX}*"))
