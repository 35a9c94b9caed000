"""Puts saved versions back. What they replace is in the store first. Blocks."""

import os
import secrets
import stat
from dataclasses import replace
from typing import Literal

from worktreed.base.atomic_write import create_file, replace_atomically
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import apply_umask, upward
from worktreed.base.wire import Model
from worktreed.rescue.database import SnapshotStore, Version, VersionOutcome, open_snapshot_store
from worktreed.rescue.history import choose, content_of
from worktreed.rescue.limits import SnapshotLimits
from worktreed.rescue.objects import Content, Unsavable, read_content
from worktreed.rescue.recording import Recorder

_REASON = "before rescue restore"


class RescuedFile(Model):
    path: str
    snapshot: int
    action: Literal["restored", "unchanged"]


class UnrescuedFile(Model):
    path: str
    reason: str


class RescueResult(Model):
    root: str
    files: list[RescuedFile]
    kept: list[UnrescuedFile]
    # The snapshot that has what was overwritten.
    saved_as: int | None
    # Those of the paths whose lost version is older than the one that was chosen.
    still_lost: list[str]


def restore(
    vault_dir: str,
    root: str,
    wanted: set[str],
    at: int | None,
    lost: bool,
    limits: SnapshotLimits,
    umask: int,
) -> RescueResult:
    result = RescueResult(root, [], [], None, [])
    before: dict[Version, Content | None] = {}
    with open_snapshot_store(vault_dir) as vault:
        chosen = choose(vault, root, wanted, at, lost=lost)
    with open_snapshot_store(vault_dir, write=True) as vault:
        recorder = Recorder.at_last_look(vault, root, limits)
        for version in chosen:
            try:
                before[version] = _save_what_is_there(recorder, root, version, limits)
            except Unsavable as why:
                result.kept.append(UnrescuedFile(version.path, why.reason))
        result.saved_as = recorder.snapshot
    with open_snapshot_store(vault_dir, write=True) as vault:
        for version, there in before.items():
            try:
                result.files.append(_put_back(vault, root, version, there, limits, umask))
            except OSError as error:
                result.kept.append(UnrescuedFile(version.path, describe(error)))
            except Failure as failure:
                result.kept.append(UnrescuedFile(version.path, failure.message))
            except Unsavable as why:
                result.kept.append(UnrescuedFile(version.path, why.reason))
        gone = vault.with_fate(vault.worktree(root), VersionOutcome.LOST)
        result.still_lost = [each.path for each in result.files if each.path in gone]
    return result


def _is_same(content: Content | None, version: Version) -> bool:
    return content is not None and (content.blob, content.mode) == (version.blob, version.mode)


def _essence(content: Content | None) -> Content | None:
    """Enough to compare by, and small enough to keep for every file."""
    return replace(content, data=b"", stamp="") if content else None


def _what_is_there(root: str, version: Version, limits: SnapshotLimits) -> Content | None:
    for folder in upward(os.path.dirname(version.path)):
        if os.path.islink(f"{root}/{folder}") or os.path.isfile(f"{root}/{folder}"):
            raise Unsavable(f"{folder} is now a link or a file")
    path = f"{root}/{version.path}"
    try:
        content = read_content(path, max(limits.file_bytes, version.size))
    except Unsavable as why:
        raise Unsavable(f"what is there now could not be saved first: {why.reason}") from None
    if content is None and os.path.lexists(path):
        raise Unsavable("a folder or a special file is there now")
    return content


def _save_what_is_there(
    recorder: Recorder, root: str, version: Version, limits: SnapshotLimits
) -> Content | None:
    content = _what_is_there(root, version, limits)
    if content and not _is_same(content, version):
        recorder.save_doomed(version.path, content, _REASON)
    return _essence(content)


def _put_back(
    vault: SnapshotStore,
    root: str,
    version: Version,
    saved: Content | None,
    limits: SnapshotLimits,
    umask: int,
) -> RescuedFile:
    rescued = RescuedFile(version.path, version.last or version.first, "unchanged")
    if not _is_same(saved, version):
        _replace_saved_file(vault, root, version, saved, limits, umask)
        rescued.action = "restored"
    if rescued.action == "restored" or version.fate == VersionOutcome.LOST:
        vault.run(
            "UPDATE versions SET fate = ? WHERE worktree = ? AND path = ? AND +fate = ?",
            [
                VersionOutcome.RESTORED,
                vault.worktree(root),
                os.fsencode(version.path),
                VersionOutcome.LOST,
            ],
        )
    return rescued


def _replace_saved_file(
    vault: SnapshotStore,
    root: str,
    version: Version,
    saved: Content | None,
    limits: SnapshotLimits,
    umask: int,
) -> None:
    """The only place that overwrites a user's file. The caller holds the store's lock.

    The file is replaced only if it is still `saved`, and the store reads that content back.
    """

    def require_unchanged() -> None:
        if _essence(_what_is_there(root, version, limits)) != saved:
            raise Unsavable("someone is writing to it")

    path, data, mode = f"{root}/{version.path}", content_of(vault, version), version.mode
    if saved and vault.objects.read(saved.blob) is None:
        raise Unsavable("what is there now could not be saved first: its copy does not read back")
    require_unchanged()
    folder, missing = os.path.dirname(path), []
    while not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    for folder in reversed(missing):
        os.mkdir(folder)
        apply_umask(folder, 0o777, umask)

    def create(staged: str) -> None:
        if stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(data), staged)
        else:
            create_file(staged, data, mode=0o600, durable=False)
            os.chmod(staged, mode & 0o777)

    # The staged file is named like an editor's backup, so that no snapshot takes it for work.
    staged = f"{os.path.dirname(path)}/.worktreed-{secrets.token_hex(4)}~"
    replace_atomically(path, create, require_unchanged, staged=staged)
