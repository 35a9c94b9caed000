"""The methods that create, remove and restore worktrees, and those of the trash."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import anyio

from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import cleanup as cleaning
from worktreed.lifecycle import names
from worktreed.lifecycle import remove as removing
from worktreed.lifecycle import undo as undoing
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.removal_checks import RemoveOptions
from worktreed.lifecycle.remove import KeptWorktree, RemovedWorktree
from worktreed.lifecycle.restore import RestoredWorktree
from worktreed.lifecycle.trash import TrashItem
from worktreed.provision.create import CreateResult, create_and_set_up
from worktreed.store.journal import UNFINISHED, has_unfinished_move


@asynccontextmanager
async def changing(
    context: RequestContext, path: str, *, recovering: bool = True
) -> AsyncIterator[ChangeContext]:
    """If the change fails or is stopped, no result carries its warnings, so they go as progress."""
    repo = await context.open_for_change(path)
    reporter = context.reporter
    change = ChangeContext(
        repo, context.caller, reporter.progress, context.source.forget, reporter.activity
    )
    try:
        if recovering:
            await recover(change)
        yield change
    except BaseException:
        with anyio.move_on_after(1, shield=True):
            for message in change.warnings:
                await change.progress(f"warning: {message}")
        raise


def _fail_if_nothing_done(done: Sequence[object], kept: list[KeptWorktree]) -> None:
    """Part of the work done is a result, which lists what was kept. None of it is an error."""
    if kept and not done:
        raise Failure(kept[0].code, ". ".join(each.message for each in kept), kept[0].hint)


class CreateParams(PathParam):
    branch: str
    base: str | None = None
    id: str | None = None
    owner: str | None = None
    no_fetch: bool = False
    # Null leaves it to `worktreed.setup`.
    setup: bool | None = None
    no_install: bool = False


@method("create", changes=True)
async def create(context: RequestContext, params: CreateParams) -> CreateResult:
    """Create a worktree on a new or existing branch."""
    await names.check_branch(await context.git(), params.branch)
    id = names.derive_id(params.branch) if params.id is None else params.id
    names.check_id(id)
    names.check_owner(params.owner)
    async with changing(context, params.path) as change:
        order = CreateRequest(params.branch, id, params.base, params.owner, offline=params.no_fetch)
        return await create_and_set_up(
            change, order, setup=params.setup, install=not params.no_install
        )


class RemoveParams(PathParam):
    id: str | None = None
    ids: list[str] = []  # noqa: RUF012
    owner: str | None = None
    force: bool = False
    delete_branch: bool = False
    stop: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id is None and not self.ids:
            raise ValueError("name a worktree, with `id` or `ids`")


class RemoveResult(Model):
    removed: list[RemovedWorktree]
    kept: list[KeptWorktree]
    warnings: list[str]


@method("remove", changes=True)
async def remove(context: RequestContext, params: RemoveParams) -> RemoveResult:
    """Move worktrees to the trash, unless that would interrupt or hide someone's work."""
    names.check_owner(params.owner)
    async with changing(context, params.path) as change:
        terms = RemoveOptions(params.owner, params.force, params.delete_branch, params.stop)
        result = RemoveResult([], [], change.warnings)
        found: dict[str, Worktree] = {}
        for name in [*([] if params.id is None else [params.id]), *params.ids]:
            try:
                worktree = await removing.find(change, name, params.path)
                found[worktree.path] = worktree
            except Failure as failure:
                result.kept.append(removing.kept(name, None, failure))
        if found:
            await undoing.expire(change)
        # Deepest first, so that naming a worktree and one nested in it needs no force.
        for worktree in sorted(found.values(), key=lambda each: -each.path.count("/")):
            try:
                await removing.remove(change, worktree, terms, result.removed)
            except (Failure, OSError) as error:
                result.kept.append(removing.kept(worktree.id, worktree.path, error))
        _fail_if_nothing_done(result.removed, result.kept)
        return result


class CleanupParams(PathParam):
    dry_run: bool = False
    merged: bool = False
    all: bool = False
    no_fetch: bool = False
    stop: bool = False


@method("cleanup", changes=True)
async def cleanup(context: RequestContext, params: CleanupParams) -> cleaning.CleanupResult:
    """Move merged, stale and orphaned worktrees to the trash."""
    async with changing(context, params.path, recovering=not params.dry_run) as change:
        await undoing.expire(change, dry_run=params.dry_run)
        return await cleaning.cleanup(
            change,
            dry_run=params.dry_run,
            merged_only=params.merged,
            anywhere=params.all,
            offline=params.no_fetch,
            stop=params.stop,
        )


class TrashParams(PathParam):
    id: str | None = None


class UndoResult(Model):
    restored: list[RestoredWorktree]
    kept: list[KeptWorktree]
    warnings: list[str]


@method("undo", changes=True)
async def undo(context: RequestContext, params: TrashParams) -> UndoResult:
    """Restore all that the last command removed, or the worktree named."""
    async with changing(context, params.path, recovering=False) as change:
        restored, kept = await undoing.undo(change, params.id, params.path)
        _fail_if_nothing_done(restored, kept)
        return UndoResult(restored, kept, change.warnings)


class TrashedWorktree(Model):
    name: str
    id: str
    path: str
    branch: str | None
    head: str | None
    removed_at: int
    bytes: int
    # Where its files are now. Null if it had none, or if they are out of this repository's reach.
    files: str | None
    # Why `undo` cannot restore it.
    problem: str | None = None


class TrashContents(Model):
    entries: list[TrashedWorktree]
    bytes: int
    warnings: list[str]


def _contents(
    change: ChangeContext,
    sized: list[tuple[TrashItem, int]],
    problems: Mapping[str, str | None] = {},
) -> TrashContents:
    entries = [
        TrashedWorktree(
            name=item.name,
            id=item.entry.id,
            path=item.path,
            branch=item.entry.branch,
            head=item.entry.head,
            removed_at=int(item.entry.removed_by_todays_clock),
            bytes=size,
            files=item.tree if item.entry.has_tree and not problems.get(item.key) else None,
            problem=problems.get(item.key),
        )
        for item, size in sized
    ]
    return TrashContents(entries, sum(entry.bytes for entry in entries), change.warnings)


def _problem(change: ChangeContext, item: TrashItem) -> str | None:
    if part := change.trash.missing_part(item):
        return f"{part} is missing"
    owner = change.trash.other_owner(item)
    return owner and f"its files belong to {owner}, of which this is a copy"


@method("trash.list")
async def trash_list(context: RequestContext, params: PathParam) -> TrashContents:
    """What the trash holds, newest first, and how much disk that takes."""
    async with changing(context, params.path, recovering=False) as change:
        for directory in await read_in_thread(change.trash.unreadable):
            change.warn(f"{directory} is damaged or from a newer worktreed, and is left alone")
        if await has_unfinished_move(change.repo):
            change.warn(UNFINISHED)
        items = await undoing.settled_items(change)
        problems = {item.key: await read_in_thread(_problem, change, item) for item in items}
        for item in items:
            if problem := problems[item.key]:
                change.warn(f"{item.name} cannot be restored: {problem}")
        sized = [(item, await finish_in_thread(item.size)) for item in items]
        return _contents(change, sized, problems)


@method("trash.empty", changes=True)
async def trash_empty(context: RequestContext, params: TrashParams) -> TrashContents:
    """Delete for good everything in the trash, or the worktree named."""
    async with changing(context, params.path) as change:
        return _contents(change, await undoing.empty(change, params.id, params.path))
