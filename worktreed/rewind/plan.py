"""Decides which files a rewind writes or deletes, and which it must leave alone.

The plan looks at the disk itself, because git does not list all that can be in a file's way. This
does blocking I/O, and changes nothing.
"""

import os
from collections.abc import Container
from dataclasses import dataclass, field

from worktreed.base.paths import is_real_folder, path_and_parents
from worktreed.base.spelling import fold_name
from worktreed.rescue.database import snapshot_store_dir
from worktreed.rescue.objects import LooseObjects, Unsavable, read_content
from worktreed.rescue.overwrite import identity_of
from worktreed.rewind.differences import Differences, FileVersion
from worktreed.rewind.marks import CheckoutState
from worktreed.store.journal import RewoundFile

NOT_IN_STORE = "that version was not saved, or has left the snapshot store"


@dataclass(frozen=True, slots=True)
class RewindPlan:
    """What a rewind will do."""

    files: list[RewoundFile] = field(default_factory=list)
    # Each path has the reason, for a person to read.
    left_alone: dict[str, str] = field(default_factory=dict)


def plan_rewind(
    root: str, differences: Differences, outside_checkout: Container[str], max_bytes: int
) -> RewindPlan:
    """Plan the way from the new side of the differences, which is the present, to the old side.

    A sparse checkout leaves out the paths in `outside_checkout`.
    """
    planner = _Planner(root, max_bytes, dict(differences.unknown))
    # The deletions are planned first, because they make room for other files.
    for path, (then, now) in sorted(differences.files.items(), key=lambda row: bool(row[1][0])):
        if path in outside_checkout and not os.path.lexists(f"{root}/{path}"):
            continue
        try:
            planner.add(path, then, now)
        except Unsavable as unsavable:
            planner.plan.left_alone[path] = unsavable.reason
    return planner.plan


def ignored_and_gone(root: str, then: CheckoutState) -> list[str]:
    """Return the ignored paths that have been deleted since. No rewind can bring them back."""
    return [path for path in then.ignored if not os.path.lexists(f"{root}/{path.rstrip('/')}")]


class _Planner:
    def __init__(self, root: str, max_bytes: int, left_alone: dict[str, str]) -> None:
        self._root, self._max_bytes = root, max_bytes
        self._objects = LooseObjects(snapshot_store_dir())
        self.plan = RewindPlan([], left_alone)
        self._deleted: set[str] = set()
        self._deleted_in_any_case: set[str] = set()

    def add(self, path: str, then: FileVersion | None, now: FileVersion | None) -> None:
        content = read_content(f"{self._root}/{path}", self._max_bytes) if now else None
        before = identity_of(content)
        if then is None:
            if before:
                self.plan.files.append(RewoundFile(path, before, None, False))
                self._deleted.add(path)
                self._deleted_in_any_case.add(fold_name(path))
        elif then.is_committed or before != (then.blob, then.mode):
            if not (then.is_committed or self._objects.read(then.blob) is not None):
                raise Unsavable(NOT_IN_STORE)
            if not before:
                self._require_room(path)
            after = then.blob, then.mode
            self.plan.files.append(RewoundFile(path, before, after, then.is_committed))

    def _require_room(self, path: str) -> None:
        """Raise `Unsavable` unless the path will be free once the planned deletions are done."""
        for each in reversed(list(path_and_parents(path))):
            full = f"{self._root}/{each}"
            # Where letter case is ignored, the file that is in the way may be spelled differently.
            is_file = not is_real_folder(full)
            if not os.path.lexists(full) or (
                is_file and fold_name(each) in self._deleted_in_any_case
            ):
                return
            if is_file:
                raise Unsavable(f"{each} is in the way, and could not be saved")
        self._require_emptied(path)

    def _require_emptied(self, folder: str) -> None:
        try:
            names = os.listdir(f"{self._root}/{folder}")
        except OSError as error:
            raise Unsavable(f"{folder} is in the way: {error.strerror}") from None
        for path in (f"{folder}/{name}" for name in names):
            if is_real_folder(f"{self._root}/{path}"):
                self._require_emptied(path)
            elif path not in self._deleted:
                raise Unsavable(f"{path} is in the way, and could not be saved")
