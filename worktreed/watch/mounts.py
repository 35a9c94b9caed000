"""Reads the mount table, and tells which paths are on a local file system.

Only a local file system raises an event for every change, so only there can a cache be trusted.
"""

import os
import re
import select
import sys
from functools import partial

import psutil

from worktreed.base.caches import cached_while_busy
from worktreed.base.paths import is_within

# Any other file system (NFS, SMB, 9p, virtiofs, FUSE) can be changed from its other side, which
# raises no event here.
_LOCAL_FILE_SYSTEMS = frozenset(
    "apfs bcachefs btrfs ecryptfs exfat ext2 ext3 ext4 f2fs hfs jfs nilfs2 ntfs3 overlay ramfs "
    "reiserfs rootfs tmpfs vfat xfs zfs".split()
)
_MOUNTINFO = "/proc/self/mountinfo"
_OCTAL = re.compile(rb"\\([0-7]{3})")


def read_mounts() -> dict[str, tuple[str, str]]:
    """Map each mount point to its file system's type and an id of the mount."""
    if sys.platform != "linux":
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


def _is_local_in(table: dict[str, tuple[str, str]], path: str) -> bool:
    while path not in table and path != "/":
        path = os.path.dirname(path).replace("//", "/")
    return path in table and table[path][0] in _LOCAL_FILE_SYSTEMS


class Mounts:
    """A cached mount table. It never touches a mount, so asking about a hung one cannot hang."""

    def __init__(self) -> None:
        self._poller = select.poll()
        if sys.platform == "linux":
            self._poller.register(os.open(_MOUNTINFO, os.O_RDONLY), select.POLLPRI)
        self._table = read_mounts()
        self._is_outdated = False
        # A verdict asks about every worktree of its repository, so the answers are kept.
        self._is_local = cached_while_busy(partial(_is_local_in, self._table))

    def changed_points(self) -> set[str]:
        """Return the paths where something has been mounted or unmounted since the last call."""
        # The kernel reports a change only once, so the flag stays set until a read has succeeded.
        self._is_outdated |= bool(self._poller.poll(0))
        if not self._is_outdated:
            return set()
        before, self._table = self._table, read_mounts()
        self._is_outdated = False
        self._is_local = cached_while_busy(partial(_is_local_in, self._table))
        return {point for point, _ in before.items() ^ self._table.items()}

    def is_local(self, path: str) -> bool:
        return self._is_local(path)

    def points_inside(self, directory: str) -> list[str]:
        """Return the mount points beneath a directory."""
        return [p for p in self._table if p != directory and is_within(p, directory)]
