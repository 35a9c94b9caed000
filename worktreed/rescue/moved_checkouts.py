"""This module makes snapshots follow a checkout that was moved to another path.

The store files snapshots under the checkout's path. Taking a snapshot may write nothing in a
repository, so a checkout is recognised by a *fingerprint*: facts that its git directory already
has. Each snapshot records the fingerprint of the checkout that it was taken in. Snapshots move only
when that fingerprint is no longer found at the old path, so a copy of a checkout takes nothing from
the original. These functions do blocking I/O.
"""

import contextlib
import os
import time
from typing import NamedTuple

from worktreed.base.disk_spelling import stored_spelling
from worktreed.base.file_age import existed_since_ns
from worktreed.base.logs import log
from worktreed.base.paths import is_within, read_text
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.worktrees import added_at_ns
from worktreed.rescue.database import SnapshotStore, VersionOutcome, open_snapshot_store
from worktreed.rescue.objects import is_on_disk

_MAX_COMPARED_FILES = 20


class Fingerprint(NamedTuple):
    """Facts that identify a git directory wherever it is. One matching field is enough."""

    # This holds the git directory's inode and creation time, which a move within one file system
    # keeps.
    inode: str
    # This holds the modification time of a file that git writes only once, which `mv` keeps even
    # across file systems.
    created: str | None

    @property
    def has_coarse_time(self) -> bool:
        """Whether the disk keeps whole seconds, so that another checkout may share `created`."""
        return bool(self.created and self.created.endswith("0" * 9))


def fingerprint_of(root: str) -> Fingerprint | None:
    """Return the fingerprint of the checkout at `root`, or None if no checkout is there."""
    with contextlib.suppress(OSError):
        return _fingerprint_of_git_dir(git_dir_named_by(root))
    return None


def _fingerprint_of_git_dir(git_dir: str) -> Fingerprint | None:
    try:
        inode = f"{os.stat(git_dir).st_ino} {existed_since_ns(git_dir)}"
    except OSError:
        return None
    # SQLite refuses a text that is not UTF-8, and a folder's name can be any bytes.
    folder = os.fsencode(os.path.basename(git_dir)).decode(errors="backslashreplace")
    for name in ("commondir", "description"):
        with contextlib.suppress(OSError):
            written_ns = os.stat(f"{git_dir}/{name}").st_mtime_ns
            return Fingerprint(inode, f"{folder} {written_ns}")
    return Fingerprint(inode, None)


def record_fingerprints(
    store: SnapshotStore, snapshot: int | None, root: str, common_dir: str
) -> None:
    """Record the fingerprint of the checkout that a snapshot was taken in.

    The repository's fingerprint is recorded too, because a deleted worktree no longer has one.
    """
    if fingerprint := fingerprint_of(root):
        store.execute("INSERT INTO origins VALUES (?, ?, ?)", [snapshot, *fingerprint])
    if fingerprint := _fingerprint_of_git_dir(common_dir):
        row = [store.worktree_id(root), *fingerprint]
        store.execute("INSERT OR REPLACE INTO repo_origins VALUES (?, ?, ?)", row)


def follow_move(store_dir: str, location: Location) -> None:
    """Move the snapshots that were taken of this checkout at other paths to its present path."""
    with open_snapshot_store(store_dir) as store:
        if not (_snapshots_at_old_roots(store, location) or _old_common_dirs(store, location)):
            return
    with open_snapshot_store(store_dir, write=True) as store:
        for old_root, snapshots in _snapshots_at_old_roots(store, location).items():
            _move_snapshots(store, old_root, snapshots, location)
            log.info("snapshots.followed", path=location.root, was=old_root)
        for old in _old_common_dirs(store, location):
            if os.path.basename(old) == os.path.basename(location.common_dir) == ".git":
                _move_vanished_worktrees(store, *map(os.path.dirname, (old, location.common_dir)))
            names = map(os.fsencode, (location.common_dir, old))
            store.execute("UPDATE worktrees SET repo = ? WHERE repo = ?", list(names))


def _old_common_dirs(store: SnapshotStore, location: Location) -> list[str]:
    """Return the former paths of this repository that some worktree is still filed under."""
    if (
        not store.has_fingerprints()
        or (fingerprint := _fingerprint_of_git_dir(location.common_dir)) is None
    ):
        return []
    rows = store.execute(
        "SELECT DISTINCT repo FROM repo_origins JOIN worktrees ON id = worktree "
        "WHERE (inode = ? OR created = ?) AND repo != ?",
        [*fingerprint, os.fsencode(location.common_dir)],
    )
    named = (os.fsdecode(name) for (name,) in rows)
    return [
        old
        for old in named
        if _is_spelling_of(old, location.common_dir)
        or not _fingerprints_match(_fingerprint_of_git_dir(old), fingerprint)
    ]


def _snapshots_at_old_roots(store: SnapshotStore, location: Location) -> dict[str, set[int]]:
    """Return the ids of this checkout's snapshots that are filed under old roots, by root."""
    root = location.require_root()
    if (fingerprint := fingerprint_of(root)) is None:
        return {}
    found: dict[str, set[int]] = {}
    own = store.worktree_id(root)
    if store.has_fingerprints():
        rows = store.execute(
            "SELECT w.root, s.id, inode FROM origins o JOIN snapshots s ON s.id = o.snapshot "
            "JOIN worktrees w ON w.id = s.worktree "
            "WHERE (inode = ? OR created = ?) AND w.id IS NOT ?",
            [*fingerprint, own],
        )
        for name, snapshot, inode in rows:
            old_root = os.fsdecode(name)
            # A shared second is weak evidence. It must not give a deleted checkout's snapshots to
            # one that is known at its own path, or that was around the deleted one.
            is_weak = fingerprint.has_coarse_time and inode != fingerprint.inode
            if not (is_weak and (own is not None or is_within(old_root, root))):
                found.setdefault(old_root, set()).add(snapshot)
    if not found and own is None:
        found = _recognised_by_history(store, location)
    return {
        old: ids
        for old, ids in found.items()
        if _is_spelling_of(old, root) or not _fingerprints_match(fingerprint_of(old), fingerprint)
    }


def _is_spelling_of(old_path: str, path: str) -> bool:
    """After `mv app App` where case is ignored, the old path still leads to the checkout."""
    return old_path != path and stored_spelling(old_path) == path


def _fingerprints_match(other: Fingerprint | None, fingerprint: Fingerprint) -> bool:
    return bool(other and any(part and part in other for part in fingerprint))


def _recognised_by_history(store: SnapshotStore, location: Location) -> dict[str, set[int]]:
    """Find this checkout's snapshots under an old root, by its age, its reflog and its files.

    This serves snapshots from an earlier release, which have no fingerprint, and moves that
    preserved no part of the fingerprint.
    """
    root, added_at = location.require_root(), added_at_of(location)
    visits = _first_visits(location)
    for worktree, name in store.execute(
        "SELECT id, root FROM worktrees ORDER BY seen DESC"
    ).fetchall():
        old_root, old_state = os.fsdecode(name), store.git_state(worktree)
        if old_state is None or bool(old_state.added_at) != bool(added_at):
            continue
        if not (added_at and old_state.added_at == added_at):
            if visits.get(old_state.head, time.time()) > old_state.time:
                continue
            # Another clone may have been at the same commit, so where possible also require that
            # some of the saved work is on disk here.
            current = list(store.with_outcome(worktree, VersionOutcome.CURRENT).values())[
                :_MAX_COMPARED_FILES
            ]
            has_the_work = any(is_on_disk(f"{root}/{v.path}", v.blob, v.size) for v in current)
            if not has_the_work and (added_at or _fingerprinted_snapshots(store, worktree)):
                continue
        if not os.path.lexists(f"{old_root}/.git") and (ids := _snapshots_of(store, worktree)):
            return {old_root: ids}
    return {}


def added_at_of(location: Location) -> str:
    """Return when a linked worktree was added, which tells it from an earlier one at its path."""
    return str(added_at_ns(location.git_dir)) if location.linked else ""


def _first_visits(location: Location) -> dict[str | None, int]:
    """Return the time at which HEAD first pointed to each commit, according to its reflog."""
    visits: dict[str | None, int] = {}
    for line in (read_text(f"{location.git_dir}/logs/HEAD") or "").split("\n"):
        fields = line.partition("\t")[0].split(" ")
        with contextlib.suppress(IndexError, ValueError):
            visits.setdefault(fields[1], int(fields[-2]))
    return visits


def _snapshots_of(store: SnapshotStore, worktree: int | None) -> set[int]:
    return {
        id for (id,) in store.execute("SELECT id FROM snapshots WHERE worktree = ?", [worktree])
    }


def _fingerprinted_snapshots(store: SnapshotStore, worktree: int | None) -> set[int]:
    query = "SELECT id FROM snapshots JOIN origins ON snapshot = id WHERE worktree = ?"
    return {id for (id,) in store.execute(query, [worktree])} if store.has_fingerprints() else set()


def _move_snapshots(
    store: SnapshotStore, old_root: str, snapshots: set[int], location: Location
) -> None:
    """File the given snapshots, and those with no fingerprint, under the checkout's present root.

    If another checkout has since been at the old root, its snapshots stay there.
    """
    root = location.require_root()
    if (source := store.worktree_id(old_root)) is None:
        return
    all_snapshots = _snapshots_of(store, source)
    snapshots = snapshots | (all_snapshots - _fingerprinted_snapshots(store, source))
    new_names = os.fsencode(root), os.fsencode(location.common_dir)
    if store.worktree_id(root) is None and snapshots == all_snapshots:
        _move_vanished_worktrees(store, old_root, root)
        store.execute("UPDATE worktrees SET root = ?, repo = ? WHERE id = ?", [*new_names, source])
        return
    store.execute(
        "INSERT OR IGNORE INTO worktrees "
        "SELECT NULL, ?, ?, ?, head, branch, stash, seen, keep_s FROM worktrees WHERE id = ?",
        [*new_names, added_at_of(location), source],
    )
    target = store.worktree_id(root)
    # A path may have only one current version, so end those that the new root already has. The next
    # scan saves again whatever is still on disk.
    store.execute(
        "UPDATE versions SET fate = ?, ended = ?, last = ? WHERE worktree = ? AND fate = ?",
        [
            *(
                VersionOutcome.ORPHANED,
                time.time(),
                max(_snapshots_of(store, target), default=None),
            ),
            *(target, VersionOutcome.CURRENT),
        ],
    )
    store.execute("UPDATE worktrees SET birth = ? WHERE id = ?", [added_at_of(location), target])
    versions = store.execute(
        "SELECT id, first FROM versions WHERE worktree = ?", [source]
    ).fetchall()
    for id in (id for id, first in versions if first in snapshots):
        store.execute("UPDATE versions SET worktree = ? WHERE id = ?", [target, id])
    for id in snapshots:
        store.execute("UPDATE snapshots SET worktree = ? WHERE id = ?", [target, id])


def _move_vanished_worktrees(store: SnapshotStore, old_root: str, root: str) -> None:
    """Refile the worktrees that were inside the old root, since they moved along with it.

    A worktree that has been removed is never scanned again, so its snapshots cannot follow on their
    own.
    """
    for id, name in store.execute("SELECT id, root FROM worktrees").fetchall():
        inner = os.fsdecode(name)
        if inner != old_root and is_within(inner, old_root) and not os.path.lexists(inner):
            moved = root + inner.removeprefix(old_root)
            store.execute(
                "UPDATE OR IGNORE worktrees SET root = ? WHERE id = ?", [os.fsencode(moved), id]
            )
