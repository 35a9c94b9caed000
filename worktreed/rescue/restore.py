"""This module writes saved versions of files back into a worktree, for `rescue restore`.

A restore never loses work: whatever it would overwrite is first saved in the snapshot store, and a
file that cannot be saved is left as it is. These functions do blocking I/O.
"""

import os
from functools import partial
from typing import Annotated, Literal

from worktreed.base.errors import Failure, describe
from worktreed.base.wire import Model, about
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome, open_snapshot_store
from worktreed.rescue.history import choose_versions, content_of
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import Unsavable
from worktreed.rescue.overwrite import (
    create_with_content,
    identity_of,
    read_replaceable,
    replace_saved_file,
)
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
    existing: dict[Version, tuple[str, int] | None] = {}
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


def _max_bytes(version: Version, limits: SnapshotLimits) -> int:
    return max(limits.file_bytes, version.size)


def _save_existing(
    recorder: Recorder, root: str, version: Version, limits: SnapshotLimits
) -> tuple[str, int] | None:
    content = read_replaceable(root, version.path, _max_bytes(version, limits))
    if content and identity_of(content) != (version.blob, version.mode):
        recorder.save_before_overwrite(version.path, content, _SNAPSHOT_REASON)
    return identity_of(content)


def _restore_file(
    store: SnapshotStore,
    root: str,
    version: Version,
    existing: tuple[str, int] | None,
    limits: SnapshotLimits,
    umask: int,
) -> RescuedFile:
    rescued = RescuedFile(
        version.path, version.last_snapshot or version.first_snapshot, "unchanged"
    )
    if existing != (version.blob, version.mode):
        create = partial(create_with_content, data=content_of(store, version), mode=version.mode)
        replace_saved_file(
            store.objects, root, version.path, existing, create,
            max_bytes=_max_bytes(version, limits), umask=umask,
        )  # fmt: skip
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
