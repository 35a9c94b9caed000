"""This module recognises half-written files that a snapshot saved while git was overwriting them.

A wipe is a command such as `git reset --hard`, which replaces uncommitted work. A snapshot taken
during a wipe can record git's half-written file as the newest version of that file. A restore would
then bring back that mid-wipe version. So this module finds the version before it, which is the
user's work.
"""

import contextlib
import os
from collections.abc import Collection

from worktreed.base.tasks import read_in_thread
from worktreed.git.history import blobs_at, read_reflog
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git
from worktreed.rescue.database import (
    GitState,
    SnapshotStore,
    Version,
    VersionOutcome,
    open_snapshot_store,
)
from worktreed.rescue.objects import blob_id

# While a file is being written, a reader sees it grow by whole pages of this size.
_PAGE_BYTES = 4096


async def versions_before_wipe(
    git: Git,
    location: Location,
    store_dir: str,
    gone: Collection[Version],
    old_state: GitState,
    new_state: GitState,
) -> list[Version]:
    """For each mid-wipe version in `gone`, return the earlier version that git wrote over.

    `old_state` is the worktree's git state at the previous scan, and `new_state` at this one.
    """
    if not (old_state.head and new_state.head and old_state.added_at == new_state.added_at):
        return []
    candidates = await read_in_thread(
        _versions_before_partial_writes, store_dir, location.require_root(), gone
    )
    if not candidates:
        return []
    commit_paths = [
        (head, each.path) for head in {old_state.head, new_state.head} for each in candidates
    ]
    in_git = await blobs_at(git, location, commit_paths)
    reflog = await read_reflog(git, location, "HEAD", 1) if old_state.head != new_state.head else ()
    was_reset = any(entry.reason.startswith(("reset:", "checkout:")) for entry in reflog)
    found = []
    for version in candidates:
        blob = in_git.get((new_state.head, version.path))
        if blob and (was_reset or blob == in_git.get((old_state.head, version.path))):
            # Hash the file, because git also reports a file as clean if it was told not to check
            # that file.
            on_disk = await git.read(location, "hash-object", "--", version.path, ok=ANY_STATUS)
            if on_disk.text == blob:
                found.append(version)
    return found


async def versions_before_half_written(
    location: Location, store_dir: str, edited: Collection[Version]
) -> list[Version]:
    """For each of `edited` that git may have been halfway through, return the version before it.

    These files are still dirty, as after a checkout from the index. A version that is the whole
    file may be the user's own edit, so only a shorter one is passed over.
    """
    root = location.require_root()

    def read() -> list[Version]:
        shorter = [version for version in edited if _may_be_half_written(root, version)]
        return _versions_before_partial_writes(store_dir, root, shorter) if shorter else []

    return await read_in_thread(read) if edited else []


def _may_be_half_written(root: str, version: Version) -> bool:
    with contextlib.suppress(OSError):
        is_whole_pages = version.size % _PAGE_BYTES == 0
        return is_whole_pages and version.size < os.lstat(f"{root}/{version.path}").st_size
    return False


def _versions_before_partial_writes(
    store_dir: str, root: str, gone: Collection[Version]
) -> list[Version]:
    """For each of `gone`, step back past the versions that are a prefix of the file on disk.

    A version is a prefix if the file now begins with exactly its bytes, which suggests that git was
    still writing it. Return the versions that this reaches, leaving out the paths where no step was
    taken.
    """
    found = []
    with open_snapshot_store(store_dir) as store:
        worktree = store.worktree_id(root)
        for newest in gone:
            version: Version | None = newest
            while version:
                earlier = _previous_version(store, worktree, version)
                if (earlier is None and version is newest) or not _is_prefix_of_file(root, version):
                    break
                version = earlier
            if version and version is not newest:
                found.append(version)
    return found


def _previous_version(
    store: SnapshotStore, worktree: int | None, version: Version
) -> Version | None:
    """Return the version that `version` directly replaced, if there is one."""
    # The column `fate` holds a version's outcome. database.py explains the `+`.
    where = "path = ? AND +fate IN (?, ?) AND ended = (SELECT time FROM snapshots WHERE id = ?)"
    values = (
        os.fsencode(version.path),
        VersionOutcome.EDITED,
        VersionOutcome.LOST,
        version.first_snapshot,
    )
    return store.versions(worktree, where, *values).get(version.path)


def _is_prefix_of_file(root: str, version: Version) -> bool:
    """Return whether the version equals the file on disk, or is a half-written prefix of it."""
    path = f"{root}/{version.path}"
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                # Only a version of whole pages can be half-written. For any other size, read one
                # byte more, so that a longer file does not match.
                extra = 1 if version.size % _PAGE_BYTES else 0
                prefix = file.read(version.size + extra)
            return blob_id(prefix) == version.blob
    return False
