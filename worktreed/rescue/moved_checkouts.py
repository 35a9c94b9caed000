"""Has snapshots follow a checkout that was moved. Blocks.

Nothing may be written in a repository, so a checkout is recognised by marks that it already has.
Each snapshot records the marks of the checkout that it was taken in. It follows only when those
marks have left the old path, so a copy takes nothing from its original.
"""

import contextlib
import os
import time
from typing import NamedTuple

from worktreed.base.file_age import existed_since_ns
from worktreed.base.logs import log
from worktreed.base.paths import is_within, read_text
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.worktrees import added_at_ns
from worktreed.rescue.database import SnapshotStore, VersionOutcome, open_snapshot_store
from worktreed.rescue.objects import is_on_disk

_MAX_COMPARED_FILES = 20


class Marks(NamedTuple):
    # The inode and birth of the git directory, which a move within one file system keeps.
    inode: str
    # The time of a file that git writes only once, which `mv` keeps across file systems too.
    created: str | None


def marks_of(root: str) -> Marks | None:
    """None if no checkout is there."""
    with contextlib.suppress(OSError):
        return _marks_of_git_dir(git_dir_named_by(root))
    return None


def _marks_of_git_dir(git_dir: str) -> Marks | None:
    try:
        inode = f"{os.stat(git_dir).st_ino} {existed_since_ns(git_dir)}"
    except OSError:
        return None
    for name in ("commondir", "description"):
        with contextlib.suppress(OSError):
            written_ns = os.stat(f"{git_dir}/{name}").st_mtime_ns
            return Marks(inode, f"{os.path.basename(git_dir)} {written_ns}")
    return Marks(inode, None)


def note_origin(vault: SnapshotStore, snapshot: int | None, root: str, common_dir: str) -> None:
    """The repository's marks are kept too, since a worktree that is deleted has none left."""
    if marks := marks_of(root):
        vault.run("INSERT INTO origins VALUES (?, ?, ?)", [snapshot, *marks])
    if marks := _marks_of_git_dir(common_dir):
        row = [vault.worktree(root), *marks]
        vault.run("INSERT OR REPLACE INTO repo_origins VALUES (?, ?, ?)", row)


def follow_move(vault_dir: str, location: Location) -> None:
    """Bring the snapshots that were taken of this checkout at other paths to its present one."""
    with open_snapshot_store(vault_dir) as vault:
        if not (_left_behind(vault, location) or _old_common_dirs(vault, location)):
            return
    with open_snapshot_store(vault_dir, write=True) as vault:
        for old_root, snapshots in _left_behind(vault, location).items():
            _move(vault, old_root, snapshots, location)
            log.info("snapshots.followed", path=location.root, was=old_root)
        for old in _old_common_dirs(vault, location):
            if os.path.basename(old) == os.path.basename(location.common_dir) == ".git":
                _move_vanished_worktrees(vault, *map(os.path.dirname, (old, location.common_dir)))
            names = map(os.fsencode, (location.common_dir, old))
            vault.run("UPDATE worktrees SET repo = ? WHERE repo = ?", list(names))


def _old_common_dirs(vault: SnapshotStore, location: Location) -> list[str]:
    """The paths that this repository has left, and that some worktree is still filed under."""
    if not vault.has_origins() or (marks := _marks_of_git_dir(location.common_dir)) is None:
        return []
    rows = vault.run(
        "SELECT DISTINCT repo FROM repo_origins JOIN worktrees ON id = worktree "
        "WHERE (inode = ? OR created = ?) AND repo != ?",
        [*marks, os.fsencode(location.common_dir)],
    )
    named = (os.fsdecode(name) for (name,) in rows)
    return [old for old in named if not _share_a_mark(_marks_of_git_dir(old), marks)]


def _left_behind(vault: SnapshotStore, location: Location) -> dict[str, set[int]]:
    """This checkout's snapshots, by the old root that they are filed under."""
    root = location.require_root()
    if (marks := marks_of(root)) is None:
        return {}
    found: dict[str, set[int]] = {}
    own = vault.worktree(root)
    if vault.has_origins():
        rows = vault.run(
            "SELECT w.root, s.id FROM origins o JOIN snapshots s ON s.id = o.snapshot "
            "JOIN worktrees w ON w.id = s.worktree "
            "WHERE (inode = ? OR created = ?) AND w.id IS NOT ?",
            [*marks, own],
        )
        for old_root, snapshot in rows:
            found.setdefault(os.fsdecode(old_root), set()).add(snapshot)
    if not found and own is None:
        found = _recognised_by_history(vault, location)
    return {old: ids for old, ids in found.items() if not _share_a_mark(marks_of(old), marks)}


def _share_a_mark(there: Marks | None, marks: Marks) -> bool:
    return bool(there and any(mark and mark in there for mark in marks))


def _recognised_by_history(vault: SnapshotStore, location: Location) -> dict[str, set[int]]:
    """For snapshots of an earlier release, which have no marks, and for a move that kept none."""
    root, birth = location.require_root(), birth_of(location)
    visits = _first_visits(location)
    for worktree, name in vault.run("SELECT id, root FROM worktrees ORDER BY seen DESC").fetchall():
        old_root, then = os.fsdecode(name), vault.standpoint(worktree)
        if then is None or bool(then.birth) != bool(birth):
            continue
        if not (birth and then.birth == birth):
            if visits.get(then.head, time.time()) > then.time:
                continue
            # Another clone may have been at the same commit, so more is asked for where possible.
            current = list(vault.with_fate(worktree, VersionOutcome.CURRENT).values())[
                :_MAX_COMPARED_FILES
            ]
            has_the_work = any(is_on_disk(f"{root}/{v.path}", v.blob, v.size) for v in current)
            if not has_the_work and (birth or _marked_snapshots(vault, worktree)):
                continue
        if not os.path.lexists(f"{old_root}/.git") and (ids := _snapshots_of(vault, worktree)):
            return {old_root: ids}
    return {}


def birth_of(location: Location) -> str:
    """What tells a linked worktree from an earlier one at the same path."""
    return str(added_at_ns(location.git_dir)) if location.linked else ""


def _first_visits(location: Location) -> dict[str | None, int]:
    """When HEAD first came to each commit, by its reflog."""
    visits: dict[str | None, int] = {}
    for line in (read_text(f"{location.git_dir}/logs/HEAD") or "").split("\n"):
        fields = line.partition("\t")[0].split(" ")
        with contextlib.suppress(IndexError, ValueError):
            visits.setdefault(fields[1], int(fields[-2]))
    return visits


def _snapshots_of(vault: SnapshotStore, worktree: int | None) -> set[int]:
    return {id for (id,) in vault.run("SELECT id FROM snapshots WHERE worktree = ?", [worktree])}


def _marked_snapshots(vault: SnapshotStore, worktree: int | None) -> set[int]:
    query = "SELECT id FROM snapshots JOIN origins ON snapshot = id WHERE worktree = ?"
    return {id for (id,) in vault.run(query, [worktree])} if vault.has_origins() else set()


def _move(vault: SnapshotStore, old_root: str, snapshots: set[int], location: Location) -> None:
    """A later checkout at the old path keeps its own snapshots there."""
    root = location.require_root()
    if (source := vault.worktree(old_root)) is None:
        return
    every = _snapshots_of(vault, source)
    snapshots = snapshots | (every - _marked_snapshots(vault, source))
    new_names = os.fsencode(root), os.fsencode(location.common_dir)
    if vault.worktree(root) is None and snapshots == every:
        _move_vanished_worktrees(vault, old_root, root)
        vault.run("UPDATE worktrees SET root = ?, repo = ? WHERE id = ?", [*new_names, source])
        return
    vault.run(
        "INSERT OR IGNORE INTO worktrees "
        "SELECT NULL, ?, ?, ?, head, branch, stash, seen, keep_s FROM worktrees WHERE id = ?",
        [*new_names, birth_of(location), source],
    )
    target = vault.worktree(root)
    # A path has only one current version. What is still on disk is saved again by the next look.
    vault.run(
        "UPDATE versions SET fate = ?, ended = ?, last = ? WHERE worktree = ? AND fate = ?",
        [
            *(
                VersionOutcome.ORPHANED,
                time.time(),
                max(_snapshots_of(vault, target), default=None),
            ),
            *(target, VersionOutcome.CURRENT),
        ],
    )
    vault.run("UPDATE worktrees SET birth = ? WHERE id = ?", [birth_of(location), target])
    versions = vault.run("SELECT id, first FROM versions WHERE worktree = ?", [source]).fetchall()
    for id in (id for id, first in versions if first in snapshots):
        vault.run("UPDATE versions SET worktree = ? WHERE id = ?", [target, id])
    for id in snapshots:
        vault.run("UPDATE snapshots SET worktree = ? WHERE id = ?", [target, id])


def _move_vanished_worktrees(vault: SnapshotStore, old_root: str, root: str) -> None:
    """Those beneath the old root moved with it. One that was removed could not ask for itself."""
    for id, name in vault.run("SELECT id, root FROM worktrees").fetchall():
        inner = os.fsdecode(name)
        if inner != old_root and is_within(inner, old_root) and not os.path.lexists(inner):
            moved = root + inner.removeprefix(old_root)
            vault.run(
                "UPDATE OR IGNORE worktrees SET root = ? WHERE id = ?", [os.fsencode(moved), id]
            )
