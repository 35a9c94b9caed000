"""The journal: a change is written down before it starts, and struck out when it is whole.

Whoever changes a repository's worktrees holds its lock, so a row that the next holder finds
was left by a crash. Only a create goes on without the lock, for its checkout. It holds a lock
file of its own, as do its git children, so it counts as abandoned only when all of them are gone.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator

from worktreed.base.locks import locked, try_lock
from worktreed.base.wire import Model
from worktreed.git.runner import Git
from worktreed.store.state import Record, Store
from worktreed.tracking import topics
from worktreed.tracking.facts import Repo

_LOCK_PATIENCE_S = 300


class Creating(Model, tag=True):
    """Keyed by the new worktree's token."""

    path: str
    record: Record
    makes_branch: bool
    # The folders above `path` that did not exist, deepest first.
    makes_folders: list[str]


class Removing(Model, tag=True):
    trash_key: str


class Restoring(Model, tag=True):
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
        self._common_dir = common_dir

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        async with locked(self._common_dir + "/", _LOCK_PATIENCE_S):
            yield

    async def open_operations(self) -> dict[str, Operation]:
        return await self.store.load("journal", Operation)  # type: ignore[arg-type]

    async def begin(self, key: str, operation: Operation) -> None:
        os.makedirs(self.store.directory, exist_ok=True)
        await self.store.save(("journal", key, operation))

    async def end(self, key: str, token: str | None = None, record: Record | None = None) -> None:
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
                    os.unlink(path)
                os.close(fd)

    def storable(self, path: str) -> str:
        """Relative where it can move with the repository, which is on the same file system."""
        existing = path
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        together = os.stat(existing).st_dev == os.stat(self._common_dir).st_dev
        return os.path.relpath(path, self._common_dir) if together else path

    def resolve(self, stored: str) -> str:
        return os.path.normpath(os.path.join(self._common_dir, stored))
