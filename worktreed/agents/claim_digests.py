"""Computes digests of files and of git settings, so that a later change can be detected.

A claim, which says that a process is working in a checkout, stores these digests. A later verdict
compares them with the current ones. Reading a file is blocking I/O.
"""

import contextlib
import functools
import hashlib
import os
import re

from worktreed.base.paths import open_regular
from worktreed.git.config import Config
from worktreed.tracking.dirty_files import Stamp

MAX_DIGESTED_FILE_BYTES = 16 << 20
# These settings change what git does in every worktree, and daily work leaves them alone.
_SHARED_SETTING = re.compile(r"(core|extensions|user)\.[^.]+|remote\..*\.(push)?url")


@functools.lru_cache(4096)
def content_digest(path: str, stamp: Stamp) -> str | None:
    """Return a digest of a file or of a link's target, or None if it is too large or unreadable.

    The digest keeps a file that was saved unchanged from counting as an edit. `stamp` holds the
    file's size and times, so a cached digest is not reused after the file changes.
    """
    if stamp[0] <= MAX_DIGESTED_FILE_BYTES:
        with contextlib.suppress(OSError):
            if os.path.islink(path):
                return _digest(os.readlink(path))
            if os.path.isfile(path):
                with open_regular(path) as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return None


def config_digests(config: Config) -> dict[str, str]:
    return {
        key: _digest(values[-1])
        for key, values in config.set_by_repository.items()
        if _SHARED_SETTING.fullmatch(key)
    }


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
