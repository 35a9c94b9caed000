"""Finds a worktree's uncommitted work: all of it, or only among the files that were touched."""

import contextlib
import os
from dataclasses import replace

from worktreed.base.paths import is_real_folder, upward
from worktreed.base.tasks import read_in_thread
from worktreed.git.history import blobs_at
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.status import Status
from worktreed.rescue.database import GitState, Version, VersionOutcome, open_snapshot_store
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.hidden_edits import hidden_edits
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.mid_wipe import work_behind_glimpses
from worktreed.rescue.moved_checkouts import birth_of
from worktreed.rescue.objects import Objects, Unsavable, blob_id, read_content
from worktreed.rescue.outcomes import fates_of, wiped_among
from worktreed.rescue.protection import NESTED_REPOSITORY
from worktreed.rescue.recording import Look
from worktreed.tracking.dirty_files import DirtyFiles, Stamp, dirty_files, is_scratch
from worktreed.tracking.facts import Repo

_MAX_TOUCHED = 100


def _recall(
    vault_dir: str, root: str, among: set[str] | None
) -> tuple[GitState | None, dict[str, Version]]:
    with open_snapshot_store(vault_dir) as vault:
        worktree = vault.worktree(root)
        if among is None:
            return vault.standpoint(worktree), vault.with_fate(worktree, VersionOutcome.CURRENT)
        where = f"path IN ({','.join('?' * len(among))}) AND +fate = ?"
        known = vault.versions(worktree, where, *map(os.fsencode, among), VersionOutcome.CURRENT)
        return vault.standpoint(worktree), known


async def look_at_all(
    repo: Repo,
    location: Location,
    vault_dir: str,
    reason: str,
    began: float,
    threat: FilesAtRisk | None,
    damaged: set[str],
    *,
    only_tracked: bool = False,
) -> Look:
    """The `damaged` files are read again even if they have not changed.

    `only_tracked` is for when there is no time to list the untracked files first.
    """
    root = location.require_root()
    then, known = await read_in_thread(_recall, vault_dir, root, None)
    # Before the status, so that a stash made in between is still new to the next look.
    stash = await repo.stash()
    status = await repo.status(location)
    hidden = await hidden_edits(repo, location)
    if only_tracked:
        dirty = DirtyFiles([], await read_in_thread(_stamp_changed, root, status))
    else:
        dirty = await dirty_files(repo, location, status)
    birth = await read_in_thread(birth_of, location)
    commits = tuple(entry.commit for entry in stash)
    now = GitState(location.common_dir, birth, status.head, status.branch, commits, began)

    files = {path: stamp for path, stamp in dirty.stamps.items() if not path.endswith("/")} | hidden
    # What became of the files that this look leaves out is judged later, from the old standpoint.
    standpoint = then if only_tracked and then and then.birth == birth else now
    if standpoint is then:
        known = {path: version for path, version in known.items() if path in files}
    if then and then.birth != birth:
        gone = list(known.values())
    else:
        # A file that has become a folder is still listed, as changed.
        still_there = await read_in_thread(
            lambda: {p for p in known if p in files and not is_real_folder(f"{root}/{p}")}
        )
        gone = [version for path, version in known.items() if path not in still_there]
        if then:
            edited = [
                v for p, v in known.items() if p in still_there and v.stamp != _stamp(files[p])
            ]
            gone += await wiped_among(repo.git, location, edited, status, then, Objects(vault_dir))
    fates, reinstated = {}, []
    if then and gone:
        clean = [version for version in gone if version.path not in files]
        reinstated = await work_behind_glimpses(repo.git, location, vault_dir, clean, then, now)
        gone = list({version.path: version for version in (*gone, *reinstated)}.values())
        fates = await fates_of(repo.git, location, gone, then, now, Objects(vault_dir))

    def choose_candidates() -> list[str]:
        unchanged = {
            path
            for path, version in known.items()
            if path not in fates and path not in damaged and version.stamp == _stamp(files[path])
        }
        untracked = set(dirty.untracked)

        # Time or room may run out. Small files are the likeliest to be someone's writing.
        def order(path: str) -> tuple[bool, bool, Stamp]:
            return not (threat and threat.covers(path)), path in untracked, files[path]

        return sorted(files.keys() - unchanged, key=order)

    candidates = await read_in_thread(choose_candidates)
    if only_tracked:
        return Look(root, standpoint, reason, candidates, fates, None, reinstated, is_partial=True)
    worktrees = {f"{worktree.path}/" for worktree in await repo.worktrees()}
    nested = [p for p in dirty.untracked if p.endswith("/") and f"{root}/{p}" not in worktrees]
    nested += [e.path + "/" for e in status.entries if e.is_submodule]
    passed_over = dict.fromkeys(nested, NESTED_REPOSITORY)
    return Look(root, now, reason, candidates, fates, passed_over, reinstated)


def _stamp_changed(root: str, status: Status) -> dict[str, Stamp]:
    stamps = {}
    for path in (entry.path for entry in status.entries if entry.is_tracked_file):
        with contextlib.suppress(OSError):
            seen = os.lstat(f"{root}/{path}")
            stamps[path] = seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns
    return stamps


def _stamp(stamp: Stamp) -> str:
    return " ".join(map(str, stamp))


async def look_at_touched(
    repo: Repo,
    location: Location,
    vault_dir: str,
    reason: str,
    touched: set[str],
    limits: SnapshotLimits,
    began: float,
) -> Look | None:
    """Without the index, which is most of the cost of a status. None if that cannot tell.

    HEAD, the index and the ignore rules are as they were at the last look. This only ever adds
    versions: whether work has gone, and how, is for a look at everything to say.
    """
    root = location.require_root()
    if len(touched) > _MAX_TOUCHED or any(p.endswith("/") for p in touched):
        return None
    touched = {path for path in touched if not is_scratch(path)}
    then, known = await read_in_thread(_recall, vault_dir, root, touched)
    if then is None:
        return None
    blobs = await read_in_thread(_blobs_of, root, touched, limits.file_bytes, then.head or "")
    if blobs is None or not known.keys() <= blobs.keys():
        return None
    paths = sorted(blobs)
    places = [(then.head, path) for path in paths] if then.head else []
    in_head = {
        path: blob for (_, path), blob in (await blobs_at(repo.git, location, places)).items()
    }
    # The same bytes may still be a change: of mode, or against the index.
    if any(blobs[path] == blob for path, blob in in_head.items()):
        return None
    new = [path for path in paths if path not in known and path not in in_head]
    ignored = await ignored_among(repo.git, location, new, TrackedPaths())
    return Look(
        root, replace(then, time=began), reason, [path for path in paths if path not in ignored]
    )


def _blobs_of(root: str, paths: set[str], most_bytes: int, like: str) -> dict[str, str] | None:
    """Of those that are files now. None if one lies in a repository of its own."""
    folders = {folder for path in paths for folder in upward(os.path.dirname(path))}
    if any(os.path.lexists(f"{root}/{folder}/.git") for folder in folders):
        return None
    blobs = {}
    for path in paths:
        try:
            if content := read_content(f"{root}/{path}", most_bytes):
                blobs[path] = blob_id(content.data, like)
        except Unsavable:
            blobs[path] = "0" * 40
    return blobs
