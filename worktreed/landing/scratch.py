"""Keeps a repository's scratch worktree, in which landings are checked.

Its files are in the state directory, because a checkout inside the main one would resolve the main
checkout's `node_modules`. Its admin directory is in `worktreed/scratch/` in the repository's git
directory. git treats such a checkout as a linked worktree, and applies the user's `includeIf`
settings to it, but lists only those under `worktrees/`. So no other command has to leave it out.

Nothing in it is anybody's work, and any part of it may be deleted at any time. The functions that
are not async do blocking I/O.
"""

import contextlib
import hashlib
import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file, require_own
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Failure
from worktreed.base.locks import locked, try_lock
from worktreed.base.paths import is_real_folder, is_within, names_in, read_text, state_dir
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import to_json
from worktreed.git.location import Location
from worktreed.git.worktrees import OPERATION_FILES, Worktree
from worktreed.lifecycle.directory_trees import delete_tree
from worktreed.store.formats import Versioned, parse_versioned
from worktreed.tracking.cache_topics import STORE_DIRECTORY

FORMAT = 1
_STATE_FILE = "scratch.json"
_NAME = re.compile(r"check-[0-9a-f]{6}")
_MAX_UNUSED_S = 30 * 86400
_LOCK_TIMEOUT_S = 600
_KEPT_LOGS = 20


class _State(Versioned):
    """The content of scratch.json."""

    common_dir: str
    # The scratch worktree's folder and its admin directory both have this name.
    name: str
    # This stays true if worktreed is killed while it uses the scratch worktree.
    is_in_use: bool


@dataclass(frozen=True, slots=True)
class Scratch:
    """One repository's scratch worktree, which may not have been made yet."""

    # This folder holds the worktree, the logs, scratch.json and the list of passed commits.
    folder: str
    common_dir: str
    name: str

    @property
    def root(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def git_dir(self) -> str:
        return f"{self.common_dir}/{STORE_DIRECTORY}/scratch/{self.name}"

    @property
    def location(self) -> Location:
        return Location(self.root, self.git_dir, self.common_dir)

    def as_worktree(self, head: str | None = None) -> Worktree:
        return Worktree(
            path=self.root, git_dir=self.git_dir, is_main=False, bare=False, head=head, branch=None,
            lock_reason=None, operation=None, token=None, returns_to=None,
        )  # fmt: skip

    def is_intact(self) -> bool:
        """Return whether its two parts point at each other, and git has left nothing half done."""
        try:
            return (
                is_real_folder(self.root)
                and is_real_folder(self.git_dir)
                and all(read_text(file) == text for file, text in self._pointers().items())
                and not has_unfinished_work(self.git_dir)
            )
        except OSError:
            return False

    def make_empty(self) -> None:
        """Delete the worktree and any earlier one, and make a new one that has no files yet."""
        admin_root = os.path.dirname(self.git_dir)
        earlier = [f"{self.folder}/{n}" for n in names_in(self.folder) if _NAME.fullmatch(n)]
        for path in (*earlier, *(f"{admin_root}/{name}" for name in names_in(admin_root))):
            try:
                delete_scratch_path(path)
            except (Failure, OSError):
                # Files that a container wrote as root may stay, if they are in nobody's way.
                if path in (self.root, self.git_dir):
                    raise
        os.makedirs(self.root)
        os.makedirs(self.git_dir)
        for file, text in self._pointers().items():
            write_scratch_file(file, text)

    def _pointers(self) -> dict[str, str]:
        return {
            f"{self.git_dir}/commondir": "../../..\n",
            f"{self.git_dir}/gitdir": f"{self.root}/.git\n",
            f"{self.root}/.git": f"gitdir: {self.git_dir}\n",
        }

    def renamed(self) -> "Scratch":
        return Scratch(self.folder, self.common_dir, _new_name())

    def save_state(self, *, is_in_use: bool) -> None:
        state = _State(FORMAT, self.common_dir, self.name, is_in_use)
        write_scratch_file(f"{self.folder}/{_STATE_FILE}", to_json(state))

    def new_log(self, label: str) -> str:
        """Return the path for a new log, and delete the oldest logs beyond the limit."""
        os.makedirs(folder := f"{self.folder}/logs", exist_ok=True)
        logs = {
            name: int(found[0]) for name in names_in(folder) if (found := re.match(r"\d+", name))
        }
        for name in sorted(logs, key=logs.__getitem__)[:-_KEPT_LOGS]:
            delete_scratch_path(f"{folder}/{name}")
        return f"{folder}/{max(logs.values(), default=0) + 1}-{_plain(label)}.log"


@dataclass(slots=True)
class ScratchInUse:
    """The scratch worktree that one landing holds. A rebuild may replace it with another."""

    scratch: Scratch
    # worktreed was killed while it used this earlier one, which the next rebuild deletes.
    abandoned: Scratch | None

    def rebuild(self) -> None:
        try:
            self.scratch.make_empty()
        except (Failure, OSError):
            self.scratch = self.scratch.renamed()
            self.scratch.save_state(is_in_use=True)
            self.scratch.make_empty()


def scratch_folder(common_dir: str) -> str:
    """Return the repository's folder. A repository that is moved or copied gets another."""
    name = os.path.basename(common_dir.removesuffix("/.git"))
    digest = hashlib.sha256(os.fsencode(common_dir)).hexdigest()[:10]
    return f"{_all_folders()}/{_plain(name)}-{digest}"


@contextlib.asynccontextmanager
async def using_scratch(common_dir: str) -> AsyncIterator[ScratchInUse]:
    """Hold the scratch worktree. The block must end every program that it starts there."""
    folder = await finish_in_thread(_make_folder, common_dir)
    async with locked(f"{folder}/", _LOCK_TIMEOUT_S):
        held = await finish_in_thread(_take, folder, common_dir)
        try:
            yield held
        finally:
            with anyio.CancelScope(shield=True), contextlib.suppress(OSError):
                await finish_in_thread(lambda: held.scratch.save_state(is_in_use=False))


def _make_folder(common_dir: str) -> str:
    # The folders are private, because they hold copies of files such as `.env`.
    for each in (state_dir(), _all_folders(), folder := scratch_folder(common_dir)):
        os.makedirs(each, 0o700, exist_ok=True)
    return folder


def _take(folder: str, common_dir: str) -> ScratchInUse:
    state = _read_state(folder)
    # A program of a killed landing may live on, and write by the paths that it knows. It cannot
    # reach a worktree that has a new name.
    name = state.name if state and not state.is_in_use else _new_name()
    scratch = Scratch(folder, common_dir, name)
    scratch.save_state(is_in_use=True)
    abandoned = Scratch(folder, common_dir, state.name) if state and state.is_in_use else None
    return ScratchInUse(scratch, abandoned)


def _read_state(folder: str) -> _State | None:
    file = f"{folder}/{_STATE_FILE}"
    with contextlib.suppress(ValueError, OSError):
        state = parse_versioned(file, read_text(file) or "", _State, FORMAT)
        return state if _NAME.fullmatch(state.name) else None
    return None


def delete_abandoned_folders() -> None:
    """Delete the folder of each repository that is gone, or has had no check for a long time."""
    for name in names_in(parent := _all_folders()):
        folder = f"{parent}/{name}"
        with contextlib.suppress(Failure, OSError):
            if _is_abandoned(folder) and (fd := try_lock(f"{folder}/")) is not None:
                try:
                    delete_scratch_path(folder)
                finally:
                    os.close(fd)


def _is_abandoned(folder: str) -> bool:
    # Every check replaces scratch.json, which updates the time of the folder.
    if time.time() - os.stat(folder).st_mtime > _MAX_UNUSED_S:
        return True
    state = _read_state(folder)
    return state is not None and not os.path.isdir(state.common_dir)


def has_unfinished_work(git_dir: str) -> bool:
    """Return whether the git directory has a paused operation, or a lock that was left behind."""
    return any(name in OPERATION_FILES or name.endswith(".lock") for name in names_in(git_dir))


def write_scratch_file(path: str, text: str) -> None:
    # The write need not be durable. If a crash damages the file, the worktree is made again.
    write_own_file(_spelt_as_own(path), os.fsencode(text), durable=False)


def delete_scratch_path(path: str) -> None:
    """Delete a file, link or folder of the scratch worktree, unless it is reached through a link.

    A linked asset leads into the main checkout, where nothing may be deleted.
    """
    parent = os.path.dirname(path)
    if os.path.lexists(path) and real_path(parent) == parent:
        require_own(path := _spelt_as_own(path))
        if is_real_folder(path):
            delete_tree(path)
        else:
            delete_own_file(path)


def _spelt_as_own(path: str) -> str:
    """Spell a real path as `require_own` knows it, in case links lead to the state directory."""
    real = _all_folders()
    return f"{state_dir()}/checks{path[len(real) :]}" if is_within(path, real) else path


def _all_folders() -> str:
    return real_path(f"{state_dir()}/checks")


def _new_name() -> str:
    return f"check-{secrets.token_hex(3)}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:40] or "x"
