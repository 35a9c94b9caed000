"""This module holds git's own lock on a checkout's index, `index.lock`.

The lock keeps out every git that stages, commits or switches. While we hold it, git cannot write
the index for us either. So git edits a copy, called the draft, which then replaces the index.

Our lock file holds a text that names the operation, so that after a kill it can be told from
another git's.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Callable

import anyio

from worktreed.base.atomic_write import content_of
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.index import index_of
from worktreed.git.location import Location

# With these settings, git writes a draft as one file, and tells no hook of it.
DRAFT_CONFIG = {"core.splitIndex": "false", "core.hooksPath": os.devnull}
# An editor or a prompt holds the lock for a moment whenever it runs `git status`.
_MAX_WAIT_S = 2
_FIRST_PAUSE_S, _MAX_PAUSE_S = 0.005, 0.1


async def wait_until_index_is_free(checkout: Location) -> None:
    await _retry_while_locked(checkout, lambda lock: not os.path.lexists(lock))


@contextlib.asynccontextmanager
async def index_lock(
    checkout: Location, text: bytes, needs_repair: Callable[[], bool] = lambda: False
) -> AsyncIterator[None]:
    """Hold the lock during the block, or raise LOCKED.

    If the checkout then `needs_repair`, the lock stays until recovery, as it would after a kill.
    """
    await _retry_while_locked(checkout, lambda lock: _try_to_lock(lock, text))
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            if not needs_repair():
                await finish_in_thread(unlock_index, checkout.git_dir, text)


async def _retry_while_locked(checkout: Location, attempt: Callable[[str], bool]) -> None:
    lock = await read_in_thread(index_of, checkout.git_dir) + ".lock"
    deadline, pause_s = anyio.current_time() + _MAX_WAIT_S, _FIRST_PAUSE_S
    while not await finish_in_thread(attempt, lock):
        if anyio.current_time() > deadline:
            raise Failure(
                Code.LOCKED,
                f"another git is at work in {checkout}: {lock} exists",
                "let that git finish; if none is running, delete that file",
            )
        await anyio.sleep(pause_s)
        pause_s = min(pause_s * 2, _MAX_PAUSE_S)


def _try_to_lock(lock: str, text: bytes) -> bool:
    try:
        fd = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return False
    try:
        with open(fd, "wb") as file:
            file.write(text)
    except OSError:
        os.unlink(lock)
        raise
    return True


def holds_index_lock(git_dir: str, text: bytes) -> bool:
    lock = index_of(git_dir) + ".lock"
    with contextlib.suppress(FileNotFoundError):
        return os.path.getsize(lock) == len(text) and content_of(lock) == text
    return False


def unlock_index(git_dir: str, text: bytes) -> None:
    """Delete the lock on the index, but only if it holds this text."""
    if holds_index_lock(git_dir, text):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(index_of(git_dir) + ".lock")
