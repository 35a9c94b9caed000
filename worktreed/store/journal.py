"""The journal: a change is written down before it starts, and struck out when it is whole.

Whoever changes a repository's worktrees holds its lock, so a row that the next holder finds
was left by a crash. Only a create goes on without the lock, for its checkout. It holds a lock
file of its own, as do its git children, so it counts as abandoned only when all of them are gone.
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
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo

_LOCK_PATIENCE_S = 300


# The tags of these three classes are stored in the journal, so a tag must never change.
class Creating(Model, tag="Creating"):
    """Keyed by the new worktree's token."""

    path: str
    record: WorktreeRecord
    makes_branch: bool
    # The folders above `path` that did not exist, deepest first.
    makes_folders: list[str]
    # Whether the reflog of the branch that it makes names this create. Earlier releases' did not.
    marks_reflog: bool = False
    # Whether the repository had settings for a branch of that name already.
    had_settings: bool = False


class Removing(Model, tag="Removing"):
    trash_key: str


class Restoring(Model, tag="Restoring"):
    trash_key: str
    admin_name: str


Operation = Creating | Removing | Restoring


UNFINISHED = (
    "A removal or undo is running, or was interrupted, so a worktree may be half moved. Delete "
    "nothing by hand: `worktreectl undo` puts it back."
)


async def _has_unfinished_move(_git: Git, common_dir: str) -> bool:
    operations = await Journal(common_dir).open_operations()
    return any(not isinstance(operation, Creating) for operation in operations.values())


async def has_unfinished_move(repo: Repo) -> bool:
    return await repo.remember(topics.STORE, _has_unfinished_move, repo.here.common_dir)


class Journal:
    def __init__(self, common_dir: str) -> None:
        self.store = Store(common_dir)
        self.common_dir = common_dir

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        async with locked(self.common_dir + "/", _LOCK_PATIENCE_S):
            yield

    async def open_operations(self) -> dict[str, Operation]:
        return await self.store.load("journal", Operation)  # type: ignore[arg-type]

    async def begin(self, key: str, operation: Operation) -> None:
        os.makedirs(self.store.directory, exist_ok=True)
        await self.store.save(("journal", key, operation))

    async def end(
        self, key: str, token: str | None = None, record: WorktreeRecord | None = None
    ) -> None:
        """With a token, that worktree's record is written, or deleted, in the same step."""
        if token:
            await self.store.save(("journal", key, None), ("worktrees", token, record))
        else:
            await self.store.save(("journal", key, None))

    @contextlib.contextmanager
    def running(self, key: str) -> Iterator[int | None]:
        """Holds a create's own lock, or gives None if it is still held. Take it under `lock`."""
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
        """Relative where it can move with the repository: inside it, or on its file system."""
        existing = path
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        together = os.stat(existing).st_dev == os.stat(self.common_dir).st_dev
        return os.path.relpath(path, self.common_dir) if together or self.is_inside(path) else path

    def is_inside(self, path: str) -> bool:
        """Whether it moves, and is copied, along with the repository."""
        parent, name = os.path.split(self.common_dir)
        return is_within(path, parent if name.startswith(".") else self.common_dir)

    def resolve(self, stored: str) -> str:
        return os.path.normpath(os.path.join(self.common_dir, stored))
