"""The trash keeps removed worktrees, so that `undo` can restore them.

Each removed worktree has an entry: a numbered folder in `<git dir>/worktreed/trash/`. The number is
the entry's key. An entry contains:

    entry.json       what the worktree was, and where
    admin/           its admin directory, `.git/worktrees/<name>`: HEAD, index, reflog, submodules
                     and any paused operation
    objects-*.pack   the objects that those need beyond the base branch, which `git gc` would drop
    lfs/             the git-lfs objects that the pack points to
    branch.log       the reflog of the worktree's branch
    tree/            the worktree's files
    dot-git          its `.git` file, which in `tree/` could connect to a new worktree of that name

A worktree's files are only ever renamed, and never copied. Files on another file system stay on it,
in a holder: a folder near the place that they came from (see external_trash.py). An entry describes
itself completely, and needs nothing from the repository's database. If it needs much of the base's
unpushed history, that is kept once for all entries (see kept_packs.py).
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
from worktreed.lifecycle.directory_trees import delete_tree
from worktreed.store.formats import NewerFormat, parse_versioned
from worktreed.store.journal import Journal
from worktreed.store.state import WorktreeRecord
from worktreed.tracking.cache_topics import STORE_DIRECTORY

FORMAT = 1
_DELETION_PREFIX = "doomed-"


class TrashMetadata(Model, kw_only=True):
    """The content of a trash entry's entry.json, which describes the worktree as it was removed."""

    format: int = FORMAT
    id: str
    path: str
    admin_name: str
    removed_at: int
    clock: ClockSetting
    # This identifies the command that removed the worktree. It is None unless that was a `remove`
    # or a `cleanup`, as for the remains of a create that was rolled back.
    batch: str | None
    # This is the name of that command, such as "@12", if it has one. A landing's entry has a name
    # and no batch, so that `undo` without an argument passes it over.
    change: str | None = None
    # This is false if the worktree's files were already missing.
    has_tree: bool
    # This is the folder that holds the worktree's files, if they are not in the entry's own folder.
    holder: str | None = None
    head: str | None
    branch: str | None
    # This is the branch's tip, if a paused rebase or bisect had detached HEAD from the branch.
    branch_left_at: str | None = None
    deletes_branch: bool
    # With --force, the branch is deleted even if only this entry will have its commits.
    forced: bool = False
    branch_config: dict[str, list[str]]
    token: str | None
    # This is the worktree's row from the repository's database, with its owner and port offset.
    record: WorktreeRecord | None

    @property
    def corrected_removed_at(self) -> float:
        """Return the time of removal, corrected for any change to the system clock since then."""
        return self.removed_at + self.clock.jump_since()

    @property
    def branch_tip(self) -> str | None:
        return self.branch_left_at or self.head


@dataclass(frozen=True, slots=True)
class TrashEntry:
    """A trash entry that has been read, with its stored paths resolved."""

    key: str
    directory: str
    metadata: TrashMetadata
    # This is where the worktree was, and where it will be restored.
    path: str
    # This is true if `path` is inside the repository, and so moves along with it.
    is_inside_repository: bool
    # This folder contains `tree/`. It is the entry's own folder, or one on the files' file system.
    holder: str

    @property
    def name(self) -> str:
        """Return a name that tells this removal from other removals of the same id."""
        return f"{self.metadata.id}@{self.key}"

    @property
    def tree(self) -> str:
        """Return the folder in the trash that has the worktree's files."""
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
        write_own_file(f"{self.directory}/entry.json", to_json(self.metadata).encode() + b"\n")


class Trash:
    """This class lists, checks and deletes the entries in one repository's trash.

    Its methods do blocking I/O, so call them in a thread.
    """

    def __init__(self, journal: Journal) -> None:
        self.directory = f"{journal.store.directory}/trash"
        self._journal = journal

    def make_entry(self, key: str, metadata: TrashMetadata) -> TrashEntry:
        """Build an entry, with the paths that apply where the repository is now."""
        directory = f"{self.directory}/{key}"
        path = self._journal.resolve(metadata.path)
        is_inside_repository = self._journal.is_inside_repository(path)
        if not (is_inside_repository or os.path.isabs(metadata.path)):
            # The repository may have been moved since the removal. A worktree outside the
            # repository goes back to where git last had it, unless its parent folder is gone from
            # there, as happens when that folder was moved along with the repository.
            old_path = (
                (read_text(f"{directory}/admin/gitdir") or "").rstrip("\n").removesuffix("/.git")
            )
            if (
                os.path.isabs(old_path)
                and old_path != path
                and self._stayed_at_old_path(old_path, path)
                and not self._is_copy(key, metadata)
            ):
                path = old_path
        holder = self._journal.resolve(metadata.holder) if metadata.holder else directory
        return TrashEntry(key, directory, metadata, path, is_inside_repository, holder)

    def _stayed_at_old_path(self, old_path: str, beside_repository: str) -> bool:
        """Return True unless the worktree's parent folder exists only beside the repository."""
        return os.path.isdir(os.path.dirname(old_path)) or not os.path.isdir(
            os.path.dirname(beside_repository)
        )

    def _is_copy(self, key: str, metadata: TrashMetadata) -> bool:
        """Return whether this repository is a copy of one that still exists.

        The worktree's old path then belongs to the original repository.
        """
        original = external_trash.repository_of(f"{self.directory}/{key}")
        return original not in (None, self._journal.common_dir) and (
            os.path.isdir(f"{original}/{STORE_DIRECTORY}/trash/{key}")
            or os.path.isdir(f"{original}/worktrees/{metadata.admin_name}")
        )

    def next_key(self) -> str:
        return str(max(map(int, self.keys()), default=0) + 1)

    def get(self, key: str) -> TrashEntry | None:
        """Return the entry with this key, or None if it is incomplete or in an unknown format."""
        file = f"{self.directory}/{key}/entry.json"
        try:
            metadata = parse_versioned(file, read_text(file) or "", TrashMetadata, FORMAT)
        except (NewerFormat, ValueError):
            return None
        # The holder is eventually deleted, so a damaged entry must not be able to name any other
        # kind of folder as its holder.
        if (
            metadata.holder
            and os.path.basename(os.path.dirname(metadata.holder)) != external_trash.HOLDERS_FOLDER
        ):
            return None
        return self.make_entry(key, metadata)

    def entries(self) -> list[TrashEntry]:
        """Return the readable entries, newest first."""
        return list(filter(None, map(self.get, sorted(self.keys(), key=int, reverse=True))))

    def unreadable(self) -> list[str]:
        """Return the entries' folders that we leave alone, since we cannot tell what they hold."""
        return [f"{self.directory}/{key}" for key in self.keys() if not self.get(key)]

    def missing_part(self, entry: TrashEntry) -> str | None:
        """Return the path of a folder that the entry needs for a restore and lacks, if any."""
        parts = [entry.admin, entry.tree] if entry.metadata.has_tree else [entry.admin]
        return next((part for part in parts if not os.path.isdir(part)), None)

    def original_repository(self, entry: TrashEntry) -> str | None:
        """Return the repository that owns the entry's files, if this one is only a copy of it."""
        if self._owns_files(entry) or not (
            repository := external_trash.repository_of(entry.holder)
        ):
            return None
        return repository if external_trash.is_in_trash_of(entry.holder, repository) else None

    def holder_inside(self, entry: TrashEntry, also_deleted: Collection[TrashEntry]) -> str | None:
        """Return a holder inside this entry's files that another trash entry may still need.

        The other entry may belong to any repository. Holders of `also_deleted` entries do not
        count.
        """
        names = {os.path.basename(each.holder) for each in also_deleted}
        for holder in external_trash.holders_within(entry.tree) if self._owns_files(entry) else ():
            if os.path.basename(holder) in names:
                continue
            repository = external_trash.repository_of(holder) or ""
            if not os.path.isdir(repository) or external_trash.is_in_trash_of(holder, repository):
                return holder
        return None

    def mark_for_deletion(self, key: str) -> None:
        """Take an entry out of the trash, with a single rename.

        `sweep` then deletes the entry, and does not need the repository's lock to do so.
        """
        marked = f"{self.directory}/{_DELETION_PREFIX}{secrets.token_hex(8)}"
        with contextlib.suppress(FileNotFoundError):
            move_without_replacing(f"{self.directory}/{key}", marked)

    def sweep(self) -> list[str]:
        """Permanently delete the marked entries. Return a message for each part that was kept."""
        problems = []
        for name in names_in(self.directory):
            if not name.startswith(_DELETION_PREFIX):
                continue
            try:
                if (entry := self.get(name)) and entry.metadata.holder:
                    if not self._owns_files(entry):
                        problems.append(
                            f"kept the files in {entry.tree}: they were put there by "
                            f"{external_trash.repository_of(entry.holder) or 'another repository'}"
                        )
                    elif os.path.lexists(entry.holder):
                        delete_tree(entry.holder)
                        external_trash.remove_holders_folder_if_empty(os.path.dirname(entry.holder))
                delete_tree(f"{self.directory}/{name}")
            except FileNotFoundError:
                continue
            except (Failure, OSError) as error:
                cause = describe(error)
                problems.append(f"part of {self.directory}/{name} could not be deleted: {cause}")
        return problems

    def _owns_files(self, entry: TrashEntry) -> bool:
        """Return whether the files in the entry's holder are this repository's to delete.

        A holder inside the repository always is, since a copy of the repository has its own copy of
        the holder. An empty holder has no files that could belong to anyone else.
        """
        return (
            self._journal.is_inside_repository(entry.holder)
            or not os.path.lexists(entry.tree)
            or external_trash.belongs_to(entry.holder, self._journal.common_dir, entry.directory)
        )

    def keys(self) -> list[str]:
        """Return the keys of all entries, even of those that cannot be read."""
        return [name for name in names_in(self.directory) if name.isascii() and name.isdigit()]
