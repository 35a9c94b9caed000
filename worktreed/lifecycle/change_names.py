"""This module gives a change its name, such as `@12`, and records its steps under that name.

A change gets its name with its first step, so a command that changes nothing has none. The steps go
into the change log (see store/change_log.py), where `undo @12` finds them.
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated

import anyio

from worktreed.base.clock_jumps import clock_setting
from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, run_both
from worktreed.base.wire import about
from worktreed.git.config import Config
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.kept_packs import keep_commits, release_packs
from worktreed.lifecycle.lfs import keep_lfs_objects_of
from worktreed.lifecycle.trash import TrashEntry
from worktreed.store.change_log import (
    ChangeHistory,
    Landed,
    LoggedChange,
    Removed,
    Step,
    Synced,
    is_step_of,
    number_of,
)
from worktreed.worktrees import settings

UndoName = Annotated[
    str | None,
    about(
        "The name of this change, such as `@12`. Pass it to `undo` as `id` to take back exactly "
        "this change. Null if nothing changed, or if a warning says why there is no name."
    ),
]


async def record_steps(change: ChangeContext, config: Config, *steps: Landed | Synced) -> None:
    """Record steps that are about to be carried out, and keep the commits that they replace.

    The caller holds the repository's lock. If this raises, the steps must not be carried out.
    """
    if not steps:
        return
    cutoff = time.time() - settings.TRASH_RETENTION_S.read(config)
    command = "land" if isinstance(steps[0], Landed) else "sync"
    revisions = [each for step in steps for each in _revisions_to_keep(step)]
    append = partial(finish_in_thread, _append, change, command, steps, cutoff)
    if change.name is None:
        await finish_in_thread(release_packs, change, cutoff)
    try:
        await run_both(partial(keep_commits, change, revisions), append)
        assert change.name
        folder = folder_of(change, change.name)
        await keep_lfs_objects_of(change.git, change.repo_location, config, revisions, folder)
    except BaseException:
        await forget_steps(change, *steps)
        raise


def _revisions_to_keep(step: Landed | Synced) -> tuple[str, str]:
    # Commits that land unchanged are kept too. Their branch is deleted, so after a reset of the
    # target nothing else would have them.
    if isinstance(step, Landed):
        return step.head, f"^{step.onto}"
    return step.before, f"^{step.after}"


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


async def mark_undone(change: ChangeContext, name: str, is_undone: Callable[[Step], bool]) -> None:
    """Record which steps of the change `name` have been undone. A failure is only a warning."""

    def mark() -> None:
        with change.log.editing() as history:
            for step in logged.steps if (logged := history.named(name)) else ():
                step.undone = step.undone or is_undone(step)

    try:
        with anyio.CancelScope(shield=True):
            await finish_in_thread(mark)
    except (Failure, OSError) as error:
        change.warn(f"could not record that {name} was undone: {describe(error)}")


async def mark_restored(change: ChangeContext, entry: TrashEntry) -> None:
    """Record that the removal which made this entry is undone. A landing is more than that."""
    metadata = entry.metadata
    if metadata.change and metadata.batch:
        await mark_undone(change, metadata.change, lambda s: is_step_of(s, metadata.admin_name))


async def keep_undone_commits(
    change: ChangeContext, config: Config, name: str, revisions: Collection[str]
) -> None:
    """Keep the commits that undoing the change `name` is about to take off a branch."""
    await keep_commits(change, revisions)
    folder = folder_of(change, name)
    await keep_lfs_objects_of(change.git, change.repo_location, config, revisions, folder)
    # The folder's time makes it last for `worktreed.trashDays` from now, and so outlive its change.
    with contextlib.suppress(FileNotFoundError):
        os.utime(folder)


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
    release_packs(change, cutoff)
    if any(each.corrected_made_at < cutoff for each in change.log.read().changes):
        with change.log.editing() as history:
            _drop_expired(change, history, cutoff)


def _drop_expired(change: ChangeContext, history: ChangeHistory, cutoff: float) -> None:
    history.changes = [
        each
        for each in history.changes
        if each.batch == change.batch or each.corrected_made_at >= cutoff
    ]
    live = {str(each.number) for each in history.changes}
    for folder in names_in(change.log.directory):
        path = f"{change.log.directory}/{folder}"
        if folder.isdigit() and folder not in live and os.stat(path).st_mtime < cutoff:
            delete_own_folder(path)
