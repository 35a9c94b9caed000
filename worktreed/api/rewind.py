"""Declares the method `rewind`, which takes a worktree's files back to the start of a turn."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from worktreed.api.changing import changing
from worktreed.api.method import PathParam, method
from worktreed.api.named_checkout import named_checkout
from worktreed.api.request_context import RequestContext
from worktreed.base.text import plural
from worktreed.base.wire import Model, about
from worktreed.lifecycle import rewind as rewinding
from worktreed.rewind.history import ListedTurn, list_turns, why_no_turns
from worktreed.store.journal import unfinished_move_warnings

TurnNumber = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]


class RewindParams(PathParam):
    """The params of `rewind`."""

    id: Annotated[
        str | None,
        about("The worktree's id, branch or path. If null, it is the worktree that `path` is in."),
    ] = None
    to: Annotated[
        TurnNumber | None,
        about("The turn whose start the files go back to. If null, it is an agent's latest turn."),
    ] = None
    list: Annotated[bool, about("If true, nothing changes, and the result has `turns`.")] = False
    dry_run: Annotated[
        bool, about("If true, no file changes, and the result says which would.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.list and (self.to or self.dry_run):
            raise ValueError("a list of the turns takes neither a turn nor a dry run")


class UnrewoundFile(Model):
    """A path that a rewind did not change."""

    path: Annotated[
        str, about("The path, relative to the worktree's root. A folder's ends in a slash.")
    ]
    reason: Annotated[str, about("Why it was not changed, for a person to read.")]


class RewindResult(Model, kw_only=True):
    """What a rewind did, or would do in a dry run. Paths are relative to the worktree's root."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The absolute path of the worktree's root.")]
    turn: Annotated[int | None, about("The turn that was gone back to, or null with `list`.")] = (
        None
    )
    dry_run: Annotated[bool, about("Whether this was a dry run.")] = False
    restored: Annotated[list[str], about("The files that were written as they were then.")] = []  # noqa: RUF012
    deleted: Annotated[list[str], about("The files that were deleted, because they were new.")] = []  # noqa: RUF012
    left_alone: Annotated[
        list[UnrewoundFile],
        about("The paths that a rewind never changes, such as files that are too large to save."),
    ] = []  # noqa: RUF012
    failed: Annotated[
        list[UnrewoundFile], about("The files that should have changed, but could not be written.")
    ] = []  # noqa: RUF012
    commits_since: Annotated[
        int, about("How many commits HEAD has gained since that turn began. They all stay.")
    ] = 0
    saved_as: Annotated[
        int | None,
        about(
            "The new turn that has the files as they were before this rewind. Pass it as `to` to "
            "return there. It is null if no file was to change."
        ),
    ] = None
    return_command: Annotated[
        str | None, about("The shell command that returns to `savedAs`, or null if there is none.")
    ] = None
    turns: Annotated[list[ListedTurn], about("With `list`, the turns, newest first.")] = []  # noqa: RUF012
    warnings: Annotated[
        list[str], about("Problems that did not stop the method, for a person to read.")
    ]


def _with_reasons(reasons: Mapping[str, str]) -> list[UnrewoundFile]:
    return [UnrewoundFile(*each) for each in sorted(reasons.items())]


@method("rewind", changes=True)
async def rewind(context: RequestContext, params: RewindParams) -> RewindResult:
    """Put a worktree's files back as they were at the start of an agent's turn, or list turns."""
    if params.list:
        return await _list(context, params)
    async with (
        changing(context, params.path, recovering=not params.dry_run) as change,
        change.journal.lock(),
    ):
        worktree, checkout = await named_checkout(change.repo, params.id, params.path)
        done = await rewinding.rewind(
            change, context.shared.snapshots, worktree, checkout, params.to, dry_run=params.dry_run
        )
    if done.has_head_moved:
        since = (
            f"{plural(done.commits_since, 'commit')} since" if done.commits_since else "moved since"
        )
        change.warn(
            f"HEAD has {since} turn {done.turn} began, and stays where it is, so git shows the "
            "difference as uncommitted changes"
        )
    has_unique_id = [each.id for each in await change.repo.worktrees()].count(worktree.id) == 1
    name = worktree.id if has_unique_id and not worktree.id.startswith("-") else worktree.path
    changed = [each for each in done.plan.files if each.path not in done.failed]
    return RewindResult(
        id=worktree.id,
        path=worktree.path,
        turn=done.turn,
        dry_run=params.dry_run,
        restored=[each.path for each in changed if each.after],
        deleted=[each.path for each in changed if not each.after],
        left_alone=_with_reasons(done.plan.left_alone),
        failed=_with_reasons(done.failed),
        commits_since=done.commits_since,
        saved_as=done.saved_as,
        return_command=rewinding.rewind_command(name, done.saved_as) if done.saved_as else None,
        warnings=change.warnings,
    )


async def _list(context: RequestContext, params: RewindParams) -> RewindResult:
    repo = await context.open(params.path)
    worktree, checkout = await named_checkout(repo, params.id, params.path)
    warnings = list(await unfinished_move_warnings(repo))
    if not (turns := await list_turns(repo := repo.seen_from(checkout), warnings)):
        warnings.append(f"no turn has been marked: {await why_no_turns(repo)}")
    return RewindResult(id=worktree.id, path=worktree.path, turns=turns, warnings=warnings)
