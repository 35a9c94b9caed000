"""Keeps the mount table, and tells which paths are on a local file system.

Only a local file system raises an event for every change, so only there can a cache be trusted.
"""

import os
from functools import partial

from worktreed.base.caches import cached_while_busy
from worktreed.base.paths import is_within
from worktreed.system.mounts import MountChanges, read_mounts

# Any other file system (NFS, SMB, 9p, virtiofs, FUSE) can be changed from its other side, which
# raises no event here.
_LOCAL_FILE_SYSTEMS = frozenset(
    "apfs bcachefs btrfs ecryptfs exfat ext2 ext3 ext4 f2fs hfs jfs nilfs2 ntfs3 overlay ramfs "
    "reiserfs rootfs tmpfs vfat xfs zfs".split()
)


def _is_local_in(table: dict[str, tuple[str, str]], path: str) -> bool:
    while path not in table and path != "/":
        path = os.path.dirname(path).replace("//", "/")
    return path in table and table[path][0] in _LOCAL_FILE_SYSTEMS


class Mounts:
    """A cached mount table. It never touches a mount, so asking about a hung one cannot hang."""

    def __init__(self) -> None:
        self._changes = MountChanges()
        self._table = read_mounts()
        self._is_outdated = False
        # A verdict asks about every worktree of its repository, so the answers are kept.
        self._is_local = cached_while_busy(partial(_is_local_in, self._table))

    def changed_points(self) -> set[str]:
        """Return the paths where something has been mounted or unmounted since the last call."""
        # The kernel reports a change only once, so the flag stays set until a read has succeeded.
        self._is_outdated |= self._changes.may_have_happened()
        if not self._is_outdated:
            return set()
        before, self._table = self._table, read_mounts()
        self._is_outdated = False
        if self._table == before:
            return set()
        self._is_local = cached_while_busy(partial(_is_local_in, self._table))
        return {point for point, _ in before.items() ^ self._table.items()}

    def is_local(self, path: str) -> bool:
        return self._is_local(path)

    def points_inside(self, directory: str) -> list[str]:
        """Return the mount points beneath a directory."""
        return [p for p in self._table if p != directory and is_within(p, directory)]
