"""Compares two states of a checkout's files, such as the start of a turn and the present."""

import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from worktreed.base.paths import path_and_parents
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git
from worktreed.git.scratch_objects import (
    FOLDER_MODE,
    TreeEntry,
    empty_object_id,
    folders_above,
    hash_name_of,
    list_folders,
)
from worktreed.git.tree_changes import SUBMODULE, changed_paths
from worktreed.rescue.database import snapshot_store_dir
from worktreed.rescue.objects import LooseObjects
from worktreed.rescue.protection_report import NESTED_REPOSITORY
from worktreed.rewind.marks import CheckoutState
from worktreed.tracking.dirty_files import is_editor_temp_file

IGNORED = "git ignores it now, or did then"
_EDITOR_FILE = "named like an editor's swap or backup file, and so never saved"


class FileVersion(NamedTuple):
    """What one path held."""

    # A committed version has its id and mode in the repository. Any other has its id in the
    # snapshot store, and its mode on disk.
    blob: str
    mode: int
    is_committed: bool


def git_mode_of(mode_on_disk: int) -> int:
    """Return the mode that git would record for a file or a link."""
    if not stat.S_ISREG(mode_on_disk):
        return stat.S_IFMT(mode_on_disk)
    return 0o100755 if mode_on_disk & stat.S_IXUSR else 0o100644


@dataclass(frozen=True, slots=True)
class Differences:
    """How two states differ."""

    # Each path has its old and its new version. None stands for no file.
    files: dict[str, tuple[FileVersion | None, FileVersion | None]] = field(default_factory=dict)
    # It is unknown whether these paths differ. Each value is the reason, for a person to read.
    unknown: dict[str, str] = field(default_factory=dict)


class _Files:
    """Looks up paths in one state."""

    def __init__(self, state: CheckoutState, committed: Mapping[str, TreeEntry]) -> None:
        self._files, self._committed, self._deleted = state.files, committed, set(state.deleted)
        self._ignored = {path.rstrip("/") for path in state.ignored}

    def ignores(self, path: str) -> bool:
        return not self._ignored.isdisjoint(path_and_parents(path))

    def version_of(self, path: str) -> FileVersion | None:
        if path in self._files:
            return FileVersion(*self._files[path], is_committed=False)
        entry = None if path in self._deleted else self._committed.get(path)
        if entry and entry.mode != FOLDER_MODE:
            return FileVersion(entry.object_id, entry.mode, is_committed=True)
        return None


async def compare(
    git: Git, location: Location, old: CheckoutState, new: CheckoutState
) -> Differences:
    """Return the differences. A file that git ignored at either time counts as unknown."""
    paths = {*old.files, *new.files, *old.deleted, *new.deleted}
    if old.head != new.head:
        empty = empty_object_id("tree", hash_name_of(old.head or new.head or ""))
        paths |= await changed_paths(git, location, old.head or empty, new.head or empty)
    committed: dict[str | None, Mapping[str, TreeEntry]] = {}
    for head in filter(None, {old.head, new.head} if paths else ()):
        committed[head] = await list_folders(git, location, head, folders_above(paths))
    before, after = (_Files(state, committed.get(state.head, {})) for state in (old, new))
    # An open editor's swap file is there at both times, and naming it would only be noise.
    unsaved = dict.fromkeys(set(old.editor_files) ^ set(new.editor_files), _EDITOR_FILE)
    unsaved |= old.unsaved | new.unsaved
    return await read_in_thread(_compare_paths, paths, before, after, unsaved)


def _compare_paths(
    paths: set[str], old: _Files, new: _Files, unsaved: dict[str, str]
) -> Differences:
    found, objects = Differences(unknown=dict(unsaved)), LooseObjects(snapshot_store_dir())
    for path in sorted(paths):
        if path in unsaved or any(f"{each}/" in unsaved for each in path_and_parents(path)):
            continue
        before, after = old.version_of(path), new.version_of(path)
        if _are_same(objects, before, after):
            continue
        if any(each and each.mode == int(SUBMODULE, 8) for each in (before, after)):
            found.unknown[f"{path}/"] = NESTED_REPOSITORY
        elif old.ignores(path) or new.ignores(path):
            found.unknown[path] = IGNORED
        elif before is None and is_editor_temp_file(path):
            # It has been added to git since, and no snapshot would save it once it is untracked.
            found.unknown[path] = _EDITOR_FILE
        else:
            found.files[path] = before, after
    return found


def _are_same(objects: LooseObjects, one: FileVersion | None, other: FileVersion | None) -> bool:
    if not (one and other) or one.is_committed == other.is_committed:
        return one == other
    committed, saved = (one, other) if one.is_committed else (other, one)
    saved_id = objects.id_in_repository(saved.blob, committed.blob)
    return (saved_id, git_mode_of(saved.mode)) == (committed.blob, committed.mode)
