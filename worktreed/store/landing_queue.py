"""Makes the landings of one repository take turns, in the order in which they asked.

Each worktree that waits to land has a ticket: a numbered file in the store's directory, which its
landing keeps locked. It is a ticket's turn when no ticket with a lower number is locked. The kernel
releases the lock of a process that dies, so a ticket that is not locked is void, and no process id
is needed. No program inherits a lock, since Python closes its descriptors on exec.

Tickets are issued under a lock on the directory, and are locked before that lock is released. So
the tickets ahead of a given one can only become fewer, and a turn that has come is never lost.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

import anyio

from worktreed.base.deleting import delete_own_file
from worktreed.base.locks import locked
from worktreed.base.paths import read_bytes
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree
from worktreed.tracking import cache_topics
from worktreed.tracking.cache_topics import STORE_DIRECTORY, TICKET_PREFIX
from worktreed.tracking.repo import Repo

# Numbers start again when the queue is empty, so a random part keeps each name unique.
_TICKET_NAME = re.compile(rf"{TICKET_PREFIX}([0-9]+)-[0-9a-f]+")
# A ticket's first byte is its state, because no reader can see half of a one-byte write.
_QUEUED, _CHECKING = b"q", b"c"
_ISSUE_TIMEOUT_S = 60
# Only the progress is polled. The turn itself is handed over by the kernel.
_PROGRESS_INTERVAL_S = 0.25


class _TicketText(Model):
    """What a ticket says after its first byte."""

    id: str
    # This is relative to the common git directory, which a container may see at another path.
    git_dir: str
    into: str | None = None


@dataclass(frozen=True, slots=True)
class QueuedLanding:
    """A worktree that is in the queue."""

    id: str
    git_dir: str
    # This is the branch that it was told to land on. None stands for its own target.
    into: str | None
    is_checking: bool
    ticket_path: str

    def is_live(self) -> bool:
        """Return whether its landing still runs. No file event tells of one that is killed."""
        return _is_locked(self.ticket_path)


class Ticket:
    """One worktree's place in the queue."""

    def __init__(self, common_dir: str, number: int, worktree: Worktree, into: str | None) -> None:
        self._common_dir, self._number = common_dir, number
        name = f"{TICKET_PREFIX}{number}-{os.urandom(6).hex()}"
        self._path = f"{common_dir}/{STORE_DIRECTORY}/{name}"
        text = _TicketText(worktree.id, os.path.relpath(worktree.git_dir, common_dir), into)
        self._file = open(self._path, "xb")  # noqa: SIM115
        try:
            # Others test the lock only once the text is there, so none of them is in the way.
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._file.write(_QUEUED + to_json(text).encode())
            self._file.flush()
        except BaseException:
            self._void()
            raise

    async def wait_for_turn(self, progress: Callable[[str], Awaitable[None]]) -> None:
        """Return when every ticket ahead has left. Until then, report each change ahead."""
        reported = None
        unlocked: dict[str, anyio.Event] = {}
        while ahead := _locked_tickets(self._common_dir, below=self._number):
            text = _describe_wait(len(ahead), _read_ticket(self._common_dir, ahead[0]))
            if text != reported:
                await progress(reported := text)
            if ahead[-1] not in unlocked:
                unlocked[ahead[-1]] = _event_on_unlock(ahead[-1])
            if unlocked[ahead[-1]].is_set():
                # The file system does not let a thread wait for a lock, so it is polled.
                await anyio.sleep(_PROGRESS_INTERVAL_S / 10)
            with anyio.move_on_after(_PROGRESS_INTERVAL_S):
                await unlocked[ahead[-1]].wait()

    async def set_checking(self, is_checking: bool) -> None:
        """Tell everyone whether the worktree's check is running."""
        if not self._file.closed:
            os.pwrite(self._file.fileno(), _CHECKING if is_checking else _QUEUED, 0)

    async def leave(self) -> None:
        """Give up the place. This works in a cancelled task too, and may be repeated."""
        if not self._file.closed:
            self._void()

    def _void(self) -> None:
        # A file that cannot be deleted is void all the same, once it is unlocked.
        with contextlib.suppress(OSError):
            delete_own_file(self._path)
        # A child that is between fork and exec shares the lock, so closing is not enough.
        with contextlib.suppress(OSError), self._file:
            fcntl.flock(self._file, fcntl.LOCK_UN)


@contextlib.asynccontextmanager
async def join_queue(
    common_dir: str, worktrees: Sequence[Worktree], into: str | None = None
) -> AsyncIterator[list[Ticket]]:
    """Yield a ticket for each worktree, adjacent and in order. They all leave with the block.

    A ticket's turn comes only after the one before it has left. `into` is the branch that they
    land on in place of their own targets, which a removal then does not delete.
    """
    directory = f"{common_dir}/{STORE_DIRECTORY}"
    os.makedirs(directory, exist_ok=True)
    tickets: list[Ticket] = []
    try:
        async with locked(directory + "/", _ISSUE_TIMEOUT_S):
            ahead = _locked_tickets(common_dir)
            number = _number_of(ahead[-1]) if ahead else 0
            for worktree in worktrees:
                number += 1
                tickets.append(Ticket(common_dir, number, worktree, into))
        yield list(tickets)
    finally:
        for ticket in reversed(tickets):
            await ticket.leave()


async def queue_of(repo: Repo) -> Sequence[QueuedLanding]:
    """Return the live landings, in order. An empty queue costs one look-up in the cache."""
    tickets = await repo.cached_by_topics(
        cache_topics.LANDING_QUEUE, _read_tickets, repo.here.common_dir
    )
    if not tickets or repo.is_local(repo.here.common_dir):
        return _only_live(tickets)
    return await read_in_thread(_only_live, tickets)


async def landings_of(repo: Repo) -> Mapping[str, QueuedLanding]:
    """Return the live landings by git directory. Of two for one worktree, the first counts."""
    return {each.git_dir: each for each in reversed(await queue_of(repo))}


def _only_live(tickets: Sequence[QueuedLanding]) -> list[QueuedLanding]:
    return [each for each in tickets if each.is_live()]


async def _read_tickets(_git: Git, common_dir: str) -> list[QueuedLanding]:
    def read() -> list[QueuedLanding]:
        tickets = (_read_ticket(common_dir, path) for path in _ticket_paths(common_dir))
        return [each for each in tickets if each]

    return await read_in_thread(read)


def _read_ticket(common_dir: str, path: str) -> QueuedLanding | None:
    """Return None for a ticket that has left, or that is not written yet."""
    try:
        content = read_bytes(path)
        text = from_json(content[1:].decode(), _TicketText)
    except (FileNotFoundError, ValueError):
        return None
    git_dir = os.path.normpath(os.path.join(common_dir, text.git_dir))
    return QueuedLanding(text.id, git_dir, text.into, content[:1] == _CHECKING, path)


def _ticket_paths(common_dir: str) -> list[str]:
    directory = f"{common_dir}/{STORE_DIRECTORY}"
    try:
        names = os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []
    paths = (f"{directory}/{name}" for name in names if _TICKET_NAME.fullmatch(name))
    return sorted(paths, key=_number_of)


def _number_of(path: str) -> int:
    return int(path.split("-")[-2])


def _locked_tickets(common_dir: str, below: int | None = None) -> list[str]:
    """Return the paths of the live tickets in order, and delete the void ones.

    A ticket that is being issued is not locked yet. So the caller either holds the directory's
    lock, or asks only about the numbers below that of its own ticket.
    """
    live = []
    for path in _ticket_paths(common_dir):
        if below is not None and _number_of(path) >= below:
            break
        if _is_locked(path):
            live.append(path)
        else:
            with contextlib.suppress(OSError):
                delete_own_file(path)
    return live


def _is_locked(path: str) -> bool:
    # The test takes a shared lock, so that two who test at once do not see each other as the owner.
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _event_on_unlock(path: str) -> anyio.Event:
    """Return an event that is set as soon as the ticket is unlocked, or cannot be waited for.

    A blocking flock cannot be cancelled. If its waiter is, the thread stays until the ticket
    leaves. It keeps no one waiting, and does not delay the exit of its process.
    """
    event, loop = anyio.Event(), asyncio.get_running_loop()

    def wait() -> None:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        # The loop may have closed meanwhile.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(event.set)

    threading.Thread(target=wait, name="landing queue", daemon=True).start()
    return event


def _describe_wait(count: int, first: QueuedLanding | None) -> str:
    text = f"waiting in the queue, with {count} ahead"
    if first is None:
        return text
    return f"{text}: {first.id} is {'being checked' if first.is_checking else 'landing'}"
