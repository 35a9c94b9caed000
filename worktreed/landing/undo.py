"""This module works out what the argument of `undo` names, and takes back a named change.

Only a change's name, such as `@12`, can move a branch. Anything else just restores worktrees from
the trash (see lifecycle/undo.py).
"""

import contextlib
import operator
import os
from functools import partial

from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.landing.undo_steps import StepUndoer, Undone
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import folder_of, mark_undone
from worktreed.lifecycle.lfs import return_lfs_objects
from worktreed.lifecycle.remove import describe_kept
from worktreed.lifecycle.trash_lookup import SEE_LIST_HINT
from worktreed.lifecycle.undo import OpenTrash, open_trash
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

_SEE_CHANGES_HINT = "`worktreectl undo --list` shows the changes that can be undone"


async def undo(change: ChangeContext, name: str | None, cwd: str, *, dry_run: bool) -> Undone:
    """Take back the named change, or else restore worktrees from the trash."""
    async with open_trash(change, dry_run=dry_run) as trash:
        if name and number_of(name) and not any(e.metadata.id == name for e in trash.entries):
            return await _undo_named(change, trash, name, cwd)
        return Undone(*await trash.restore_all(await trash.choose(name, cwd)))


async def _undo_named(change: ChangeContext, trash: OpenTrash, name: str, cwd: str) -> Undone:
    # This comes before any refusal, because it is the only way to that content.
    if not trash.dry_run and os.path.isdir(folder := folder_of(change, name)):
        await return_lfs_objects(change.repo_location, await change.repo.config(), folder)
    entries = [entry for entry in trash.entries if entry.metadata.change == name]
    removals = [entry for entry in entries if entry.metadata.batch]
    try:
        history = await read_in_thread(change.log.read)
    except Failure as failure:
        # The trash entries of a removal say all that is needed to undo it.
        if not removals:
            raise
        change.warn(failure.message)
        history = ChangeHistory()
    logged = history.named(name)
    if removals:
        undone = Undone(*await trash.restore_all(removals), name=name)
    elif logged:
        undone = Undone([], [], name=name)
    else:
        # A branch or a folder in the trash may be called `@12` too.
        with contextlib.suppress(Failure):
            return Undone(*await trash.restore_all(await trash.choose(name, cwd)))
        raise _unknown_name(history, name, has_entries=bool(entries))
    if logged is None:
        return undone
    if logged.is_undone and not removals:
        raise Failure(Code.NOT_FOUND, f"{name} was undone already", _SEE_CHANGES_HINT)
    for step in logged.steps:
        has_entry = any(is_step_of(step, entry.metadata.admin_name) for entry in removals)
        if isinstance(step, Removed) and not (step.undone or has_entry):
            message = f"{step.id} is no longer in the trash: it was emptied, or has expired"
            gone = Failure(Code.NOT_FOUND, message, SEE_LIST_HINT)
            undone.kept.append(describe_kept(step.id, None, gone))
    await _undo_moves(change, trash, history, logged, undone)
    return undone


def _unknown_name(history: ChangeHistory, name: str, *, has_entries: bool) -> Failure:
    if (number_of(name) or 0) > history.last_number and not has_entries:
        return Failure(Code.NOT_FOUND, f"no change is called {name}", _SEE_CHANGES_HINT)
    return Failure(
        Code.NOT_FOUND,
        f"{name} can no longer be undone: it is older than {settings.TRASH_RETENTION_S.key}, or "
        "it changed nothing",
        SEE_LIST_HINT if has_entries else _SEE_CHANGES_HINT,
    )


async def _undo_moves(
    change: ChangeContext,
    trash: OpenTrash,
    history: ChangeHistory,
    logged: LoggedChange,
    undone: Undone,
) -> None:
    """Undo the landings and syncs among the change's steps, newest first."""
    undoer = StepUndoer(change, trash, logged.name, undone)
    # A step that is refused has to be undone before any older landing on one of its branches.
    # Otherwise that landing would find its target moved on, and would never move it back.
    held_by: dict[str | None, str] = {}
    for step in reversed(logged.steps):
        if isinstance(step, Removed) or step.undone:
            continue
        try:
            _require_not_repeated(history, logged, step)
            if isinstance(step, Synced):
                await undoer.undo_sync(step)
            elif step.into in held_by:
                message = f"the later landing of {held_by[step.into]} has to be undone first"
                raise Failure(Code.UNDO_FAILED, message, "deal with that one, then undo again")
            else:
                await undoer.undo_landing(step)
        except (Failure, OSError) as error:
            kept = describe_kept(step.id, undoer.path_of(step), error)
            if not kept.message.startswith(f"kept {step.id}"):
                kept.message = f"kept {step.id} as it is: {kept.message}"
            undone.kept.append(kept)
            if isinstance(step, Landed):
                held_by = dict.fromkeys((step.into, step.branch), step.id) | held_by
        else:
            if not trash.dry_run:
                await mark_undone(change, logged.name, partial(operator.eq, step))
    # The undo has happened, so a failure to give this advice must not be reported in its place.
    with contextlib.suppress(Failure):
        await undoer.warn_of_branches_built_on_it()


def _require_not_repeated(
    history: ChangeHistory, logged: LoggedChange, step: Landed | Synced
) -> None:
    """Refuse a step whose result is there only because a later change made the same commit."""

    def is_repeat(other: Step) -> bool:
        if isinstance(other, Landed) and isinstance(step, Landed):
            return (other.into, other.after) == (step.into, step.after)
        if isinstance(other, Synced) and isinstance(step, Synced):
            same_result = (other.branch, other.after) == (step.branch, step.after)
            return same_result and (bool(step.branch) or other.git_dir == step.git_dir)
        return False

    for later in history.changes:
        if later.number > logged.number and any(is_repeat(s) for s in later.steps if not s.undone):
            raise Failure(
                Code.UNDO_FAILED,
                f"{logged.name} left no trace, and {later.name} has done the same since",
                f"to take that back: worktreectl undo {later.name}",
            )
