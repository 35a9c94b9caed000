"""Creates a worktree, or leaves nothing behind outside the trash.

Under the repository's lock: choose, check, journal, make the branch, register the worktree. The
slow part, the checkout, runs outside it, with the worktree locked against prune and removal.
"""

import contextlib
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import anyio

from worktreed.agents.caller import identify_caller
from worktreed.agents.owners import calling_owner
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread, together
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import GitFailure
from worktreed.git.worktrees import TOKEN_FILE
from worktreed.lifecycle.branches import branch_config, creation_reason, make_branch
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.checkout import check_out, track
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.destination import free_path
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.ignore_rules import SETUP_PATTERN, update_excludes, update_excludes_or_warn
from worktreed.lifecycle.port_leases import lease_offset
from worktreed.lifecycle.rollback import admin_of, roll_back, unlock
from worktreed.lifecycle.shared_exclude import read_excludes
from worktreed.lifecycle.start_point import StartPoint, choose_start
from worktreed.store.journal import Creating
from worktreed.store.state import SetupOptions, WorktreeRecord
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.merged import brings_work
from worktreed.worktrees.ports import natural_offset

_PROGRESS_PATIENCE_S = 1


class CreatedWorktree(Model):
    id: str
    path: str
    branch: str
    head: str
    # What it was started from: the base, or the branch itself if that existed.
    base: str
    new_branch: bool
    port_offset: int
    owner: str | None
    warnings: list[str]


async def create(
    change: ChangeContext,
    order: CreateRequest,
    furnish: Callable[[Location], Awaitable[None]] | None = None,
) -> CreatedWorktree:
    """`furnish` runs in the new checkout, and is undone with it if it fails."""
    branch, base, offline = order.branch, order.base, order.offline
    gone: set[str] = set()
    if order.fetches and not offline and (bases := await bases_of(change.repo)).remotes:
        # No network for a create that will be refused.
        await free_path(change, bases, await change.repo.worktrees(), order)
        gone = await fetch(change, bases, [*(bases.names() if base is None else [base]), branch])

    token = secrets.token_hex(16)
    async with contextlib.AsyncExitStack() as whole:
        async with change.journal.lock():
            bases, worktrees = await together(partial(bases_of, change.repo), change.repo.worktrees)
            path = await free_path(change, bases, worktrees, order)
            start = order.start or await choose_start(change, bases, branch, base, gone)
            brought_work = bool(start.existing) and await brings_work(
                change.repo, bases, start.commit
            )
            scan = ProcessScan(agent_kinds(bases.config))
            caller = await read_in_thread(identify_caller, scan, change.caller)
            creator = calling_owner(caller, order.owner)
            record = WorktreeRecord(
                created_at=int(time.time()),
                branch=branch,
                start_commit=start.commit,
                port_offset=await lease_offset(change, worktrees, natural_offset(path)),
                base=start.base,
                brought_work=brought_work,
                owner=creator,
                setup=_setup_terms(order, start),
            )
            operation = _plan(change, bases, path, record, start)
            running = whole.enter_context(change.journal.running(token))
            assert running is not None
            async with _undone_on_failure(change, token, operation, take_lock=False):
                await change.journal.begin(token, operation)
                await update_excludes(change, worktrees, coming=path)
                location = await _register(change, token, operation, start, running)
        async with _undone_on_failure(change, token, operation, take_lock=True):
            change.activity(f"Checking out {branch}")
            await check_out(change, location, bases.config, start.commit, running, offline=offline)
            if furnish:
                await furnish(location)
            with anyio.CancelScope(shield=True):
                async with change.journal.lock():
                    await finish(change, token, operation)
    log.info("worktree.created", path=path, branch=branch, base=start.name)
    return CreatedWorktree(
        id=order.id,
        path=path,
        branch=branch,
        head=start.commit,
        base=start.name,
        new_branch=start.existing is None,
        port_offset=record.port_offset,
        owner=str(creator) if creator else None,
        warnings=change.warnings,
    )


def _setup_terms(order: CreateRequest, start: StartPoint) -> SetupOptions | None:
    """Only `provision` adds a commit to a branch that was there before."""
    if order.setup and order.setup.commits == "tracked" and start.existing:
        return SetupOptions("nothing")
    return order.setup


def _plan(
    change: ChangeContext, bases: Bases, path: str, record: WorktreeRecord, start: StartPoint
) -> Creating:
    is_local = start.existing == LOCAL + record.branch
    folders = []
    folder = path
    while not os.path.lexists(folder := os.path.dirname(folder)):
        folders.append(change.journal.storable(folder))
    return Creating(
        path=change.journal.storable(path),
        record=record,
        makes_branch=not is_local,
        makes_folders=folders,
        marks_reflog=True,
        had_settings=bool(branch_config(bases.config, record.branch)),
    )


async def _register(
    change: ChangeContext, token: str, operation: Creating, start: StartPoint, running: int
) -> Location:
    path, branch = change.journal.resolve(operation.path), operation.record.branch
    if operation.makes_branch:
        await make_branch(change, branch, start.commit, creation_reason(start.name, token))
    if start.existing and start.existing.startswith(REMOTE):
        await track(change, branch, start.existing)
    await change.git.run(
        change.shared, "worktree", "add", "--quiet", "--no-checkout",
        "--lock", f"--reason={_lock_reason(token)}", "--", path, branch,
        pass_fds=[running],
    )  # fmt: skip
    git_dir = await read_in_thread(git_dir_named_by, path)
    await finish_in_thread(write_token, git_dir, token)
    return Location(path, git_dir, change.shared.common_dir)


def _lock_reason(token: str) -> str:
    return f"worktreed is still creating it ({token})"


def write_token(git_dir: str, token: str) -> None:
    write_own_file(f"{git_dir}/{TOKEN_FILE}", token.encode(), durable=False)


async def finish(change: ChangeContext, token: str, operation: Creating) -> None:
    if git_dir := await read_in_thread(admin_of, change, token):
        await finish_in_thread(unlock, git_dir, token)
    # The new checkout may have files of its own at a path that is hidden for another's setup.
    if SETUP_PATTERN in (await read_in_thread(read_excludes, change.shared.common_dir)).ours:
        await update_excludes_or_warn(change)
    await change.journal.end(token, token, operation.record)


@contextlib.asynccontextmanager
async def _undone_on_failure(
    change: ChangeContext, token: str, operation: Creating, *, take_lock: bool
) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        hint = "nothing was left behind; mend the cause, then try again"
        with anyio.CancelScope(shield=True):
            item = None
            try:
                async with change.journal.lock() if take_lock else contextlib.nullcontext():
                    if token in await change.journal.open_operations():
                        item = await roll_back(change, token, operation)
            except (Failure, OSError):
                hint = "mend the cause; the next create or remove clears what was left"
            if item:
                hint = "mend the cause, then try again"
                with anyio.move_on_after(_PROGRESS_PATIENCE_S):
                    await change.progress(
                        "The unfinished worktree is in the trash; to bring it back: "
                        f"worktreectl undo {shell_word(item.name)}"
                    )
        if isinstance(error, GitFailure | OSError):
            cause = describe(error)
            raise Failure(Code.GIT_ADD_FAILED, cause, hint) from None
        raise
