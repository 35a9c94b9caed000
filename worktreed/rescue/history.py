"""What the store holds of one worktree. Blocks."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import upward
from worktreed.base.text import some_of
from worktreed.base.wire import Model
from worktreed.rescue import retention
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome


class SavedFile(Model):
    path: str
    size: int
    # The last snapshot that has this version, or the first if it is still on disk.
    snapshot: int
    fate: str


class Snapshot(Model):
    id: int
    time: int
    reason: str
    # The files whose versions are new in it.
    changed: list[str]


class SkippedFile(Model):
    path: str
    size: int | None
    reason: str


class SnapshotHistory(Model):
    root: str
    # Newest first.
    snapshots: list[Snapshot]
    lost: list[SavedFile]
    skipped: list[SkippedFile]
    # Of the whole store, which all repositories share.
    bytes: int
    warnings: list[str]
    # The roots of the worktrees and submodules inside this one that have snapshots of their own.
    nested: list[str]


def saved_file(version: Version) -> SavedFile:
    return SavedFile(version.path, version.size, version.last or version.first, version.fate)


def is_among(path: str, wanted: Collection[str]) -> bool:
    return "" in wanted or any(folder in wanted for folder in upward(path))


def read_history(
    vault: SnapshotStore, root: str, wanted: set[str], at: int | None
) -> SnapshotHistory:
    worktree = vault.worktree(root)
    changed = defaultdict(list)
    for first, path in vault.run("SELECT first, path FROM versions WHERE worktree = ?", [worktree]):
        if is_among(name := os.fsdecode(path), wanted) and at in (None, first):
            changed[first].append(name)
    query = "SELECT id, time, reason FROM snapshots WHERE worktree = ? ORDER BY id DESC"
    snapshots = [
        Snapshot(id, int(time), reason, sorted(changed[id]))
        for id, time, reason in vault.run(query, [worktree])
        if id in changed
    ]
    lost = vault.with_fate(worktree, VersionOutcome.LOST)
    query = "SELECT path, size, reason FROM skipped WHERE worktree = ? ORDER BY path"
    skipped = [
        SkippedFile(os.fsdecode(path), *rest) for path, *rest in vault.run(query, [worktree])
    ]
    return SnapshotHistory(
        root=root,
        snapshots=snapshots,
        lost=[saved_file(lost[path]) for path in sorted(lost) if is_among(path, wanted)],
        skipped=[each for each in skipped if is_among(each.path.rstrip("/"), wanted)],
        bytes=retention.total_bytes(vault),
        warnings=[],
        nested=_nested_roots(vault, root, wanted),
    )


def _nested_roots(vault: SnapshotStore, root: str, wanted: set[str]) -> list[str]:
    inside = (each for each in vault.roots_with_versions() if each.startswith(f"{root}/"))
    return [each for each in inside if is_among(each[len(root) + 1 :], wanted)]


def choose(
    vault: SnapshotStore, root: str, wanted: set[str], at: int | None, *, lost: bool
) -> list[Version]:
    worktree = vault.worktree(root)
    if at is not None:
        if not vault.one("SELECT 1 FROM snapshots WHERE id = ? AND worktree = ?", at, worktree):
            raise _not_found(f"{root} has no snapshot {at}")
        found = vault.versions(worktree, "first <= ? AND COALESCE(last, ?) >= ?", at, at, at)
    elif lost:
        found = vault.with_fate(worktree, VersionOutcome.LOST)
    else:
        newest = vault.newest(worktree).items()
        found = {path: v for path, v in newest if path in wanted or not _has_moved_on(root, v)}
    chosen = [found[path] for path in sorted(found) if is_among(path, wanted)]
    covered = {folder for version in chosen for folder in ("", *upward(version.path))}
    if missing := sorted(path or "." for path in wanted - covered):
        what = "no lost work" if lost else "no uncommitted work"
        where = f"snapshot {at}" if at else "the snapshots"
        message = f"there is {what} of {some_of(missing)} in {where} of {root}"
        if nested := _nested_roots(vault, root, wanted):
            hint = f"these have snapshots of their own; name one at a time: {some_of(nested)}"
            raise Failure(Code.NOT_FOUND, message, hint)
        raise _not_found(message)
    return chosen


def _has_moved_on(root: str, version: Version) -> bool:
    """Then it would undo later work, and comes back only if it is named."""
    if version.fate in (VersionOutcome.CURRENT, VersionOutcome.LOST, VersionOutcome.COMMITTED):
        return version.fate is VersionOutcome.COMMITTED
    with contextlib.suppress(OSError):
        return os.lstat(f"{root}/{version.path}").st_mtime > (version.ended or 0)
    return False


def _not_found(message: str) -> Failure:
    return Failure(
        Code.NOT_FOUND, message, "`worktreectl rescue list` shows what was saved or skipped"
    )


def content_of(vault: SnapshotStore, version: Version) -> bytes:
    if (data := vault.objects.read(version.blob)) is None:
        message = f"the saved version of {version.path} is damaged or gone"
        raise Failure(Code.NOT_FOUND, message, "try an earlier snapshot, with --at")
    return data


def forget(vault: SnapshotStore, root: str, wanted: set[str]) -> list[str]:
    rows = vault.run("SELECT id, path FROM versions WHERE worktree = ?", [vault.worktree(root)])
    doomed = {id: name for id, path in rows if is_among(name := os.fsdecode(path), wanted)}
    retention.delete_versions(vault, doomed)
    retention.expire(vault)
    return sorted(set(doomed.values()))
