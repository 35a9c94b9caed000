"""Declares the methods that remove and restore worktrees, and that manage the trash.

The trash is where removed worktrees are kept, so that `undo` can restore them.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

from worktreed.api.changing import changing
from worktreed.api.method import PathParam, PrParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.landing import undo as undoing
from worktreed.landing.undo_steps import MovedBack, TargetLeftAlone
from worktreed.lifecycle import cleanup as cleaning
from worktreed.lifecycle import names, trash_expiry, trash_size
from worktreed.lifecycle import remove as removing
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.change_names import UndoName
from worktreed.lifecycle.merged_requests import learn_merged_requests
from worktreed.lifecycle.removal_checks import RemoveOptions
from worktreed.lifecycle.remove import KeptWorktree, RemovedWorktree
from worktreed.lifecycle.restore_from_trash import RestoredWorktree
from worktreed.lifecycle.trash import TrashEntry
from worktreed.lifecycle.trash_lookup import settled_entries
from worktreed.store.change_log import LoggedChange
from worktreed.store.journal import unfinished_move_warnings

_StopParam = Annotated[
    bool,
    about(
        "If true, the processes that run in a worktree are ended before it is removed. Four "
        "kinds of process are never ended: agents, processes that another agent started, "
        "editors, and interactive shells."
    ),
]


def _fail_if_nothing_done(done: Sequence[object], kept: list[KeptWorktree]) -> None:
    """Raise if every worktree was refused. Partial success is a result that lists the refusals."""
    if kept and not done:
        raise Failure(kept[0].code, ". ".join(each.message for each in kept), kept[0].hint)


class ExpectedCheckout(Model, forbid_unknown_fields=True):
    """What a worktree had checked out when the caller last saw it."""

    branch: Annotated[str | None, about("The worktree's `branch`, as `list` gave it.")]
    head: Annotated[str | None, about("The worktree's `head`, as `list` gave it.")]


class RemoveParams(PathParam):
    """The params of `remove`. It needs `id`, `ids` or both."""

    id: Annotated[
        str | None,
        about(
            "The id, branch or path (absolute, or relative to `path`) of a worktree to remove. If "
            "null, only `ids` is used."
        ),
    ] = None
    ids: Annotated[
        list[str],
        about("More worktrees to remove, each named as in `id`. At most 1,000 are allowed."),
    ] = []  # noqa: RUF012
    owner: Annotated[
        str | None,
        about(
            "The owner's name that the worktrees were created with. If null, the calling agent is "
            "compared with the owner, and a caller that is not an agent may remove any worktree."
        ),
    ] = None
    force: Annotated[
        bool,
        about(
            "If true, the worktree is removed even if it is locked, has another owner, is in use, "
            "has uncommitted changes or other work with no copy elsewhere (such as commits on no "
            "branch), or `worktreed.preRemove` or `commands.teardown` fails. It still goes to the "
            "trash."
        ),
    ] = False
    delete_branch: Annotated[
        bool,
        about(
            "If true, each worktree's branch is deleted too, unless it is a base branch. Without "
            "`force`, a branch whose commits are neither merged nor pushed prevents the removal."
        ),
    ] = False
    stop: _StopParam = False
    expect: Annotated[
        ExpectedCheckout | None,
        about(
            "If given, a worktree that has anything else checked out is kept, even with `force`. "
            "This is for a program that asks its user first, since the worktree may be replaced "
            "before the answer comes."
        ),
    ] = None
    pr: Annotated[
        bool,
        about(
            "If true, `deleteBranch` also takes a branch as merged if `gh` or `glab` says that its "
            "pull request was merged at exactly its tip."
        ),
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id is None and not self.ids:
            raise ValueError("name a worktree, with `id` or `ids`")


class RemoveResult(Model):
    """What `remove` did. If it could remove nothing, it fails instead."""

    removed: Annotated[list[RemovedWorktree], about("The worktrees that were moved to the trash.")]
    kept: Annotated[
        list[KeptWorktree], about("The worktrees that were not removed, each with the reason.")
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]
    undo: UndoName = None


@method("remove", changes=True)
async def remove(context: RequestContext, params: RemoveParams) -> RemoveResult:
    """Move worktrees to the trash, unless that would interrupt or hide someone's work."""
    names.check_owner(params.owner)
    async with changing(context, params.path, moves_worktrees=True) as change:
        options = RemoveOptions(params.owner, params.force, params.delete_branch, params.stop)
        result = RemoveResult([], [], change.warnings)
        found: dict[str, Worktree] = {}
        for name in [*([] if params.id is None else [params.id]), *params.ids]:
            try:
                worktree = await removing.find(change, name, params.path)
                if params.expect not in (None, ExpectedCheckout(worktree.branch, worktree.head)):
                    cause = f"kept {worktree.id}: its branch or commit has changed meanwhile"
                    raise Failure(Code.IN_USE, cause, "look at it, and try again")
                found[worktree.path] = worktree
            except Failure as failure:
                result.kept.append(removing.describe_kept(name, None, failure))
        if found:
            await trash_expiry.expire(change)
            if params.pr and params.delete_branch:
                await learn_merged_requests(change)
        # Remove the deepest first, so that naming both a worktree and one that is nested in it
        # needs no `force`.
        for worktree in sorted(found.values(), key=lambda each: -each.path.count("/")):
            try:
                await removing.remove(change, worktree, options, result.removed)
            except (Failure, OSError) as error:
                result.kept.append(removing.describe_kept(worktree.id, worktree.path, error))
        _fail_if_nothing_done(result.removed, result.kept)
        result.undo = change.name
        return result


class CleanupParams(PathParam):
    """The params of `cleanup`."""

    dry_run: Annotated[
        bool,
        about(
            "If true, nothing is removed, and the result says what would be. The base branches are "
            "still fetched."
        ),
    ] = False
    merged: Annotated[
        bool,
        about(
            "If true, only merged worktrees are removed. Otherwise stale ones (with no commit for "
            "more than 7 days) and orphaned ones (whose branch no longer exists) are removed too."
        ),
    ] = False
    all: Annotated[
        bool,
        about(
            "If true, worktrees are removed wherever they are. Otherwise only those in "
            "`.claude/worktrees/`, `trees/` and `worktreed.root` are."
        ),
    ] = False
    no_fetch: Annotated[bool, about("If true, the base branches are not fetched first.")] = False
    stop: _StopParam = False
    pr: PrParam = None


@method("cleanup", changes=True)
async def cleanup(context: RequestContext, params: CleanupParams) -> cleaning.CleanupResult:
    """Remove worktrees that are merged, stale (no commit in 7 days) or orphaned (branch gone)."""
    is_real = not params.dry_run
    async with changing(
        context, params.path, recovering=is_real, moves_worktrees=is_real
    ) as change:
        await trash_expiry.expire(change, dry_run=params.dry_run)
        return await cleaning.cleanup(
            change,
            dry_run=params.dry_run,
            merged_only=params.merged,
            anywhere=params.all,
            offline=params.no_fetch,
            stop=params.stop,
            pr=params.pr,
        )


class TrashParams(PathParam):
    """The params of `trash.empty`."""

    id: Annotated[
        str | None,
        about(
            "A `name` from `trash.list`, or a removed worktree's id, branch or path. If several "
            "entries match, all are deleted. If null, everything is deleted."
        ),
    ] = None


class UndoParams(PathParam):
    """The params of `undo`."""

    id: Annotated[
        str | None,
        about(
            "The name of a change, such as `@12`, a `name` from `trash.list`, or a removed "
            "worktree's id, branch or path. If several entries match, the newest is restored. If "
            "null, all that the last `remove` or `cleanup` removed is restored. Only the name of a "
            "change can move a branch."
        ),
    ] = None
    dry_run: Annotated[
        bool, about("If true, nothing is changed, and the result says what would be.")
    ] = False
    list: Annotated[
        bool, about("If true, nothing is changed, and the result has `changes`. It takes no `id`.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.list and self.id is not None:
            raise ValueError("`list` shows every change, so it takes no `id`")


class NamedChange(Model):
    """A `remove`, `cleanup`, `land` or `sync` that `undo` knows by name."""

    name: Annotated[str, about("The change's name, such as `@12`.")]
    command: Annotated[str, about("`remove`, `cleanup`, `land` or `sync`.")]
    made_at: Annotated[int, about("The time of the change, in seconds since the Unix epoch.")]
    ids: Annotated[list[str], about("The ids of the worktrees that it was about to change.")]
    undone_ids: Annotated[list[str], about("Those of `ids` for which it has been undone.")]


class UndoResult(Model):
    """What `undo` did. If it could do nothing, it fails instead."""

    restored: Annotated[list[RestoredWorktree], about("The worktrees that were restored.")]
    kept: Annotated[
        list[KeptWorktree],
        about("The worktrees that stay in the trash or as they are, each with the reason."),
    ]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]
    dry_run: Annotated[bool, about("True if this was a dry run, which changes nothing.")] = False
    name: Annotated[
        str | None, about("The name of the change that was undone, if `id` was such a name.")
    ] = None
    moved: Annotated[list[MovedBack], about("The branches that were moved back, in order.")] = []  # noqa: RUF012
    left_alone: Annotated[
        list[TargetLeftAlone],
        about("The targets that keep a landing, in the order in which to revert the landings."),
    ] = []  # noqa: RUF012
    changes: Annotated[
        list[NamedChange], about("With `list`, the named changes, newest first.")
    ] = []  # noqa: RUF012


@method("undo", changes=True)
async def undo(context: RequestContext, params: UndoParams) -> UndoResult:
    """Take back a named change, or restore a worktree or the last `remove` or `cleanup`."""
    is_real = not (params.dry_run or params.list)
    async with changing(context, params.path, recovering=False, moves_worktrees=is_real) as change:
        if params.list:
            history = await read_in_thread(change.log.read)
            named = [_named_change(each) for each in reversed(history.changes)]
            return UndoResult([], [], change.warnings, changes=named)
        done = await undoing.undo(change, params.id, params.path, dry_run=params.dry_run)
        if not done.steps:
            _fail_if_nothing_done(done.restored, done.kept)
        return UndoResult(
            done.restored, done.kept, change.warnings, params.dry_run, done.name, done.moved,
            done.left_alone,
        )  # fmt: skip


def _named_change(logged: LoggedChange) -> NamedChange:
    ids, undone = [s.id for s in logged.steps], [s.id for s in logged.steps if s.undone]
    return NamedChange(logged.name, logged.command, int(logged.corrected_made_at), ids, undone)


class TrashedWorktree(Model):
    """One entry of the trash, which holds one removed worktree."""

    name: Annotated[
        str,
        about(
            "The entry's unique name, such as `login@3`, which tells apart removals of the same id."
        ),
    ]
    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[
        str, about("The absolute path that the worktree had, and to which `undo` restores it.")
    ]
    branch: Annotated[
        str | None, about("The branch that was checked out, or null if HEAD was detached.")
    ]
    head: Annotated[
        str | None, about("The id of the commit that was checked out, or null if there was none.")
    ]
    removed_at: Annotated[int, about("The time of the removal, in seconds since the Unix epoch.")]
    bytes: Annotated[int, about("The disk space that the entry takes, in bytes.")]
    files: Annotated[
        str | None,
        about(
            "The absolute path of the folder that holds the worktree's files or, after "
            "`trash.empty`, that held them. It is null if the worktree had no files, or if "
            "`problem` is set."
        ),
    ]
    problem: Annotated[
        str | None,
        about(
            "The reason why `undo` cannot restore the entry. It is null if none is known, and "
            "always in the result of `trash.empty`."
        ),
    ] = None
    change: Annotated[
        str | None, about("The name of the change that removed it, such as `@12`, if it has one.")
    ] = None


class TrashContents(Model):
    """What the trash holds or, for `trash.empty`, what was deleted."""

    entries: Annotated[list[TrashedWorktree], about("The trash entries, newest first.")]
    bytes: Annotated[int, about("The total disk space of these entries, in bytes.")]
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]


def _trash_contents(
    change: ChangeContext,
    entries_with_sizes: list[tuple[TrashEntry, int]],
    problems: Mapping[str, str | None] = {},
) -> TrashContents:
    trashed = [
        TrashedWorktree(
            name=entry.name,
            id=entry.metadata.id,
            path=entry.path,
            branch=entry.metadata.branch,
            head=entry.metadata.head,
            removed_at=int(entry.metadata.corrected_removed_at),
            bytes=size,
            files=entry.tree if entry.metadata.has_tree and not problems.get(entry.key) else None,
            problem=problems.get(entry.key),
            change=entry.metadata.change,
        )
        for entry, size in entries_with_sizes
    ]
    return TrashContents(trashed, sum(each.bytes for each in trashed), change.warnings)


def _restore_problem(change: ChangeContext, entry: TrashEntry) -> str | None:
    """Return the reason why the entry cannot be restored, or None. This does blocking I/O."""
    if part := change.trash.missing_part(entry):
        return f"{part} is missing"
    if original := change.trash.original_repository(entry):
        return f"its files belong to {original}, and this repository is only a copy of that one"
    return None


@method("trash.list")
async def trash_list(context: RequestContext, params: PathParam) -> TrashContents:
    """List what the trash holds, newest first, and how much disk space it takes."""
    async with changing(context, params.path, recovering=False) as change:
        for directory in await read_in_thread(change.trash.unreadable):
            change.warn(f"{directory} is left alone: it is damaged, or a newer worktreed wrote it")
        for warning in await unfinished_move_warnings(change.repo):
            change.warn(warning)
        entries = await settled_entries(change)
        problems = {
            entry.key: await read_in_thread(_restore_problem, change, entry) for entry in entries
        }
        for entry in entries:
            if problem := problems[entry.key]:
                change.warn(f"{entry.name} cannot be restored: {problem}")
        sizes = await finish_in_thread(trash_size.measure, entries)
        return _trash_contents(change, [(entry, sizes[entry.key]) for entry in entries], problems)


@method("trash.empty", changes=True)
async def trash_empty(context: RequestContext, params: TrashParams) -> TrashContents:
    """Permanently delete the named worktree from the trash, or everything in the trash."""
    async with changing(context, params.path) as change:
        return _trash_contents(change, await trash_expiry.empty(change, params.id, params.path))
