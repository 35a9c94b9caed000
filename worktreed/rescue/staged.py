"""Saves the versions that only the index has, before a command discards them."""

from worktreed.base.tasks import finish_in_thread
from worktreed.git.location import Location
from worktreed.rescue.database import open_snapshot_store
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import TOO_LARGE, Content, Unsavable, blob_id
from worktreed.rescue.recording import Recorder
from worktreed.tracking.facts import Repo

# A batch is held in memory, and written in one transaction.
_MAX_BATCH_BYTES = 32 << 20


async def save_staged(
    repo: Repo,
    location: Location,
    vault_dir: str,
    reason: str,
    threat: FilesAtRisk,
    limits: SnapshotLimits,
) -> dict[str, list[str]]:
    """They go in a snapshot of their own. Returns the paths that were skipped, by reason."""
    skipped: dict[str, list[str]] = {}
    batch: dict[str, Content] = {}
    staged = [
        entry
        for entry in (await repo.status(location)).entries
        # The index differs both from HEAD and from the file, and it is no submodule.
        if entry.staged_change not in ("", "D") and entry.unstaged_change
        if entry.is_tracked_file and not entry.is_conflicted
        if threat.covers(entry.path)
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
            await finish_in_thread(_record, vault_dir, root, batch, reason, threat, limits, skipped)
            batch = {}
    return skipped


def _record(
    vault_dir: str,
    root: str,
    batch: dict[str, Content],
    reason: str,
    threat: FilesAtRisk,
    limits: SnapshotLimits,
    skipped: dict[str, list[str]],
) -> None:
    with open_snapshot_store(vault_dir, write=True) as vault:
        recorder = Recorder.at_last_look(vault, root, limits, threat)
        for path, content in batch.items():
            try:
                recorder.save_staged(path, content, f"staged, {reason}")
            except Unsavable as why:
                skipped.setdefault(why.reason, []).append(f"staged {path}")
