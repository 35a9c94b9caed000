"""Says which descriptors this process has open, and which kinds it can open."""

import contextlib
import os

from worktreed.system.platform import IS_PORTABLE


def open_descriptors() -> set[int]:
    """Return this process's descriptors, and perhaps one that was used to list them."""
    descriptors = {0, 1, 2}
    # Linux without /proc mounted has no such listing.
    with contextlib.suppress(OSError):
        descriptors.update(map(int, os.listdir("/dev/fd")))
    return descriptors


def can_open_pidfd() -> bool:
    """Other systems than Linux, old kernels and some sandboxes have no pidfd."""
    if not IS_PORTABLE:
        with contextlib.suppress(AttributeError, OSError):
            os.close(os.pidfd_open(os.getpid()))
            return True
    return False
