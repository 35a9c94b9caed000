"""The journal records each create, removal, restore, rewind and move of a branch in progress.

An operation is written to the journal before it starts, and its row is deleted when it is complete.
lifecycle/crash_recovery.py finishes or undoes the operations that a crash left behind.

A process that changes a repository's worktrees holds the repository's lock, so any row that the
next process to take the lock finds was left by a crash. The one exception is a create, which
releases the lock during its checkout. A create therefore holds a lock file of its own, which its
git child processes inherit. It counts as abandoned only when all of those processes have exited. A
move has such a lock file too, because its git may go on writing files after a kill.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator

from worktreed.base.deleting import delete_own_file
from worktreed.base.locks import locked, try_lock
from worktreed.base.paths import is_within
from worktreed.base.wire import Model
from worktreed.git.runner import Git
from worktreed.store.state import Store, WorktreeRecord
from worktreed.tracking import cache_topics
from worktreed.tracking.repo import Repo

_LOCK_TIMEOUT_S = 300


# The tags of these classes are stored in the journal, so a tag must never change.
class Creating(Model, tag="Creating"):
    """A create that is in progress. The row's key is the new worktree's token, a random id."""

    path: str
    record: WorktreeRecord
    makes_branch: bool
    # These folders above `path` did not exist before the create. The deepest comes first.
    makes_folders: list[str]
    # This is true if the new branch's reflog carries a mark that identifies this create. Earlier
    # releases wrote no mark.
    marks_reflog: bool = False
    # This is true if git's config already had settings for a branch of this name.
    had_settings: bool = False
    # For `create --carry`, this is the git directory of the checkout whose changes are moved.
    carries_from: str | None = None


class Removing(Model, tag="Removing"):
    """A removal in progress, which moves a worktree into the trash entry `trash_key`."""

    trash_key: str


class Restoring(Model, tag="Restoring"):
    """A restore in progress, which takes a worktree out of the trash entry `trash_key`."""

    trash_key: str
    # The worktree's admin directory will be restored as `.git/worktrees/<admin_name>`.
    admin_name: str


class Moving(Model, tag="Moving"):
    """A move in progress, of a branch and its checkout. The row's key is a random id."""

    # This is None for a detached HEAD.
    branch: str | None
    root: str
    git_dir: str
    before: str
    after: str


class RewoundFile(Model, array_like=True):
    """One file that a rewind changes. Each version is a blob id and a mode, or None for no file."""

    path: str
    before: tuple[str, int] | None
    after: tuple[str, int] | None
    # If this is true, `after` comes from the turn's commit, and otherwise from the snapshot store.
    is_committed: bool


class Rewinding(Model, tag="Rewinding"):
    """A rewind in progress, to the start of `turn`. The row's key is a random id."""

    root: str
    git_dir: str
    # These are the commits that HEAD is at now, and was at when the turn began.
    head: str | None
    commit: str | None
    turn: int
    # This turn has the files as they were before the rewind.
    saved_as: int
    files: list[RewoundFile]


Operation = Creating | Removing | Restoring | Moving | Rewinding


_UNFINISHED_REMOVAL_WARNING = (
    "A removal or undo is running, or was interrupted, so a worktree may be half moved. Delete "
    "nothing by hand: `worktreectl undo` puts it back."
)
_UNFINISHED_CARRY_WARNING = (
    "A `create --carry` is running, or was interrupted, so some changes may be in two checkouts, "
    "and git may say that index.lock exists. Delete nothing by hand: if it was interrupted, run "
    "the same command again."
)
_UNFINISHED_BRANCH_MOVE_WARNING = (
    "A `land`, `sync` or `undo` is updating a checkout, or was interrupted, so git may show its "
    "changes as uncommitted, and say that index.lock exists. Delete nothing by hand: if it was "
    "interrupted, run the same command again."
)
_UNFINISHED_REWIND_WARNING = (
    "A `rewind` is running, or was interrupted, so only some files may be rewound. Nothing is "
    "lost: if it was interrupted, run the same command again."
)


async def _read_warnings(_git: Git, common_dir: str) -> tuple[str, ...]:
    operations = (await Journal(common_dir).open_operations()).values()
    warnings = []
    if any(isinstance(each, Removing | Restoring) for each in operations):
        warnings.append(_UNFINISHED_REMOVAL_WARNING)
    if any(isinstance(each, Creating) and each.carries_from for each in operations):
        warnings.append(_UNFINISHED_CARRY_WARNING)
    if any(isinstance(each, Moving) for each in operations):
        warnings.append(_UNFINISHED_BRANCH_MOVE_WARNING)
    if any(isinstance(each, Rewinding) for each in operations):
        warnings.append(_UNFINISHED_REWIND_WARNING)
    return tuple(warnings)


async def unfinished_move_warnings(repo: Repo) -> tuple[str, ...]:
    """Return warnings if an operation that moves files is running, or was interrupted."""
    return await repo.cached_by_topics(cache_topics.STORE, _read_warnings, repo.here.common_dir)


class Journal:
    """This class reads and writes one repository's journal, and provides the repository's lock."""

    def __init__(self, common_dir: str) -> None:
        self.store = Store(common_dir)
        self.common_dir = common_dir

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Hold the repository's lock, which every change to its worktrees must take."""
        async with locked(self.common_dir + "/", _LOCK_TIMEOUT_S):
            yield

    async def open_operations(self) -> dict[str, Operation]:
        return await self.store.load("journal", Operation)  # type: ignore[arg-type]

    async def begin(self, key: str, operation: Operation) -> None:
        os.makedirs(self.store.directory, exist_ok=True)
        await self.store.save(("journal", key, operation))

    async def end(
        self, key: str, token: str | None = None, record: WorktreeRecord | None = None
    ) -> None:
        """Delete an operation's row from the journal.

        If `token` is given, the same transaction saves `record` as that worktree's record, or
        deletes the worktree's record if `record` is None.
        """
        if token:
            await self.store.save(("journal", key, None), ("worktrees", token, record))
        else:
            await self.store.save(("journal", key, None))

    @contextlib.contextmanager
    def try_take_own_lock(self, key: str) -> Iterator[int | None]:
        """Try to take an operation's own lock file, and yield its descriptor while holding it.

        Yield None if the operation that took the lock is still running. Enter this context only
        while holding the repository's lock.
        """
        os.makedirs(self.store.directory, exist_ok=True)
        path = f"{self.store.directory}/{key}.lock"
        fd = try_lock(path)
        try:
            yield fd
        finally:
            if fd is not None:
                with contextlib.suppress(OSError):
                    delete_own_file(path)
                os.close(fd)

    def storable(self, path: str) -> str:
        """Return the form of `path` to store, which `resolve` turns back into an absolute path.

        A path that can move along with the repository is stored relative to the git directory. That
        applies to a path inside the repository or on the same file system.
        """
        existing = path
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        same_device = os.stat(existing).st_dev == os.stat(self.common_dir).st_dev
        return (
            os.path.relpath(path, self.common_dir)
            if same_device or self.is_inside_repository(path)
            else path
        )

    def is_inside_repository(self, path: str) -> bool:
        """Return whether `path` is inside the repository, and so is moved and copied with it."""
        parent, name = os.path.split(self.common_dir)
        return is_within(path, parent if name.startswith(".") else self.common_dir)

    def resolve(self, stored: str) -> str:
        return os.path.normpath(os.path.join(self.common_dir, stored))
