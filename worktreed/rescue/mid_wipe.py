"""A look that lands in the middle of a wipe saves what git was writing, as if it were an edit.

Such a glimpse must not stand in for the work that it replaced.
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

# A reader sees a file that is being written grow by whole pages.
_PAGE_BYTES = 4096


async def work_behind_glimpses(
    git: Git,
    location: Location,
    vault_dir: str,
    gone: Collection[Version],
    then: GitState,
    now: GitState,
) -> list[Version]:
    """For each of `gone` that was a glimpse, the version that git wrote over."""
    if not (then.head and now.head and then.birth == now.birth):
        return []
    behind = await read_in_thread(_behind, vault_dir, location.require_root(), gone)
    if not behind:
        return []
    places = [(head, each.path) for head in {then.head, now.head} for each in behind]
    in_git = await blobs_at(git, location, places)
    moves = await read_reflog(git, location, "HEAD", 1) if then.head != now.head else ()
    was_reset = any(move.reason.startswith(("reset:", "checkout:")) for move in moves)
    found = []
    for version in behind:
        blob = in_git.get((now.head, version.path))
        if blob and (was_reset or blob == in_git.get((then.head, version.path))):
            # A file can also pass for clean because git has been told not to look at it.
            on_disk = await git.read(location, "hash-object", "--", version.path, ok=ANY_STATUS)
            if on_disk.text == blob:
                found.append(version)
    return found


def _behind(vault_dir: str, root: str, gone: Collection[Version]) -> list[Version]:
    found = []
    with open_snapshot_store(vault_dir) as vault:
        worktree = vault.worktree(root)
        for newest in gone:
            version: Version | None = newest
            while version:
                earlier = _replaced_by(vault, worktree, version)
                if (earlier is None and version is newest) or not _begins(root, version):
                    break
                version = earlier
            if version and version is not newest:
                found.append(version)
    return found


def _replaced_by(vault: SnapshotStore, worktree: int | None, version: Version) -> Version | None:
    where = "path = ? AND +fate IN (?, ?) AND ended = (SELECT time FROM snapshots WHERE id = ?)"
    values = os.fsencode(version.path), VersionOutcome.EDITED, VersionOutcome.LOST, version.first
    return vault.versions(worktree, where, *values).get(version.path)


def _begins(root: str, version: Version) -> bool:
    """Whether the file is now this version, or what a writer that had got so far has made of it."""
    path = f"{root}/{version.path}"
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                start = file.read(version.size + bool(version.size % _PAGE_BYTES))
            return blob_id(start) == version.blob
    return False
