"""This module writes saved versions of files back into a worktree, for `rescue restore`.

A restore never loses work: whatever it would overwrite is first saved in the snapshot store, and a
file that cannot be saved is left as it is. These functions do blocking I/O.
"""

import os
import secrets
import stat
from dataclasses import replace
from typing import Annotated, Literal

from worktreed.base.atomic_write import create_file, replace_atomically
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import apply_umask, path_and_parents
from worktreed.base.wire import Model, about
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome, open_snapshot_store
from worktreed.rescue.history import choose_versions, content_of
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import Content, Unsavable, read_content
from worktreed.rescue.recording import Recorder

_SNAPSHOT_REASON = "before rescue restore"


class RescuedFile(Model):
    """A file that now has the saved version that was asked for."""

    path: Annotated[str, about("The file's path, relative to the worktree's root.")]
    snapshot: Annotated[int, about("The id of the snapshot that the version came from.")]
    action: Annotated[
        Literal["restored", "unchanged"],
        about(
            "What was done: `restored` if the file was written, or `unchanged` if it already had "
            "that content and mode."
        ),
    ]


class UnrescuedFile(Model):
    """A file that could not be restored, and was left as it is."""

    path: Annotated[str, about("The file's path, relative to the worktree's root.")]
    reason: Annotated[str, about("Why the file was not restored, for a person to read.")]


class RescueResult(Model):
    """What a restore did with each file."""

    root: Annotated[str, about("The absolute path of the worktree.")]
    files: Annotated[list[RescuedFile], about("The files that now have the chosen versions.")]
    # `kept` lists the failures: the file on disk was kept, in place of the saved version.
    kept: Annotated[
        list[UnrescuedFile],
        about("The files that could not be restored, and so were kept as they are."),
    ]
    saved_as: Annotated[
        int | None,
        about(
            "The id of the snapshot that holds what the restore overwrote, or null if nothing had "
            "to be saved."
        ),
    ]
    still_lost: Annotated[
        list[str],
        about(
            "The paths in `files` that still have a lost version other than the one that was "
            "chosen. A lost version is one that disappeared from the worktree without being "
            "committed or stashed. Restore with `lost` to get that version."
        ),
    ]


def restore(
    store_dir: str,
    root: str,
    wanted: set[str],
    snapshot_id: int | None,
    lost: bool,
    limits: SnapshotLimits,
    umask: int,
) -> RescueResult:
    """Restore the wanted paths, from the versions that `choose_versions` selects.

    The existing files are saved in one transaction, which commits before any file is replaced.
    """
    result = RescueResult(root, [], [], None, [])
    existing: dict[Version, Content | None] = {}
    with open_snapshot_store(store_dir) as store:
        chosen = choose_versions(store, root, wanted, snapshot_id, lost=lost)
    with open_snapshot_store(store_dir, write=True) as store:
        recorder = Recorder.at_last_scan(store, root, limits)
        for version in chosen:
            try:
                existing[version] = _save_existing(recorder, root, version, limits)
            except Unsavable as unsavable:
                result.kept.append(UnrescuedFile(version.path, unsavable.reason))
        result.saved_as = recorder.snapshot
    with open_snapshot_store(store_dir, write=True) as store:
        for version, content in existing.items():
            try:
                result.files.append(_restore_file(store, root, version, content, limits, umask))
            except OSError as error:
                result.kept.append(UnrescuedFile(version.path, describe(error)))
            except Failure as failure:
                result.kept.append(UnrescuedFile(version.path, failure.message))
            except Unsavable as unsavable:
                result.kept.append(UnrescuedFile(version.path, unsavable.reason))
        still_lost = store.with_outcome(store.worktree_id(root), VersionOutcome.LOST)
        result.still_lost = [each.path for each in result.files if each.path in still_lost]
    return result


def _is_same(content: Content | None, version: Version) -> bool:
    return content is not None and (content.blob, content.mode) == (version.blob, version.mode)


def _without_data(content: Content | None) -> Content | None:
    """Drop the file's bytes, and its stamp, which holds its size and timestamps.

    The blob id and the mode that remain are enough to compare, and small enough to keep.
    """
    return replace(content, data=b"", stamp="") if content else None


def _read_existing(root: str, version: Version, limits: SnapshotLimits) -> Content | None:
    """Read what is at the version's path now. Raise `Unsavable` if it must not be replaced."""
    for folder in path_and_parents(os.path.dirname(version.path)):
        if os.path.islink(f"{root}/{folder}") or os.path.isfile(f"{root}/{folder}"):
            raise Unsavable(f"{folder} is now a link or a file")
    path = f"{root}/{version.path}"
    try:
        content = read_content(path, max(limits.file_bytes, version.size))
    except Unsavable as unsavable:
        raise Unsavable(f"what is there now could not be saved first: {unsavable.reason}") from None
    if content is None and os.path.lexists(path):
        raise Unsavable("a folder or a special file is there now")
    return content


def _save_existing(
    recorder: Recorder, root: str, version: Version, limits: SnapshotLimits
) -> Content | None:
    content = _read_existing(root, version, limits)
    if content and not _is_same(content, version):
        recorder.save_before_overwrite(version.path, content, _SNAPSHOT_REASON)
    return _without_data(content)


def _restore_file(
    store: SnapshotStore,
    root: str,
    version: Version,
    existing: Content | None,
    limits: SnapshotLimits,
    umask: int,
) -> RescuedFile:
    rescued = RescuedFile(
        version.path, version.last_snapshot or version.first_snapshot, "unchanged"
    )
    if not _is_same(existing, version):
        _overwrite_with_version(store, root, version, existing, limits, umask)
        rescued.action = "restored"
    if rescued.action == "restored" or version.outcome == VersionOutcome.LOST:
        # The column `fate` holds a version's outcome. database.py explains the `+`.
        store.execute(
            "UPDATE versions SET fate = ? WHERE worktree = ? AND path = ? AND +fate = ?",
            [
                VersionOutcome.RESTORED,
                store.worktree_id(root),
                os.fsencode(version.path),
                VersionOutcome.LOST,
            ],
        )
    return rescued


def _overwrite_with_version(
    store: SnapshotStore,
    root: str,
    version: Version,
    existing: Content | None,
    limits: SnapshotLimits,
    umask: int,
) -> None:
    """Replace a file with a saved version. No other code in this package overwrites a user's file.

    The file is replaced only if it still matches `existing`, which is what was saved from that path
    earlier in the restore, and if the store can read that content back. The caller must hold the
    store's write lock.
    """

    def require_unchanged() -> None:
        if _without_data(_read_existing(root, version, limits)) != existing:
            raise Unsavable("someone is writing to it")

    path, data, mode = f"{root}/{version.path}", content_of(store, version), version.mode
    if existing and store.objects.read(existing.blob) is None:
        raise Unsavable("what is there now could not be saved first: its copy does not read back")
    require_unchanged()
    folder, missing = os.path.dirname(path), []
    while not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    for folder in reversed(missing):
        os.mkdir(folder)
        apply_umask(folder, 0o777, umask)

    def create(temporary: str) -> None:
        if stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(data), temporary)
        else:
            create_file(temporary, data, mode=0o600, durable=False)
            os.chmod(temporary, mode & 0o777)

    # The temporary file is named like an editor's backup, so that no snapshot saves it as work.
    temporary = f"{os.path.dirname(path)}/.worktreed-{secrets.token_hex(4)}~"
    replace_atomically(path, create, require_unchanged, staged=temporary)
