"""This module creates a worktree. A create that fails is undone, without losing anyone's files.

A create first fetches the base and the branch, unless it was told not to. Then, under the
repository's lock, it checks that the path and the branch are free, chooses the start point, makes
the branch and registers the worktree with git. Checking out the files is the slow part, so it runs
without that lock. Meanwhile `git worktree lock` protects the new worktree from being pruned or
removed.

Before it alters anything, a create writes itself to the journal: the list of unfinished changes,
from which the next command cleans up after a crash. When it ends, it stores the worktree's record,
which holds its owner, base and port offset. If it fails and the new worktree may already hold work,
the worktree goes to the trash, from which `undo` can restore it.

Each create gets a random id, its token. The journal's row and the worktree's record are both stored
under it. A copy of the token in the worktree's git directory links the worktree to that record, and
proves to a rollback that this create made the worktree.
"""

import contextlib
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated

import anyio

from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.owners import calling_owner
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.logs import log
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE, short_name
from worktreed.git.runner import GitFailure
from worktreed.git.worktrees import TOKEN_FILE, Worktree
from worktreed.lifecycle.branches import (
    add_branch_settings,
    branch_config,
    creation_reason,
    make_branch,
)
from worktreed.lifecycle.carry import Carry
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.check_out_files import check_out, track
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.destination import free_path
from worktreed.lifecycle.exclude_rules import (
    SETUP_PATTERN,
    update_excludes,
    update_excludes_or_warn,
)
from worktreed.lifecycle.fetch import fetch
from worktreed.lifecycle.hooks_folder import provide_hooks
from worktreed.lifecycle.mistaken_names import warn_of_mistaken_name
from worktreed.lifecycle.new_variables import give_variables, require_valid_ports
from worktreed.lifecycle.port_leases import reserve_port_offset
from worktreed.lifecycle.rollback import find_admin_dir, roll_back, unlock
from worktreed.lifecycle.shared_exclude import read_excludes
from worktreed.lifecycle.start_point import StartPoint, choose_start
from worktreed.store.carry_list import has_carry_list
from worktreed.store.journal import Creating
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.merged import has_unmerged_work
from worktreed.worktrees.port_offsets import default_offset

_PROGRESS_TIMEOUT_S = 1
_STILL_CREATING = "worktreed is still creating it"


class CreatedWorktree(Model):
    """A worktree that was just created."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    branch: Annotated[str, about("The branch that is checked out in the worktree.")]
    head: Annotated[str, about("The id of the commit at which the worktree started.")]
    base: Annotated[
        str,
        about("The name of the start point: the base, or the branch itself if it already existed."),
    ]
    new_branch: Annotated[
        bool, about("True if the branch did not exist before, either locally or on a remote.")
    ]
    port_offset: Annotated[
        int, about("The number that the worktree's programs should add to their usual ports.")
    ]
    ports: Annotated[dict[str, int], about("The port that was leased for each name under `ports`.")]
    owner: Annotated[
        str | None,
        about(
            "The name given as `owner`, or else the calling agent in the form `name (pid 123)`. "
            "Null if there was neither."
        ),
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the create, for a person to read.")
    ]


async def create(
    change: ChangeContext,
    request: CreateRequest,
    after_checkout: Callable[[Location], Awaitable[None]] | None = None,
) -> CreatedWorktree:
    """Create the requested worktree.

    `after_checkout` runs in the new checkout. If it fails, the whole create is rolled back.
    """
    branch, base, offline = request.branch, request.base, request.offline
    deleted_remote_refs: set[str] = set()
    if request.fetch_refs_first and not offline:
        base, deleted_remote_refs = await _fetch_first(change, request)

    token = secrets.token_hex(16)
    async with contextlib.AsyncExitStack() as exit_stack:
        async with change.journal.lock():
            bases, worktrees = await run_both(partial(bases_of, change.repo), change.repo.worktrees)
            path = await free_path(change, bases, worktrees, request)
            await require_valid_ports(worktrees, bases)
            start = request.start or await choose_start(
                change, bases, branch, base, deleted_remote_refs
            )
            brought_work = bool(start.existing) and await has_unmerged_work(
                change.repo, bases, start.commit
            )
            scan = ProcessScan(agent_kinds(bases.config))
            caller = await read_in_thread(identify_caller, scan, change.caller)
            creator = calling_owner(caller, request.owner)
            record = WorktreeRecord(
                created_at=int(time.time()),
                branch=branch,
                start_commit=start.commit,
                port_offset=await reserve_port_offset(change, worktrees, default_offset(path)),
                base=start.base,
                brought_work=brought_work or bool(request.pull_request),
                owner=creator,
                setup=request.setup,
                pull_request=request.pull_request,
                claude_name=request.claude_name,
            )
            operation = _journal_entry(change, bases, path, record, start)
            if request.carry:
                operation.carries_from = change.journal.storable(request.carry.source.git_dir)
            lock_fd = exit_stack.enter_context(change.journal.try_take_own_lock(token))
            assert lock_fd is not None
            async with _roll_back_on_failure(change, token, operation, take_lock=False):
                await change.journal.begin(token, operation)
                await update_excludes(change, worktrees, new_worktree_path=path)
                location = await _register_worktree(change, token, operation, start, lock_fd)
                await add_branch_settings(change, bases.config, branch, request.branch_settings)
        async with _roll_back_on_failure(change, token, operation, take_lock=True):
            change.activity(f"Checking out {branch}")
            config, _ = await run_both(
                partial(
                    check_out,
                    change,
                    location,
                    bases.config,
                    start.commit,
                    lock_fd,
                    offline,
                    request.trusts_files,
                ),
                partial(_check_name, change, request, bases, start),
            )
            if plan := request.carry:
                carry = Carry(change, token, lock_fd, start.commit, plan.source, location)
                await carry.copy(plan)
            if after_checkout:
                await after_checkout(location)
            variables = await give_variables(change, worktrees, bases, location, token, record)
            # Setup does this itself, after the installs that may generate the hooks. The
            # copies run the branch's own scripts, so a fork's code gets them only through setup.
            if not request.setup:
                await provide_hooks(change, location, config, may_copy=request.trusts_files)
            if plan and plan.paths:
                # Ctrl-C cannot stop what follows, and it leaves the caller without the result.
                await change.progress(f"Moving the changes to {path}")
            with anyio.CancelScope(shield=True):
                async with change.journal.lock():
                    if plan:
                        await carry.hand_over(plan)
                    await finish(change, token, operation)
    log.info("worktree.created", path=path, branch=branch, base=start.name)
    return CreatedWorktree(
        id=request.id,
        path=path,
        branch=branch,
        head=start.commit,
        # The API calls this field `base`, but for an existing branch it names that branch.
        base=start.name,
        new_branch=start.existing is None,
        port_offset=record.port_offset,
        ports=variables.ports,
        owner=str(creator) if creator else None,
        warnings=change.warnings,
    )


async def _fetch_first(
    change: ChangeContext, request: CreateRequest
) -> tuple[str | None, set[str]]:
    """Fetch the base and the branch. Return the base to use, and the refs that `fetch` returns."""
    base = request.base
    bases, worktrees = await run_both(partial(bases_of, change.repo), change.repo.worktrees)
    if not bases.remotes:
        return base, set()
    # Check first that the path and the branch are free, so that a create that will be refused does
    # not use the network.
    await free_path(change, bases, worktrees, request)
    names = bases.names() if base is None else [base]
    deleted_remote_refs = await fetch(change, bases, [*names, request.branch])
    if request.claude_name and f"{REMOTE}{base}" in deleted_remote_refs:
        # Claude Code's base stands for the remote's default branch, which may have been renamed.
        renamed = (await change.repo.refs()).symbolic.get(f"{REMOTE}{bases.remotes[0]}/HEAD")
        base = short_name(renamed) if renamed else base
    return base, deleted_remote_refs


async def _check_name(
    change: ChangeContext, request: CreateRequest, bases: Bases, start: StartPoint
) -> None:
    """Check the name of a new branch, if nothing but that name said where it should start."""
    if request.base is None and request.start is None and start.existing is None:
        await warn_of_mistaken_name(
            change, bases, request.branch, start.name, offline=request.offline
        )


def _journal_entry(
    change: ChangeContext, bases: Bases, path: str, record: WorktreeRecord, start: StartPoint
) -> Creating:
    """Describe what the create is about to make, so that a rollback can undo exactly that."""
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


async def _register_worktree(
    change: ChangeContext, token: str, operation: Creating, start: StartPoint, lock_fd: int
) -> Location:
    """Make the branch if needed, and add the worktree to git, locked and with no files yet."""
    path, branch = change.journal.resolve(operation.path), operation.record.branch
    if operation.makes_branch:
        await make_branch(change, branch, start.commit, creation_reason(start.name, token))
    if start.existing and start.existing.startswith(REMOTE):
        await track(change, branch, start.existing)
    await change.git.run(
        change.repo_location, "worktree", "add", "--quiet", "--no-checkout",
        "--lock", f"--reason={_lock_reason(token)}", "--", path, branch,
        pass_fds=[lock_fd],
    )  # fmt: skip
    git_dir = await read_in_thread(git_dir_named_by, path)
    await finish_in_thread(write_token, git_dir, token)
    return Location(path, git_dir, change.repo_location.common_dir)


def _lock_reason(token: str) -> str:
    return f"{_STILL_CREATING} ({token})"


def is_being_created(worktree: Worktree) -> bool:
    """Return whether the worktree's create is still running, or was killed."""
    return (worktree.lock_reason or "").startswith(_STILL_CREATING)


def write_token(git_dir: str, token: str) -> None:
    write_own_file(f"{git_dir}/{TOKEN_FILE}", token.encode(), durable=False)


async def finish(change: ChangeContext, token: str, operation: Creating) -> None:
    """Unlock the new worktree, and replace the create's journal row with the worktree's record."""
    if git_dir := await read_in_thread(find_admin_dir, change, token):
        await finish_in_thread(unlock, git_dir, token)
    # Setup in another worktree may have added a line to `info/exclude`, which applies to every
    # checkout. If the new checkout has its own files at that path, the line would hide them, so the
    # rules are worked out again.
    if SETUP_PATTERN in (await read_in_thread(read_excludes, change.repo_location.common_dir)).ours:
        await update_excludes_or_warn(change)
    await change.journal.end(token, token, operation.record)


@contextlib.asynccontextmanager
async def _roll_back_on_failure(
    change: ChangeContext, token: str, operation: Creating, *, take_lock: bool
) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        hint = "nothing was left behind; fix the cause, then try again"
        with anyio.CancelScope(shield=True):
            entry = None
            try:
                async with change.journal.lock() if take_lock else contextlib.nullcontext():
                    git_dir = await read_in_thread(find_admin_dir, change, token)
                    if git_dir and has_carry_list(git_dir):
                        hint = (
                            f"your changes are all in {change.journal.resolve(operation.path)}; "
                            "fix the cause, and the next create or remove finishes the move"
                        )
                    elif token in await change.journal.open_operations():
                        entry = await roll_back(change, token, operation)
            except (Failure, OSError):
                hint = "fix the cause; the next create or remove clears what was left"
            if entry:
                hint = "fix the cause, then try again"
                with anyio.move_on_after(_PROGRESS_TIMEOUT_S):
                    await change.progress(
                        "The unfinished worktree is in the trash; to bring it back: "
                        f"worktreectl undo {shell_word(entry.name)}"
                    )
        if isinstance(error, GitFailure | OSError):
            cause = describe(error)
            raise Failure(Code.GIT_ADD_FAILED, cause, hint) from None
        raise
