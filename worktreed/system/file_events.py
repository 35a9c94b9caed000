"""Says whether the kernel's inotify is there to report changes to files, and what it allows."""

from worktreed.system.platform import IS_LINUX, IS_PORTABLE

# `WORKTREED_WATCHER=inotify` can be honoured wherever the kernel has inotify.
HAS_INOTIFY = IS_LINUX
PREFERS_INOTIFY = not IS_PORTABLE


def max_inotify_watches() -> int:
    """Return the kernel's limit on the watches of one user."""
    with open("/proc/sys/fs/inotify/max_user_watches", "rb") as limit:
        return int(limit.read())
