"""Makes a reflink: a copy that shares its blocks with the original. This does blocking I/O."""

import contextlib
import fcntl
import os
import stat

from worktreed.system.libc import c_function
from worktreed.system.platform import IS_PORTABLE

# This is the number of Linux's ioctl.
_FICLONE = 0x40049409
# These are from the fcntl.h and clonefile.h of macOS.
_AT_FDCWD, _CLONE_NOOWNERCOPY = -2, 0x2


def create_reflink_or_empty(source: int, destination: str) -> bool:
    """Create `destination` as a reflink of the open file, and return whether that was possible.

    If it was not, the new file is empty, and only its owner can read it. Raise FileExistsError
    sooner than replace a file.
    """
    if IS_PORTABLE and _clone(source, destination):
        return True
    created = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if not IS_PORTABLE:
            with contextlib.suppress(OSError):
                fcntl.ioctl(created, _FICLONE, source)
                return True
        return False
    finally:
        os.close(created)


def _clone(source: int, destination: str) -> bool:
    """Call the form of macOS's `clonefile` that takes an open file. It creates the copy itself."""
    # A clone of a locked file would be locked too, and could then not be renamed or deleted.
    is_locked = getattr(os.fstat(source), "st_flags", 0) & (stat.UF_IMMUTABLE | stat.UF_APPEND)
    if is_locked or not (fclonefileat := c_function("fclonefileat")):
        return False
    return not fclonefileat(source, _AT_FDCWD, os.fsencode(destination), _CLONE_NOOWNERCOPY)
