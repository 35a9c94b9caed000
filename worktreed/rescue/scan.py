"""This module scans a worktree for uncommitted work that the next snapshot should save.

`scan_all` covers the whole worktree, and also works out what became of saved work that has gone.
`scan_touched` is a cheaper scan of only the files that are known to have been touched. Neither
writes anything: `recording.py` stores the result.
"""

import contextlib
import os
from dataclasses import replace

from worktreed.base.file_age import size_and_times
from worktreed.base.paths import is_real_folder, path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.git.history import blobs_at
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.sandbox_placeholders import is_placeholder
from worktreed.git.status import Status
from worktreed.rescue.assume_unchanged_edits import hidden_edits
from worktreed.rescue.database import GitState, Version, VersionOutcome, open_snapshot_store
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.mid_wipe import versions_before_half_written, versions_before_wipe
from worktreed.rescue.moved_checkouts import added_at_of
from worktreed.rescue.objects import LooseObjects, Unsavable, blob_id, read_content
from worktreed.rescue.outcomes import outcomes_of, wiped_among
from worktreed.rescue.protection_report import NESTED_REPOSITORY
from worktreed.rescue.recording import Scan
from worktreed.tracking.dirty_files import (
    DirtyFiles,
    Stamp,
    dirty_files,
    is_editor_temp_file,
    stamp_text,
)
from worktreed.tracking.repo import Repo

_MAX_TOUCHED_FILES = 100


def _read_last_scan(
    store_dir: str, root: str, among: set[str] | None
) -> tuple[GitState | None, dict[str, Version]]:
    """Return the last scan's git state, and the current versions of `among` or of all paths."""
    with open_snapshot_store(store_dir) as store:
        worktree = store.worktree_id(root)
        if among is None:
            return store.git_state(worktree), store.with_outcome(worktree, VersionOutcome.CURRENT)
        where = f"path IN ({','.join('?' * len(among))}) AND +fate = ?"
        saved = store.versions(worktree, where, *map(os.fsencode, among), VersionOutcome.CURRENT)
        return store.git_state(worktree), saved


async def scan_all(
    repo: Repo,
    location: Location,
    store_dir: str,
    reason: str,
    began: float,
    at_risk: FilesAtRisk | None,
    damaged: set[str],
    *,
    only_tracked: bool = False,
) -> Scan:
    """Scan the whole worktree.

    The `damaged` files, whose saved copies are unreadable, are read again even if they have not
    changed. Pass `only_tracked` when there is no time to list the untracked files first.
    """
    root = location.require_root()
    old_state, saved = await read_in_thread(_read_last_scan, store_dir, root, None)
    # Read the stash before the status, so that a stash made in between is still new to the next
    # scan.
    stash = await repo.stash()
    status = await repo.status(location)
    hidden = await hidden_edits(repo, location)
    if only_tracked:
        dirty = DirtyFiles([], await read_in_thread(_stamps_of_changed_files, root, status))
    else:
        dirty = await dirty_files(repo, location, status)
    added_at = await read_in_thread(added_at_of, location)
    commits = tuple(entry.commit for entry in stash)
    new_state = GitState(location.common_dir, added_at, status.head, status.branch, commits, began)

    files = {path: stamp for path, stamp in dirty.stamps.items() if not path.endswith("/")} | hidden
    # A partial scan keeps the old git state on record. A later scan needs that state to work out
    # what became of the files that this one leaves out.
    state_to_record = (
        old_state if only_tracked and old_state and old_state.added_at == added_at else new_state
    )
    if state_to_record is old_state:
        saved = {path: version for path, version in saved.items() if path in files}
    reinstated: list[Version] = []
    if old_state and old_state.added_at != added_at:
        gone = list(saved.values())
    else:
        # git still lists a file that has become a folder, as changed, so check for that case.
        still_there = await read_in_thread(
            lambda: {p for p in saved if p in files and not is_real_folder(f"{root}/{p}")}
        )
        gone = [version for path, version in saved.items() if path not in still_there]
        if old_state:
            edited = [
                v for p, v in saved.items() if p in still_there and v.stamp != stamp_text(files[p])
            ]
            earlier = await versions_before_half_written(location, store_dir, edited)
            edited = list({version.path: version for version in (*edited, *earlier)}.values())
            wiped = await wiped_among(
                repo.git, location, edited, status, old_state, LooseObjects(store_dir)
            )
            gone += wiped
            reinstated += [version for version in earlier if version in wiped]
    outcomes = {}
    if old_state and gone:
        clean = [version for version in gone if version.path not in files]
        reinstated += await versions_before_wipe(
            repo.git, location, store_dir, clean, old_state, new_state
        )
        gone = list({version.path: version for version in (*gone, *reinstated)}.values())
        outcomes = await outcomes_of(
            repo.git, location, gone, old_state, new_state, LooseObjects(store_dir)
        )

    def choose_candidates() -> list[str]:
        unchanged = {
            path
            for path, version in saved.items()
            if path not in outcomes
            and path not in damaged
            and version.stamp == stamp_text(files[path])
        }
        untracked = set(dirty.untracked)

        # Time or room may run out, so files at risk come first, then tracked files, then small
        # ones. Small files are the likeliest to have been written by hand.
        def priority(path: str) -> tuple[bool, bool, Stamp]:
            return not (at_risk and at_risk.covers(path)), path in untracked, files[path]

        return sorted(files.keys() - unchanged, key=priority)

    candidates = await read_in_thread(choose_candidates)
    if only_tracked:
        return Scan(
            root, state_to_record, reason, candidates, outcomes, None, reinstated, is_partial=True
        )
    worktrees = {f"{worktree.path}/" for worktree in await repo.worktrees()}
    nested = [p for p in dirty.untracked if p.endswith("/") and f"{root}/{p}" not in worktrees]
    nested += [e.path + "/" for e in status.entries if e.is_submodule]
    skipped = dict.fromkeys(nested, NESTED_REPOSITORY)
    return Scan(root, new_state, reason, candidates, outcomes, skipped, reinstated)


def _stamps_of_changed_files(root: str, status: Status) -> dict[str, Stamp]:
    """Return the size and timestamps of each changed tracked file."""
    stamps = {}
    for path in (entry.path for entry in status.entries if entry.is_tracked_file):
        with contextlib.suppress(OSError):
            file_stat = os.lstat(f"{root}/{path}")
            stamps[path] = size_and_times(file_stat)
    return stamps


async def scan_touched(
    repo: Repo,
    location: Location,
    store_dir: str,
    reason: str,
    touched: set[str],
    limits: SnapshotLimits,
    began: float,
) -> Scan | None:
    """Scan only the `touched` files, or return None if a full scan is needed.

    This avoids reading git's index, which is most of the cost of `git status`. The caller
    guarantees that HEAD, the index and the ignore rules have not changed since the last scan. This
    scan only ever adds versions: only a full scan decides whether work has gone, and how.
    """
    root = location.require_root()
    if len(touched) > _MAX_TOUCHED_FILES or any(p.endswith("/") for p in touched):
        return None

    def read() -> tuple[GitState | None, dict[str, Version], dict[str, str] | None]:
        state, saved = _read_last_scan(store_dir, root, touched)
        blobs = _blobs_of(root, touched, limits.file_bytes, state.head or "") if state else None
        return state, saved, blobs

    old_state, saved, blobs = await read_in_thread(read)
    if old_state is None or blobs is None or not saved.keys() <= blobs.keys():
        return None
    paths = sorted(blobs)
    commit_paths = [(old_state.head, path) for path in paths] if old_state.head else []
    in_head = {
        path: blob for (_, path), blob in (await blobs_at(repo.git, location, commit_paths)).items()
    }
    # A file with the same bytes as in HEAD may still differ in its mode, or from the index.
    if any(blobs[path] == blob for path, blob in in_head.items()):
        return None
    new = [path for path in paths if path not in saved and path not in in_head]
    # As in a full scan, a name like that of an editor's backup excludes only an untracked file.
    left_out = set(filter(is_editor_temp_file, new))
    new = [path for path in new if path not in left_out]
    left_out.update(await ignored_among(repo.git, location, new, TrackedPaths()))
    candidates = [path for path in paths if path not in left_out]
    return Scan(root, replace(old_state, time=began), reason, candidates)


def _blobs_of(root: str, paths: set[str], max_bytes: int, sample_id: str) -> dict[str, str] | None:
    """Return the blob id of each path that is a file now, other than a sandbox's placeholder.

    Return None if any of the paths is inside a nested repository.
    """
    folders = {folder for path in paths for folder in path_and_parents(os.path.dirname(path))}
    if any(os.path.lexists(f"{root}/{folder}/.git") for folder in folders):
        return None
    blobs = {}
    for path in paths:
        try:
            content = read_content(f"{root}/{path}", max_bytes)
            if content and not is_placeholder(path, content.mode, len(content.data)):
                blobs[path] = blob_id(content.data, sample_id)
        except Unsavable:
            blobs[path] = "0" * 40
    return blobs
