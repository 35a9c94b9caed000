"""This module lists, selects and forgets the saved versions of one worktree's files.

It does the database work for the `rescue` commands. A version is one saved content of one path.
Throughout, `wanted` holds the files and folders that the user named, relative to the worktree's
root, and the empty path means the whole worktree. These functions do blocking I/O.
"""

import contextlib
import os
from collections import defaultdict
from typing import Annotated

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_selected, path_and_parents
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model, about
from worktreed.git.sandbox_placeholders import is_placeholder
from worktreed.rescue import retention
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome


class SavedFile(Model):
    """One saved version of a file."""

    path: Annotated[str, about("The file's path, relative to the worktree's root.")]
    size: Annotated[int, about("The size of the saved content, in bytes.")]
    snapshot: Annotated[
        int,
        about(
            "The id of the last snapshot that has this version, or of the first one if the version "
            "is still on disk."
        ),
    ]
    fate: Annotated[
        str,
        about(
            "What became of the version: `current` (still on disk), `edited`, `committed` (or "
            "renamed, or now ignored), `stashed`, `moved` (to another worktree), `lost`, "
            "`restored`, `overwritten` (saved just before a restore replaced it or a command "
            "dropped it from the index), `glimpsed` (a file that git was still writing) or "
            "`orphaned` (another worktree has since taken the path of its own)."
        ),
    ]


class Snapshot(Model):
    """A record of a worktree's uncommitted files at one moment."""

    id: Annotated[int, about("The snapshot's id. Pass it as `at` to choose this snapshot.")]
    time: Annotated[int, about("When the snapshot was taken, in seconds since the Unix epoch.")]
    reason: Annotated[
        str,
        about("Why the snapshot was taken, such as `edits` or `before git reset --hard`."),
    ]
    changed: Annotated[
        list[str],
        about(
            "The files, among those asked for, that have a new version in this snapshot. The paths "
            "are relative to the worktree's root."
        ),
    ]


class SkippedFile(Model):
    """A file or folder that could not be saved."""

    path: Annotated[
        str,
        about(
            "The path, relative to the worktree's root. A nested repository ends in a slash, and "
            "`.` stands for the files that an unfinished snapshot has not reached."
        ),
    ]
    size: Annotated[
        int | None, about("The file's size in bytes, or null if the size is not known.")
    ]
    reason: Annotated[str, about("Why the path was not saved, for a person to read.")]


class SnapshotHistory(Model):
    """What the snapshot store holds for one worktree."""

    root: Annotated[str, about("The absolute path of the worktree.")]
    snapshots: Annotated[
        list[Snapshot],
        about("The snapshots that have a new version of a file that was asked for, newest first."),
    ]
    lost: Annotated[
        list[SavedFile],
        about(
            "The versions that disappeared from the worktree without being committed, stashed, "
            "renamed or moved to another worktree."
        ),
    ]
    skipped: Annotated[list[SkippedFile], about("The paths that could not be saved.")]
    bytes: Annotated[
        int,
        about(
            "The disk space, in bytes, of the saved contents of the whole store, which all "
            "repositories share."
        ),
    ]
    warnings: Annotated[
        list[str],
        about("Warnings of work that is not being saved, a damaged store or an invalid setting."),
    ]
    nested: Annotated[
        list[str],
        about(
            "The absolute paths of the worktrees, submodules and other repositories inside this "
            "worktree that have snapshots of their own."
        ),
    ]


def saved_file(version: Version) -> SavedFile:
    return SavedFile(
        version.path, version.size, version.last_snapshot or version.first_snapshot, version.outcome
    )


def read_history(
    store: SnapshotStore, root: str, wanted: set[str], snapshot_id: int | None
) -> SnapshotHistory:
    """Describe what is saved of the wanted paths. With `snapshot_id`, list only that one."""
    worktree = store.worktree_id(root)
    changed = defaultdict(list)
    for first, path, mode, size in store.execute(
        "SELECT first, path, mode, size FROM versions WHERE worktree = ?", [worktree]
    ):
        # An earlier release saved the placeholder files of Claude Code's sandbox.
        if is_placeholder(name := os.fsdecode(path), mode, size):
            continue
        if is_selected(name, wanted) and snapshot_id in (None, first):
            changed[first].append(name)
    query = "SELECT id, time, reason FROM snapshots WHERE worktree = ? ORDER BY id DESC"
    snapshots = [
        Snapshot(id, int(time), reason, sorted(changed[id]))
        for id, time, reason in store.execute(query, [worktree])
        if id in changed
    ]
    lost = store.with_outcome(worktree, VersionOutcome.LOST)
    query = "SELECT path, size, reason FROM skipped WHERE worktree = ? ORDER BY path"
    skipped = [
        SkippedFile(os.fsdecode(path), *rest) for path, *rest in store.execute(query, [worktree])
    ]
    return SnapshotHistory(
        root=root,
        snapshots=snapshots,
        lost=[saved_file(lost[path]) for path in sorted(lost) if is_selected(path, wanted)],
        skipped=[each for each in skipped if is_selected(each.path.rstrip("/"), wanted)],
        bytes=retention.total_bytes(store),
        warnings=[],
        nested=_nested_roots(store, root, wanted),
    )


def _nested_roots(store: SnapshotStore, root: str, wanted: set[str]) -> list[str]:
    inside = (each for each in store.roots_with_versions() if each.startswith(f"{root}/"))
    return [each for each in inside if is_selected(each[len(root) + 1 :], wanted)]


def choose_versions(
    store: SnapshotStore, root: str, wanted: set[str], snapshot_id: int | None, *, lost: bool
) -> list[Version]:
    """Return the version of each wanted file that a restore would bring back.

    That is the version in the snapshot `snapshot_id` if that is given, the lost version if `lost`
    is true, and otherwise the newest. Raise NOT_FOUND if a wanted path has no such version.
    """
    worktree = store.worktree_id(root)
    if snapshot_id is not None:
        if not store.query_value(
            "SELECT 1 FROM snapshots WHERE id = ? AND worktree = ?", snapshot_id, worktree
        ):
            raise _not_found(f"{root} has no snapshot {snapshot_id}")
        by_path = store.versions(
            worktree, "first <= ? AND COALESCE(last, ?) >= ?", snapshot_id, snapshot_id, snapshot_id
        )
    elif lost:
        by_path = store.with_outcome(worktree, VersionOutcome.LOST)
    else:
        newest = store.newest(worktree).items()
        by_path = {path: v for path, v in newest if path in wanted or not _is_outdated(root, v)}
    chosen = [by_path[path] for path in sorted(by_path) if is_selected(path, wanted)]
    covered = {folder for version in chosen for folder in ("", *path_and_parents(version.path))}
    if missing := sorted(path or "." for path in wanted - covered):
        what = "no lost work" if lost else "no uncommitted work"
        where = f"snapshot {snapshot_id}" if snapshot_id else "the snapshots"
        message = f"there is {what} of {abbreviated_list(missing)} in {where} of {root}"
        if nested := _nested_roots(store, root, wanted):
            hint = (
                "the checkouts nested in it have snapshots of their own; "
                f"name one of them at a time: {abbreviated_list(nested)}"
            )
            raise Failure(Code.NOT_FOUND, message, hint)
        raise _not_found(message)
    return chosen


def _is_outdated(root: str, version: Version) -> bool:
    """Return whether the version was committed, or its file was rewritten after the version ended.

    Restoring such a version would undo later work, so it comes back only if the user names the file
    itself. A current or lost version never counts as outdated.
    """
    if version.outcome in (VersionOutcome.CURRENT, VersionOutcome.LOST, VersionOutcome.COMMITTED):
        return version.outcome is VersionOutcome.COMMITTED
    with contextlib.suppress(OSError):
        return os.lstat(f"{root}/{version.path}").st_mtime > (version.ended or 0)
    return False


def _not_found(message: str) -> Failure:
    return Failure(
        Code.NOT_FOUND, message, "`worktreectl rescue list` shows what was saved or skipped"
    )


def content_of(store: SnapshotStore, version: Version) -> bytes:
    if (data := store.objects.read(version.blob)) is None:
        message = f"the saved version of {version.path} is damaged or gone"
        raise Failure(Code.NOT_FOUND, message, "try an earlier snapshot, with --at")
    return data


def forget(store: SnapshotStore, root: str, wanted: set[str]) -> list[str]:
    """Delete every saved version of the wanted files, and return their paths."""
    rows = store.execute(
        "SELECT id, path FROM versions WHERE worktree = ?", [store.worktree_id(root)]
    )
    to_delete = {id: name for id, path in rows if is_selected(name := os.fsdecode(path), wanted)}
    retention.delete_versions(store, to_delete)
    retention.expire(store)
    return sorted(set(to_delete.values()))
