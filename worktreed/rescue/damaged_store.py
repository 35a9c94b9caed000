"""This module clears the way for a new snapshot store when the old one is damaged or deleted.

What is left of a damaged store is moved to a folder beside it, and never deleted. These functions
do blocking I/O.
"""

import glob
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from worktreed.base.deleting import move_without_replacing
from worktreed.rescue.objects import LooseObjects

_SET_ASIDE_SUFFIX = "-damaged-"


def is_damage(error: sqlite3.Error) -> bool:
    """Return whether the error means that the database is damaged.

    A full disk, a busy lock and a lack of permission do not count, because they may be temporary.
    """
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    lacks_its_schema = str(error).startswith(("no such table", "unsupported file format"))
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or lacks_its_schema


def note_that_store_exists(directory: str) -> None:
    """Create a marker file outside the store, so that a deleted store differs from a first run."""
    if not os.path.exists(marker := f"{directory}.created"):
        Path(marker).touch()


def set_store_aside(directory: str, damage: str | None) -> str | None:
    """Move what is left of the store aside, and return a notice that tells the user so.

    Return None if there never was a store. `damage` is SQLite's error, or None if the database was
    missing or empty.
    """
    if damage is None and next(LooseObjects(directory).all_ids(), None) is None:
        if not os.path.exists(f"{directory}.created"):
            return None
        return f"the snapshot store {directory} was deleted, and earlier snapshots went with it"
    parent, name = os.path.split(directory)
    prefix = f"{name}{_SET_ASIDE_SUFFIX}{time.strftime('%Y%m%d')}-"
    aside = tempfile.mkdtemp(prefix=prefix, dir=parent)
    # The `locks` folder stays in place, because other processes may hold locks in it.
    for part in ("objects", "index.db-journal", "index.db"):
        if os.path.lexists(f"{directory}/{part}"):
            move_without_replacing(f"{directory}/{part}", f"{aside}/{part}")
    LooseObjects(aside).initialise()
    return (
        f"the snapshot store was damaged ({damage or 'its index was gone'}), "
        f"so earlier snapshots were set aside in {aside}"
    )


def stores_set_aside(directory: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(directory)}{_SET_ASIDE_SUFFIX}*"))
