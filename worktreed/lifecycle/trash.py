"""The trash: one numbered folder for each removed worktree.

    entry.json       what it was, and where
    admin/           its admin directory: HEAD, index, reflog, a paused operation, submodules
    objects-*.pack   the objects that those need beyond the base, which `git gc` would drop
    lfs/             the git-lfs objects that the pack points to
    branch.log       its branch's reflog
    tree/, dot-git   its files, and the `.git` file that would tie them to a namesake

Files are only ever renamed. Those on another file system stay on it, in a holder near the place
that they came from. An entry describes itself, and needs nothing from the store.
"""

import contextlib
import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from worktreed.base.atomic_write import write_own_file
from worktreed.base.clock_jumps import ClockSetting
from worktreed.base.deleting import move_without_replacing
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import names_in, read_text
from worktreed.base.wire import Model, to_json
from worktreed.lifecycle import external_trash
from worktreed.lifecycle.directory_trees import delete_tree, disk_bytes
from worktreed.store.formats import NewerFormat, parse_versioned
from worktreed.store.journal import Journal
from worktreed.store.state import WorktreeRecord
from worktreed.tracking.topics import STORE_DIRECTORY

FORMAT = 1
_DOOMED = "doomed-"


class TrashRecord(Model, kw_only=True):
    format: int = FORMAT
    id: str
    path: str
    admin_name: str
    removed_at: int
    clock: ClockSetting
    # The command that removed it. None for the remains of an interrupted create.
    batch: str | None
    has_tree: bool
    # Where its files are held, if not in the entry's own folder.
    holder: str | None = None
    head: str | None
    branch: str | None
    # Where the branch was, if a paused rebase or bisect had detached HEAD from it.
    branch_left_at: str | None = None
    deletes_branch: bool
    # With --force, the branch is deleted even if only this entry will have its commits.
    forced: bool = False
    branch_config: dict[str, list[str]]
    token: str | None
    record: WorktreeRecord | None

    @property
    def removed_by_todays_clock(self) -> float:
        return self.removed_at + self.clock.jump_since()

    @property
    def branch_tip(self) -> str | None:
        return self.branch_left_at or self.head


@dataclass(frozen=True, slots=True)
class TrashItem:
    key: str
    directory: str
    entry: TrashRecord
    # Where the worktree was, and will be restored.
    path: str
    # Whether that place moves along with the repository.
    is_inside: bool
    # The folder that has its files: the entry's own, or one on their file system.
    holder: str

    @property
    def name(self) -> str:
        """Tells it from other removals of the same id."""
        return f"{self.entry.id}@{self.key}"

    @property
    def tree(self) -> str:
        return f"{self.holder}/tree"

    @property
    def dot_git(self) -> str:
        saved = f"{self.directory}/dot-git"
        return saved if os.path.lexists(saved) else f"{self.holder}/dot-git"

    @property
    def admin(self) -> str:
        return f"{self.directory}/admin"

    @property
    def branch_log(self) -> str:
        return f"{self.directory}/branch.log"

    def save(self) -> None:
        write_own_file(f"{self.directory}/entry.json", to_json(self.entry).encode() + b"\n")

    def size(self) -> int:
        return sum(map(disk_bytes, {self.directory, self.holder}))


class Trash:
    """Everything here blocks."""

    def __init__(self, journal: Journal) -> None:
        self.directory = f"{journal.store.directory}/trash"
        self._journal = journal

    def item(self, key: str, entry: TrashRecord) -> TrashItem:
        directory = f"{self.directory}/{key}"
        path = self._journal.resolve(entry.path)
        is_inside = self._journal.is_inside(path)
        if not (is_inside or os.path.isabs(entry.path)):
            # The repository may have been moved since. A worktree outside it goes back to where
            # git last had it, unless the folder that it was in has gone, as by moving along.
            was = (read_text(f"{directory}/admin/gitdir") or "").rstrip("\n").removesuffix("/.git")
            if (
                os.path.isabs(was)
                and was != path
                and self._is_left_behind(was, path)
                and not self._is_copy(key, entry)
            ):
                path = was
        holder = self._journal.resolve(entry.holder) if entry.holder else directory
        return TrashItem(key, directory, entry, path, is_inside, holder)

    def _is_left_behind(self, was: str, beside_repository: str) -> bool:
        return os.path.isdir(os.path.dirname(was)) or not os.path.isdir(
            os.path.dirname(beside_repository)
        )

    def _is_copy(self, key: str, entry: TrashRecord) -> bool:
        """The original repository is still there, and the worktree's old place belongs to it."""
        original = external_trash.repository_of(f"{self.directory}/{key}")
        return original not in (None, self._journal.common_dir) and (
            os.path.isdir(f"{original}/{STORE_DIRECTORY}/trash/{key}")
            or os.path.isdir(f"{original}/worktrees/{entry.admin_name}")
        )

    def next_key(self) -> str:
        return str(max(map(int, self._keys()), default=0) + 1)

    def get(self, key: str) -> TrashItem | None:
        """None for an entry that is not whole, or not of a format that we know."""
        file = f"{self.directory}/{key}/entry.json"
        try:
            entry = parse_versioned(file, read_text(file) or "", TrashRecord, FORMAT)
        except (NewerFormat, ValueError):
            return None
        # The holder gets deleted, so no damage to the entry may aim that anywhere else.
        if (
            entry.holder
            and os.path.basename(os.path.dirname(entry.holder)) != external_trash.HOLDERS
        ):
            return None
        return self.item(key, entry)

    def items(self) -> list[TrashItem]:
        """Newest first."""
        return list(filter(None, map(self.get, sorted(self._keys(), key=int, reverse=True))))

    def unreadable(self) -> list[str]:
        """Folders that are left alone, since we cannot tell what they hold."""
        return [f"{self.directory}/{key}" for key in self._keys() if not self.get(key)]

    def missing_part(self, item: TrashItem) -> str | None:
        parts = (item.admin, *([item.tree] if item.entry.has_tree else []))
        return next((part for part in parts if not os.path.isdir(part)), None)

    def other_owner(self, item: TrashItem) -> str | None:
        """The repository whose trash has these very files, if this one is a copy of it."""
        if self._owns_files(item) or not (repository := external_trash.repository_of(item.holder)):
            return None
        return repository if external_trash.is_in_trash_of(item.holder, repository) else None

    def holder_inside(self, item: TrashItem, leaving: Collection[TrashItem]) -> str | None:
        """The files of another entry, of any repository, that were removed along with this one."""
        names = {os.path.basename(each.holder) for each in leaving}
        for holder in external_trash.holders_within(item.tree) if self._owns_files(item) else ():
            if os.path.basename(holder) in names:
                continue
            repository = external_trash.repository_of(holder) or ""
            if not os.path.isdir(repository) or external_trash.is_in_trash_of(holder, repository):
                return holder
        return None

    def doom(self, key: str) -> None:
        """Take an entry out of the trash in one step. `sweep` then deletes it, without the lock."""
        doomed = f"{self.directory}/{_DOOMED}{secrets.token_hex(8)}"
        with contextlib.suppress(FileNotFoundError):
            move_without_replacing(f"{self.directory}/{key}", doomed)

    def sweep(self) -> list[str]:
        """Delete the doomed entries for good. Returns what was not deleted, and why."""
        problems = []
        for name in names_in(self.directory):
            if not name.startswith(_DOOMED):
                continue
            try:
                if (item := self.get(name)) and item.entry.holder:
                    if not self._owns_files(item):
                        problems.append(
                            f"kept the files in {item.tree}: they were put there by "
                            f"{external_trash.repository_of(item.holder) or 'another repository'}"
                        )
                    elif os.path.lexists(item.holder):
                        delete_tree(item.holder)
                        external_trash.tidy_holders(os.path.dirname(item.holder))
                delete_tree(f"{self.directory}/{name}")
            except FileNotFoundError:
                continue
            except (Failure, OSError) as error:
                cause = describe(error)
                problems.append(f"part of {self.directory}/{name} could not be deleted: {cause}")
        return problems

    def _owns_files(self, item: TrashItem) -> bool:
        """A holder inside the repository was copied along with it, and an empty one has none."""
        return (
            self._journal.is_inside(item.holder)
            or not os.path.lexists(item.tree)
            or external_trash.belongs_to(item.holder, self._journal.common_dir, item.directory)
        )

    def _keys(self) -> list[str]:
        return [name for name in names_in(self.directory) if name.isascii() and name.isdigit()]
