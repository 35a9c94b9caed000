"""Makes temporary files that have no name on disk, so that a crash leaves nothing behind."""

import os
from typing import IO, TYPE_CHECKING

from worktreed.base.late_imports import LateModule
from worktreed.system.platform import IS_PORTABLE

if TYPE_CHECKING:
    import tempfile
else:
    tempfile = LateModule("tempfile")


def anonymous_file() -> IO[bytes]:
    """Return a temporary file that has no name on disk, and is held in memory where possible."""
    # Not every Python for Linux has `memfd_create`: conda's does not.
    if not IS_PORTABLE and hasattr(os, "memfd_create"):
        return open(os.memfd_create("worktreed"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def inherited_path(fd: int) -> str:
    """Return the path at which a child that inherits this descriptor can open its file.

    On macOS, opening the path duplicates the descriptor, so the child shares our offset. Seek to
    the start first, unless the child maps the file as git does its index.
    """
    return f"/dev/fd/{fd}" if IS_PORTABLE else f"/proc/self/fd/{fd}"
