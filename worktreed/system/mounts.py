"""Reads the mount table, and tells when to read it again. Nothing here touches a mount."""

import os
import re
import select

import psutil

from worktreed.system.platform import IS_PORTABLE

_MOUNTINFO = "/proc/self/mountinfo"
_OCTAL = re.compile(rb"\\([0-7]{3})")


def read_mounts() -> dict[str, tuple[str, str]]:
    """Map each mount point to its file system's type and an id of the mount."""
    if IS_PORTABLE:
        return {m.mountpoint: (m.fstype, m.device) for m in psutil.disk_partitions(all=True)}
    # psutil is not used on Linux, because its table has no ids and so cannot tell one bind mount
    # from the next.
    mounts = {}
    with open(_MOUNTINFO, "rb") as table:
        for fields in (line.split(b" ") for line in table):
            point = _OCTAL.sub(lambda digits: bytes([int(digits[1], 8)]), fields[4])
            kind = fields[fields.index(b"-") + 1]
            mounts[os.fsdecode(point)] = os.fsdecode(kind), os.fsdecode(b" ".join(fields[:4]))
    return mounts


class MountChanges:
    """Linux reports each change of the table. Elsewhere, a change must always be assumed.

    A table that is even a second old could take a network mount for a local disk.
    """

    def __init__(self) -> None:
        self._poller = select.poll()
        if not IS_PORTABLE:
            self._poller.register(os.open(_MOUNTINFO, os.O_RDONLY), select.POLLPRI)

    def may_have_happened(self) -> bool:
        """Return whether the table may have changed since this last returned True."""
        return IS_PORTABLE or bool(self._poller.poll(0))
