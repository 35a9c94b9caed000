"""The trash: one numbered folder for each removed worktree.

    entry.json       what it was, and where
    admin/           its admin directory: HEAD, index, reflog, a paused operation, submodules
    objects-*.pack   the objects that those need beyond the base, which `git gc` would drop
    branch.log       its branch's reflog
    tree/, dot-git   its files, and the `.git` file that would tie them to a namesake

Files are only ever renamed. Those on another file system stay on it, in a hidden folder beside
the place that they came from. An entry describes itself, and needs nothing from the store.
"""

import contextlib
import os
import secrets
from dataclasses import dataclass

from worktreed.base.clock_jumps import ClockSetting
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import names_in, read_text, replace_file
from worktreed.base.wire import Model, from_json, to_json
from worktreed.lifecycle.files import delete_tree, disk_bytes, remove_if_empty
from worktreed.store.journal import Journal
from worktreed.store.state import Record

FORMAT = 1
ELSEWHERE = ".worktreed-trash"
_DOOMED = "doomed-"


class Entry(Model, kw_only=True):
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
    branch_config: dict[str, list[str]]
    token: str | None
    record: Record | None

    @property
    def removed_by_todays_clock(self) -> float:
        return self.removed_at + self.clock.jump_since()

    @property
    def branch_tip(self) -> str | None:
        return self.branch_left_at or self.head


@dataclass(frozen=True, slots=True)
class Item:
    key: str
    directory: str
    entry: Entry

    @property
    def name(self) -> str:
        """Tells it from other removals of the same id."""
        return f"{self.entry.id}@{self.key}"

    @property
    def holder(self) -> str:
        return self.entry.holder or self.directory

    @property
    def tree(self) -> str:
        return f"{self.holder}/tree"

    @property
    def dot_git(self) -> str:
        return f"{self.holder}/dot-git"

    @property
    def admin(self) -> str:
        return f"{self.directory}/admin"

    @property
    def branch_log(self) -> str:
        return f"{self.directory}/branch.log"

    def save(self) -> None:
        replace_file(f"{self.directory}/entry.json", to_json(self.entry).encode() + b"\n")

    def size(self) -> int:
        return sum(map(disk_bytes, {self.directory, self.holder}))


class Trash:
    """Everything here blocks."""

    def __init__(self, journal: Journal) -> None:
        self.directory = f"{journal.store.directory}/trash"

    def next_key(self) -> str:
        return str(max(map(int, self._keys()), default=0) + 1)

    def get(self, key: str) -> Item | None:
        """None for an entry that is not whole, or not of a format that we know."""
        directory = f"{self.directory}/{key}"
        try:
            entry = from_json(read_text(f"{directory}/entry.json") or "", Entry)
        except ValueError:
            return None
        # The holder gets deleted, so no damage to the entry may aim that anywhere else.
        held_in_trash = entry.holder is None or os.path.dirname(entry.holder).endswith(ELSEWHERE)
        return Item(key, directory, entry) if entry.format <= FORMAT and held_in_trash else None

    def items(self) -> list[Item]:
        """Newest first."""
        return list(filter(None, map(self.get, sorted(self._keys(), key=int, reverse=True))))

    def unreadable(self) -> list[str]:
        """Folders that are left alone, since we cannot tell what they hold."""
        return [f"{self.directory}/{key}" for key in self._keys() if not self.get(key)]

    def doom(self, key: str) -> None:
        """Take an entry out of the trash in one step. `sweep` then deletes it, without the lock."""
        with contextlib.suppress(FileNotFoundError):
            os.rename(
                f"{self.directory}/{key}", f"{self.directory}/{_DOOMED}{secrets.token_hex(8)}"
            )

    def sweep(self) -> list[str]:
        """Returns what could not be deleted, and why."""
        problems = []
        for name in names_in(self.directory):
            if not name.startswith(_DOOMED):
                continue
            try:
                if (item := self.get(name)) and item.entry.holder:
                    delete_tree(item.holder)
                    _tidy_elsewhere(os.path.dirname(item.holder))
                delete_tree(f"{self.directory}/{name}")
            except FileNotFoundError:
                continue
            except (Failure, OSError) as error:
                cause = describe(error)
                problems.append(f"part of {self.directory}/{name} could not be deleted: {cause}")
        return problems

    def _keys(self) -> list[str]:
        return [name for name in names_in(self.directory) if name.isascii() and name.isdigit()]


def _tidy_elsewhere(directory: str) -> None:
    if names_in(directory) == [".gitignore"]:
        os.unlink(f"{directory}/.gitignore")
        remove_if_empty([directory])
