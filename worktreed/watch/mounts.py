"""The mount table, and which file systems report every change."""

import os
import re
import select
import sys

import psutil

from worktreed.base.paths import is_within

# Anything else (NFS, SMB, 9p, virtiofs, FUSE) can be changed from a side that raises no event.
_LOCAL = frozenset(
    "apfs bcachefs btrfs ecryptfs exfat ext2 ext3 ext4 f2fs hfs jfs nilfs2 ntfs3 overlay ramfs "
    "reiserfs rootfs tmpfs vfat xfs zfs".split()
)
_MOUNTINFO = "/proc/self/mountinfo"
_OCTAL = re.compile(rb"\\([0-7]{3})")


def read_mounts() -> dict[str, tuple[str, str]]:
    """Each mount point's file system type and an id of the mount."""
    if sys.platform != "linux":
        return {m.mountpoint: (m.fstype, m.device) for m in psutil.disk_partitions(all=True)}
    # Not psutil, whose table has no ids and so cannot tell one bind mount from the next.
    mounts = {}
    with open(_MOUNTINFO, "rb") as table:
        for fields in (line.split(b" ") for line in table):
            point = _OCTAL.sub(lambda digits: bytes([int(digits[1], 8)]), fields[4])
            kind = fields[fields.index(b"-") + 1]
            mounts[os.fsdecode(point)] = os.fsdecode(kind), os.fsdecode(b" ".join(fields[:4]))
    return mounts


class Mounts:
    """Answers from the table alone, so that asking about a hung mount cannot hang."""

    def __init__(self) -> None:
        self._poller = select.poll()
        if sys.platform == "linux":
            self._poller.register(os.open(_MOUNTINFO, os.O_RDONLY), select.POLLPRI)
        self._table = read_mounts()
        self._is_outdated = False

    def moved_points(self) -> set[str]:
        """Where something has been mounted or unmounted since the last call."""
        # The kernel tells of a change only once, so the notice must outlast a read that fails.
        self._is_outdated |= bool(self._poller.poll(0))
        if not self._is_outdated:
            return set()
        before, self._table = self._table, read_mounts()
        self._is_outdated = False
        return {point for point, _ in before.items() ^ self._table.items()}

    def is_local(self, path: str) -> bool:
        while path not in self._table and path != "/":
            path = os.path.dirname(path).replace("//", "/")
        return path in self._table and self._table[path][0] in _LOCAL

    def inside(self, directory: str) -> list[str]:
        return [p for p in self._table if p != directory and is_within(p, directory)]
