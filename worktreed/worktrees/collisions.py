"""This module decides which parts of two worktrees' work can affect a merge of the two.

Those paths are called *contested*. If there are none, the merge cannot conflict and need not be
tried. Otherwise a trial merge needs only the contested files, and its outcome holds until one of
them changes.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterable

from worktreed.base.paths import open_regular, path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.trial_conflicts import MergeSide
from worktreed.worktrees.work import LARGE_BYTES, Work

_ATTRIBUTES = ".gitattributes"


def may_collide(one: Work, other: Work) -> bool:
    """Return False if no path is contested. This is much quicker than listing those paths."""
    return not (
        one.changes.keys().isdisjoint(other.changes.keys())
        and one.changes.keys().isdisjoint(other.folders)
        and other.changes.keys().isdisjoint(one.folders)
        and one.emptied.isdisjoint(other.folders)
        and other.emptied.isdisjoint(one.folders)
    )


def contested_paths(ours: Work, theirs: Work) -> frozenset[str]:
    """Return those of our paths that can affect a merge with their work."""
    contested = ours.changes.keys() & theirs.changes.keys()
    # One side has a file where the other has a folder.
    contested |= ours.changes.keys() & theirs.folders
    contested.update(_beneath(ours.changes, theirs.changes.keys() & ours.folders))
    # git moves what we put into a folder that they have renamed.
    contested.update(_beneath(ours.changes, theirs.emptied & ours.folders))
    # Any deleted file may have been renamed to any added one. So once one of either is contested,
    # or they work in a folder that we may have renamed, all of them matter.
    if ours.deleted and (
        not contested.isdisjoint(ours.deleted)
        or not contested.isdisjoint(ours.added)
        or not ours.emptied.isdisjoint(theirs.folders)
    ):
        contested |= ours.added | ours.deleted
        contested.update(_beneath(ours.changes, ours.emptied))
    # A folder that they have renamed can also carry our new file onto another of our new files.
    if not theirs.emptied.isdisjoint(ours.folders):
        contested |= ours.added
    return frozenset(contested)


def _beneath(paths: Iterable[str], folders: Collection[str]) -> list[str]:
    if not folders:
        return []
    return [path for path in paths if any(up in folders for up in path_and_parents(path))]


async def fingerprint(location: Location, work: Work, paths: Iterable[str]) -> object:
    """Return a value that differs after any change to the work at these paths.

    It also differs after an uncommitted change to the attributes, which say how files are merged.
    """
    if not work.uncommitted:
        return work.fork, work.head, frozenset()
    wanted = work.uncommitted.keys() & paths
    wanted.update(path for path in work.uncommitted if path.endswith(_ATTRIBUTES))
    if unread := [path for path in wanted if path in work.on_disk and path not in work.digests]:
        work.digests.update(await read_in_thread(_digests, location.require_root(), unread))
    versions = frozenset(
        (path, work.uncommitted[path], work.on_disk.get(path), work.digests.get(path))
        for path in wanted
    )
    return work.fork, work.head, versions


def _digests(root: str, paths: list[str]) -> dict[str, bytes]:
    """Digest each small file, since two quick writes can leave it with the same stamp."""
    digests = dict.fromkeys(paths, b"")
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(file := f"{root}/{path}")
            if stat.S_ISDIR(info.st_mode):
                # Nothing cheap tells which commit a submodule is on, so it always seems changed.
                digests[path] = os.urandom(16)
            elif stat.S_ISLNK(info.st_mode):
                digests[path] = os.fsencode(os.readlink(file))
            elif info.st_size <= LARGE_BYTES:
                with open_regular(file) as opened:
                    content = b"%o " % info.st_mode + opened.read(LARGE_BYTES)
                digests[path] = hashlib.sha256(content).digest()
    return digests


def merge_side(
    location: Location, work: Work, contested: Collection[str], shared: Collection[str]
) -> MergeSide:
    """Return the work at the contested paths, for a trial merge.

    `shared` has the paths that the other side changes too. A large file elsewhere can matter only
    by being there, so it is merged as an empty file and is not copied.
    """
    changes = {path: entry for path, entry in work.uncommitted.items() if path in contested}
    stand_ins = frozenset(path for path in work.large if path in changes and path not in shared)
    on_disk = frozenset(changes.keys() & work.on_disk.keys()) - stand_ins
    may_rename = not work.deleted.isdisjoint(contested) and not work.added.isdisjoint(contested)
    return MergeSide(
        location, work.head, changes, on_disk, stand_ins,
        renames_since=work.fork if may_rename else None,
    )  # fmt: skip
