"""Tells the sessions in a checkout that a command has moved its branch, and so changed its files.

An agent remembers files as it last read them. If it wrote one back from memory after a landing or a
sync, it would revert what had come in.
"""

import contextlib
import os
import time
from typing import Protocol

from worktreed.agents.caller import Caller, identify_caller
from worktreed.agents.live_sessions import all_running_sessions
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.agents.session_notices import Recipient, leave_notice
from worktreed.agents.sessions import MAIN_THREAD
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.location import Location
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings

_MAX_PATHS_SHOWN = 20


class Change(Protocol):
    """The command that moved the branch. See lifecycle/change_context.py."""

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
    if not (checkout := move.checkout) or move.before == move.after:
        return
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
            await leave_notice(recipients, await _describe(change.repo, checkout, move, command))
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
        names = ("-r", "-z", "--name-only", "--no-renames")
        diff = await repo.git.read(checkout, "diff-tree", *names, move.before, move.after)
        if not (paths := os.fsdecode(diff.stdout).split("\0")[:-1]):
            return f"{moved} No file has changed."
        files = f"It changed {abbreviated_list(paths, _MAX_PATHS_SHOWN)}."
    # The files come last, because a notice that is too long loses its end.
    return (
        f"{moved} Your uncommitted changes are untouched. Read a changed file again before you "
        f"edit it or rely on it. {files}"
    )
