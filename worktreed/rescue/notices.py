"""This module records recent gaps in protection, so that `verdict` and `doctor` can report them.

A gap in protection is a time when the guard or the snapshots did not do their job: for example, a
command could not be parsed, or the snapshot store was damaged. Notices are kept in `notices.json`
and not in that store, because some of them are about the store. These functions do blocking I/O.
"""

import contextlib
import os
import time

from worktreed.base.atomic_write import write_own_file
from worktreed.base.error_boundaries import error_boundary
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, from_json, to_json

_MAX_NOTICES = 50


class Notice(Model):
    """A description of one gap in protection."""

    # This is the root of the checkout that the notice concerns, or None if it concerns them all.
    root: str | None
    message: str
    time: float


def _path() -> str:
    return f"{state_dir()}/notices.json"


def _read_all() -> list[Notice]:
    with contextlib.suppress(OSError, ValueError):
        if text := read_text(_path()):
            return from_json(text, list[Notice])
    return []


def post_notice(root: str | None, message: str) -> None:
    """Record a notice, in place of any earlier one with the same root and message.

    The message must not quote a command, because a command may hold a secret. A failure to record
    the notice is logged and not raised.
    """
    with error_boundary("notice"):
        os.makedirs(state_dir(), 0o700, exist_ok=True)
        with folder_lock(state_dir()):
            others = [each for each in _read_all() if (each.root, each.message) != (root, message)]
            notices = [*others, Notice(root, message, time.time())][-_MAX_NOTICES:]
            write_own_file(_path(), to_json(notices).encode())


def recent_notices(root: str | None, max_age_s: float) -> list[Notice]:
    """Return the recent notices that concern this checkout or all checkouts, oldest first."""
    return [
        notice
        for notice in _read_all()
        if notice.root in (None, root) and abs(time.time() - notice.time) < max_age_s
    ]
