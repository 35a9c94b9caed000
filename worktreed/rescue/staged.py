"""This module saves staged versions of files before a command discards them.

If a file was staged and then edited again, only git's index has the staged content. An ordinary
snapshot reads the files on disk, and so would miss that content.
"""

from worktreed.base.tasks import finish_in_thread
from worktreed.git.location import Location
from worktreed.rescue.database import open_snapshot_store
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import TOO_LARGE, Content, Unsavable, blob_id
from worktreed.rescue.recording import Recorder
from worktreed.tracking.repo import Repo

# This limits a batch, because a batch is held in memory and written in one transaction.
_MAX_BATCH_BYTES = 32 << 20


async def save_staged(
    repo: Repo,
    location: Location,
    store_dir: str,
    reason: str,
    at_risk: FilesAtRisk,
    limits: SnapshotLimits,
) -> dict[str, list[str]]:
    """Save the staged versions that are at risk, in a snapshot of their own.

    Return the paths that were skipped, grouped by reason.
    """
    skipped: dict[str, list[str]] = {}
    batch: dict[str, Content] = {}
    staged = [
        entry
        for entry in (await repo.status(location)).entries
        # Keep the files, but not submodules, whose staged content differs both from HEAD and from
        # the disk.
        if entry.staged_change not in ("", "D") and entry.unstaged_change
        if entry.is_tracked_file and not entry.is_conflicted
        if at_risk.covers(entry.path)
    ]
    for entry in staged:
        mode, blob = entry.staged_mode_and_blob
        if int((await repo.git.read(location, "cat-file", "-s", blob)).text) > limits.file_bytes:
            skipped.setdefault(TOO_LARGE, []).append(f"staged {entry.path}")
        else:
            data = (await repo.git.read(location, "cat-file", "blob", blob)).stdout
            batch[entry.path] = Content(data, mode, blob_id(data), "")
        is_full = sum(len(content.data) for content in batch.values()) > _MAX_BATCH_BYTES
        if batch and (is_full or entry is staged[-1]):
            root = location.require_root()
            await finish_in_thread(
                _record_batch, store_dir, root, batch, reason, at_risk, limits, skipped
            )
            batch = {}
    return skipped


def _record_batch(
    store_dir: str,
    root: str,
    batch: dict[str, Content],
    reason: str,
    at_risk: FilesAtRisk,
    limits: SnapshotLimits,
    skipped: dict[str, list[str]],
) -> None:
    with open_snapshot_store(store_dir, write=True) as store:
        recorder = Recorder.at_last_scan(store, root, limits, at_risk)
        for path, content in batch.items():
            try:
                recorder.save_staged(path, content, f"staged, {reason}")
            except Unsavable as error:
                skipped.setdefault(error.reason, []).append(f"staged {path}")
