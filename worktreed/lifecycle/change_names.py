"""This module gives a change its name, such as `@12`, and records its steps under that name.

A change gets its name with its first step, so a command that changes nothing has none. The steps go
into the change log (see store/change_log.py), where `undo @12` finds them.
"""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from functools import partial

import anyio

from worktreed.base.clock_jumps import clock_setting
from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, run_both
from worktreed.git.config import Config
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.kept_commits import keep_commits, release_expired
from worktreed.lifecycle.lfs import keep_lfs_objects_of
from worktreed.store.change_log import (
    ChangeHistory,
    Landed,
    LoggedChange,
    Removed,
    Step,
    Synced,
    number_of,
)
from worktreed.worktrees import settings


async def record_steps(change: ChangeContext, config: Config, *steps: Landed | Synced) -> None:
    """Record steps that are about to be carried out, and keep the commits that they replace.

    The caller holds the repository's lock. If this raises, the steps must not be carried out.
    """
    if not steps:
        return
    cutoff = time.time() - settings.TRASH_RETENTION_S.read(config)
    command = "land" if isinstance(steps[0], Landed) else "sync"
    pairs = [(step.head if isinstance(step, Landed) else step.before, step.after) for step in steps]
    revisions = [each for old, new in pairs if old != new for each in (old, f"^{new}")]
    append = partial(finish_in_thread, _append, change, command, steps, cutoff)
    try:
        if revisions:
            await run_both(partial(keep_commits, change, revisions), append)
            assert change.name
            await keep_lfs_objects_of(
                change.git, change.repo_location, config, revisions, folder_of(change, change.name)
            )
        else:
            await append()
    except BaseException:
        await forget_steps(change, *steps)
        raise


async def record_removal(change: ChangeContext, step: Removed, command: str) -> None:
    """Record a removal that is about to start. If that fails, the removal can still go ahead."""
    try:
        await finish_in_thread(_append, change, command, [step], None)
    except (Failure, OSError) as error:
        if change.name is None:
            change.warn(f"this {command} has no name for `undo`: {describe(error)}")


async def forget_steps(change: ChangeContext, *steps: Step) -> None:
    """Take steps that failed out of the log. The change loses its name if it has no others.

    This never raises: a step that stays in the log is one that never happened, which is allowed.
    """
    if change.name and steps:
        with anyio.CancelScope(shield=True), contextlib.suppress(Failure, OSError):
            await finish_in_thread(_forget, change, steps)


def folder_of(change: ChangeContext, name: str) -> str:
    """Return the folder that keeps the git-lfs objects of the change that has this name."""
    return f"{change.log.directory}/{number_of(name)}"


def _append(
    change: ChangeContext, command: str, steps: Sequence[Step], cutoff: float | None
) -> None:
    now, clock = int(time.time()), clock_setting()
    with change.log.editing() as history:
        own = next((each for each in history.changes if each.batch == change.batch), None)
        if own is None:
            history.last_number = (history.last_number or _highest_number_in_use(change)) + 1
            own = LoggedChange(
                number=history.last_number, batch=change.batch, command=command, made_at=now,
                clock=clock, steps=[],
            )  # fmt: skip
            if cutoff is not None:
                _drop_expired(change, history, cutoff)
            history.changes.append(own)
        own.made_at, own.clock = now, clock
        own.steps += steps
    change.name = own.name


def _highest_number_in_use(change: ChangeContext) -> int:
    """Return where the numbers go on if the log is missing, as after it was moved aside."""
    names = [entry.metadata.change or "" for entry in change.trash.entries()]
    names += (f"@{folder}" for folder in names_in(change.log.directory))
    return max(filter(None, map(number_of, names)), default=0)


def _forget(change: ChangeContext, steps: Collection[Step]) -> None:
    with change.log.editing() as history:
        for own in [each for each in history.changes if each.batch == change.batch]:
            own.steps = [step for step in own.steps if step not in steps]
            if not own.steps:
                history.changes.remove(own)
                change.name = None


def expire_changes(change: ChangeContext, cutoff: float) -> None:
    """Forget the changes made before `cutoff`, and stop keeping their commits.

    The caller holds the repository's lock. This does blocking I/O.
    """
    if any(_is_expired(change, each, cutoff) for each in change.log.read().changes):
        with change.log.editing() as history:
            _drop_expired(change, history, cutoff)
    else:
        release_expired(change, cutoff)


def _is_expired(change: ChangeContext, logged: LoggedChange, cutoff: float) -> bool:
    return logged.batch != change.batch and logged.corrected_made_at < cutoff


def _drop_expired(change: ChangeContext, history: ChangeHistory, cutoff: float) -> None:
    history.changes = [each for each in history.changes if not _is_expired(change, each, cutoff)]
    release_expired(change, int(cutoff))
    live = {str(each.number) for each in history.changes}
    for folder in names_in(change.log.directory):
        path = f"{change.log.directory}/{folder}"
        with contextlib.suppress(FileNotFoundError):
            if folder not in live and os.stat(path).st_mtime < int(cutoff):
                delete_own_folder(path)
