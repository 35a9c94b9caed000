"""Tells the sessions in a checkout that a command has changed its files under them.

An agent remembers files as it last read them. If it wrote one back from memory after a landing, a
sync or a rewind, it would revert that change.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from worktreed.agents.caller import Caller
from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.live_sessions import all_running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.quoting import ONLY_DATA, quoted
from worktreed.agents.recognition import agent_kinds
from worktreed.agents.session_notices import Recipient, leave_notice
from worktreed.agents.sessions import MAIN_THREAD
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.location import Location
from worktreed.git.tree_changes import changed_paths
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings

_MAX_PATHS_SHOWN, _MAX_PATH = 20, 100
_READ_AGAIN = "Read a changed file again before you edit it or rely on it."


class Change(Protocol):
    """The command that changed the files. See lifecycle/change_context.py."""

    @property
    def repo(self) -> Repo: ...
    @property
    def caller(self) -> Caller: ...
    def warn(self, *messages: str) -> None: ...


class Move(Protocol):
    """A branch, or a detached HEAD, that has moved. See lifecycle/branch_move.py."""

    @property
    def branch(self) -> str | None: ...
    @property
    def checkout(self) -> Location | None: ...
    @property
    def before(self) -> str: ...
    @property
    def after(self) -> str: ...


async def tell_sessions(change: Change, move: Move, command: str) -> None:
    """Leave a notice of the move for each session in its checkout, except the caller's own.

    Call this after the move. `command` is what moved the branch, such as `land` or `undo @12`. No
    git runs unless there is a session to tell. This never raises: a failure becomes a warning.
    """
    if (checkout := move.checkout) and move.before != move.after:
        await _tell(change, checkout, partial(_describe, change.repo, checkout, move, command))


async def tell_of_rewind(change: Change, checkout: Location, turn: int, paths: list[str]) -> None:
    """Leave a notice of a rewind that changed these files, as `tell_sessions` does of a move."""

    async def describe_rewind() -> str:
        return (
            f"`worktreectl rewind` put the files in {checkout}, where you are working, back as "
            f"they were at the start of turn {turn} there, so changes that you remember may be "
            f"gone or back. Do not redo them unless you are asked to. {_READ_AGAIN} "
            f"{_list_files(paths)}"
        )

    if paths:
        await _tell(change, checkout, describe_rewind)


def _list_files(paths: list[str]) -> str:
    """Someone else may have named the files, so each name is quoted."""
    shown = [quoted(path, _MAX_PATH, keeps_end=True) for path in paths[:_MAX_PATHS_SHOWN]]
    listed = abbreviated_list([*shown, *paths[_MAX_PATHS_SHOWN:]], _MAX_PATHS_SHOWN)
    return f"{ONLY_DATA} It changed {listed}."


async def _tell(change: Change, checkout: Location, notice: Callable[[], Awaitable[str]]) -> None:
    try:
        if not (recipients := await read_in_thread(_workers_in, checkout.git_dir)):
            return
        config = await change.repo.config()
        if not settings.NOTICES.read_or(config, True):
            return
        scan = ProcessScan(agent_kinds(config))
        caller = await read_in_thread(identify_caller, scan, change.caller)
        # If the caller may be any of several sessions, all are told, so that none is missed.
        if len(caller.sessions) == 1:
            recipients = [each for each in recipients if not caller.is_own_session(each.session)]
        if recipients:
            await leave_notice(recipients, await notice())
    except Exception as error:
        log_error("checkout_notice", error, path=str(checkout))
        cause = describe(error) if isinstance(error, Failure | OSError) else repr(error)
        change.warn(f"the agents in {checkout} could not be told of this: {cause}")


def _workers_in(git_dir: str) -> list[Recipient]:
    """Return who works in the checkout, or has left edits there. This does blocking I/O."""
    found, now = [], time.time()
    for session in all_running_sessions()[0]:
        if visit := session.stored.visit_to(git_dir):
            found += [
                Recipient(session, key)
                for key, worker in session.stored.running_workers(now).items()
                if git_dir in worker.checkouts or (key == MAIN_THREAD and visit.edits)
            ]
    return found


async def _describe(repo: Repo, checkout: Location, move: Move, command: str) -> str:
    moved = (
        f"`worktreectl {command}` moved {move.branch or 'HEAD'} from {move.before[:10]} to "
        f"{move.after[:10]} in {checkout}, where you are working."
    )
    files = "Files there have changed."
    with contextlib.suppress(Failure, OSError):
        if not (paths := sorted(await changed_paths(repo.git, checkout, move.before, move.after))):
            return f"{moved} No file has changed."
        files = _list_files(paths)
    # The files come last, because a notice that is too long loses its end.
    return f"{moved} Your uncommitted changes are untouched. {_READ_AGAIN} {files}"
