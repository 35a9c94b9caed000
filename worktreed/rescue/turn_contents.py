"""This module tells eviction which saved contents a rewind of a recent turn would need.

The marks of turns (see `rewind/marks.py`) are files beside the store's database, so no row says
that a mark refers to a version. This code does blocking I/O.
"""

import contextlib
import os
import re
import time

from worktreed.base.paths import names_in

_RECENT_TURNS, _RECENT_S = 5, 86400
# A search for the ids works on a mark of any format, and even on a damaged one.
_BLOB_ID = re.compile(r'"([0-9a-f]{40})"')


def turn_marks_dir(store_dir: str) -> str:
    """Return the folder that has a folder of marks for each checkout."""
    return f"{store_dir}/turns"


def blobs_of_recent_turns(store_dir: str) -> set[str]:
    blobs: set[str] = set()
    for checkout in names_in(marks_dir := turn_marks_dir(store_dir)):
        numbers = sorted(map(int, filter(str.isdecimal, names_in(f"{marks_dir}/{checkout}"))))
        for path in (f"{marks_dir}/{checkout}/{number}" for number in numbers[-_RECENT_TURNS:]):
            with contextlib.suppress(OSError), open(path, encoding="latin-1") as mark:
                if time.time() - os.fstat(mark.fileno()).st_mtime < _RECENT_S:
                    blobs.update(_BLOB_ID.findall(mark.read()))
    return blobs
