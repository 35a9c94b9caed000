"""Stores the marks of a checkout's turns. A turn is all that an agent does for one prompt.

A mark says how the files were when its turn began: which commit HEAD was at, and how the files
differed from it. It holds no content. That is in the commit, or in the snapshot store, which may
have dropped it since. Each mark is one file in the store's folder, so writing one never waits for
the store's database. `TurnMarks` does blocking I/O.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Literal

import anyio
import msgspec

from worktreed.base.atomic_write import write_own_file
from worktreed.base.clock_jumps import ClockSetting
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.locks import folder_lock
from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, to_json
from worktreed.git.discovery import not_a_repo
from worktreed.rescue.database import make_store_dir, snapshot_store_dir
from worktreed.rescue.moved_checkouts import fingerprint_of
from worktreed.rescue.turn_contents import turn_marks_dir
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
MAX_TURNS = 200
# The oldest marks go once a checkout's marks take this much room, but the newest few always stay.
_MAX_TOTAL_BYTES, _MIN_TURNS = 32 << 20, 5
_MAX_MARK_BYTES = 1 << 28
_EXPIRE_EVERY_S = 3600
# The first line of a prompt has a file of its own, so that it can be erased without the mark.
_PROMPT_SUFFIX = ".prompt"

# A turn begins with a prompt, or when a session that was prompted elsewhere comes to work in the
# checkout, or with a rewind.
Cause = Literal["prompt", "arrival", "rewind"]


class CheckoutState(Model, kw_only=True):
    """A checkout's files at one moment. Paths are from its root, and a folder's ends in a slash."""

    # This is None before the first commit.
    head: str | None
    branch: str | None
    # Each changed or untracked file has its blob id in the snapshot store, and its mode.
    files: dict[str, tuple[str, int]] = msgspec.field(default_factory=dict)
    # These tracked files were not on disk.
    deleted: list[str] = msgspec.field(default_factory=list)
    # The content of these paths is unknown. Each value is the reason, for a person to read.
    unsaved: dict[str, str] = msgspec.field(default_factory=dict)
    # These were on disk, and git ignored them.
    ignored: list[str] = msgspec.field(default_factory=list)
    # These were untracked, and named like an editor's swap or backup file. No snapshot saves them.
    editor_files: list[str] = msgspec.field(default_factory=list)


class TurnMark(Versioned, kw_only=True):
    """The start of one turn."""

    cause: Cause
    time: float
    clock: ClockSetting
    # The mark expires after this many seconds, which is before any content that it needs does.
    keep_s: float
    # This is None if the files could not be read in time. `problem` then says why.
    state: CheckoutState | None
    problem: str = ""
    # These are empty for a rewind.
    session: str = ""
    agent: str = ""
    # These name the other agents that were in the checkout.
    shared_with: list[str] = msgspec.field(default_factory=list)
    # The turns of a checkout are numbered from 1. `TurnMarks.add` sets this.
    number: int = 0

    @property
    def corrected_time(self) -> float:
        """Return when the turn began, corrected for any change to the system clock since."""
        return self.time + self.clock.jump_since()

    @property
    def has_expired(self) -> bool:
        return time.time() > self.corrected_time + self.keep_s


class UnreadableMark(Model):
    """A mark whose file is damaged, as a power cut can leave it."""

    number: int


def _all_marks_dir() -> str:
    return turn_marks_dir(snapshot_store_dir())


class TurnMarks:
    """The marks in one folder. Use `of_checkout` to get one."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    @classmethod
    def of_checkout(cls, root: str) -> "TurnMarks":
        """The marks follow a checkout that is moved. Its copy, or its successor, has none."""
        if (fingerprint := fingerprint_of(root)) is None:
            raise not_a_repo(f"{root} is no longer a checkout")
        # Where a file system keeps no creation times, the time beside the inode number changes.
        number = fingerprint.inode.partition(" ")[0]
        key = f"{number} {fingerprint.created}" if fingerprint.created else fingerprint.inode
        return cls(f"{_all_marks_dir()}/{hashlib.sha256(key.encode()).hexdigest()[:32]}")

    def numbers(self) -> list[int]:
        return sorted(int(name) for name in names_in(self._folder) if name.isdecimal())

    def newest_first(self) -> Iterator[TurnMark | UnreadableMark]:
        """Yield the marks that have not expired, and read each only when it is asked for."""
        for number in reversed(self.numbers()):
            if (mark := self._read(number)) and not _has_expired(mark):
                yield mark

    def _read(self, number: int) -> TurnMark | UnreadableMark | None:
        path = f"{self._folder}/{number}"
        try:
            text = read_text(path, _MAX_MARK_BYTES)
            return None if text is None else parse_versioned(path, text, TurnMark, FORMAT)
        except ValueError:
            return UnreadableMark(number)

    def prompt_of(self, number: int) -> str | None:
        return read_text(f"{self._folder}/{number}{_PROMPT_SUFFIX}") or None

    def forget_prompts(self) -> None:
        for name in names_in(self._folder):
            if name.endswith(_PROMPT_SUFFIX):
                delete_own_file(f"{self._folder}/{name}")

    def add(self, mark: TurnMark, prompt: str | None = None) -> int:
        """Store the mark as the next turn, and return that turn's number."""
        if not os.path.isdir(self._folder):
            make_store_dir(snapshot_store_dir())
            os.makedirs(self._folder, exist_ok=True)
        with folder_lock(self._folder):
            numbers = self.numbers()
            mark.number = numbers[-1] + 1 if numbers else 1
            # The mark of a rewind is the only way back, so it must survive a power cut.
            content, durable = to_json(mark).encode(), mark.cause == "rewind"
            write_own_file(f"{self._folder}/{mark.number}", content, durable=durable)
            if prompt:
                path = f"{self._folder}/{mark.number}{_PROMPT_SUFFIX}"
                write_own_file(path, os.fsencode(prompt), durable=False)
            self._delete_oldest([*numbers, mark.number])
        return mark.number

    def _delete_oldest(self, numbers: list[int]) -> None:
        total_bytes = 0
        for count, number in enumerate(reversed(numbers), 1):
            total_bytes += os.path.getsize(f"{self._folder}/{number}")
            if count > MAX_TURNS or (count > _MIN_TURNS and total_bytes > _MAX_TOTAL_BYTES):
                self._delete(number)

    def _delete(self, number: int) -> None:
        for suffix in (_PROMPT_SUFFIX, ""):
            delete_own_file(f"{self._folder}/{number}{suffix}")

    def delete_expired(self) -> None:
        """An unreadable mark goes with the next one that has expired."""
        with folder_lock(self._folder):
            unreadable = []
            for number in self.numbers():
                if isinstance(mark := self._read(number), UnreadableMark):
                    unreadable.append(number)
                elif mark and mark.has_expired:
                    for each in (*unreadable, number):
                        self._delete(each)
                else:
                    return
            remove_empty_folders([self._folder])


def _has_expired(mark: TurnMark | UnreadableMark) -> bool:
    return isinstance(mark, TurnMark) and mark.has_expired


def _delete_all_expired() -> None:
    """Delete the expired marks of all checkouts, including those that are gone."""
    for name in names_in(_all_marks_dir()):
        with contextlib.suppress(FileNotFoundError):
            TurnMarks(f"{_all_marks_dir()}/{name}").delete_expired()


async def expire_marks_periodically() -> None:
    while True:
        await finish_in_thread(_delete_all_expired)
        await anyio.sleep(_EXPIRE_EVERY_S)
