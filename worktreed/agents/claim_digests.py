"""Digests of files and git settings, which a claim stores and a later verdict compares. Blocks."""

import contextlib
import functools
import hashlib
import os
import re

from worktreed.base.paths import open_regular
from worktreed.git.config import Config
from worktreed.tracking.dirty_files import Stamp

MAX_DIGESTED = 16 << 20
# Settings that change what git does in every worktree, and that daily work leaves alone.
_SHARED_SETTING = re.compile(r"(core|extensions|user)\.[^.]+|remote\..*\.(push)?url")


@functools.lru_cache(4096)
def content_digest(path: str, stamp: Stamp) -> str | None:
    """With it, saving a file unchanged is no edit."""
    if stamp[0] <= MAX_DIGESTED:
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
        for key, values in config.shared.items()
        if _SHARED_SETTING.fullmatch(key)
    }


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
