"""Declares the method `diff`, which shows all that a worktree changes."""

import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import msgspec

from worktreed.api.method import QueryParams, method
from worktreed.api.named_checkout import named_checkout
from worktreed.api.request_context import RequestContext
from worktreed.api.rewind import TurnNumber
from worktreed.base.errors import operational_failure
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model, about
from worktreed.git.config import Config, is_true
from worktreed.git.location import Location
from worktreed.git.scratch_objects import empty_object_id
from worktreed.git.work_diff import ChangedFile, WorkDiff, work_diff
from worktreed.git.worktrees import Worktree
from worktreed.rescue.limits import limits_from
from worktreed.rewind.differences import compare
from worktreed.rewind.history import choose_turn
from worktreed.rewind.present_state import read_present_state
from worktreed.rewind.turn_diff import turn_diff
from worktreed.status.line_counts import is_too_large
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.staleness import staleness_of
from worktreed.worktrees.targets import fork_of, target_of
from worktreed.worktrees.work import work_of

# These options override the settings with which `git apply` would refuse the patch.
_APPLICABLE = ("--unified=3", "--src-prefix=a/", "--dst-prefix=b/", "--submodule=short")
_USE_UNCOMMITTED = "`worktreectl diff --uncommitted` shows the uncommitted work alone"


class DiffParams(QueryParams):
    """The params of `diff`."""

    id: Annotated[
        str | None,
        about(
            "The worktree's id, branch or path, or the start of its id. If null, it is the "
            "worktree that `path` is in."
        ),
    ] = None
    stat: Annotated[bool, about("If true, `text` is git's table of changed lines.")] = False
    name_only: Annotated[bool, about("If true, `text` is the list of changed files.")] = False
    uncommitted: Annotated[
        bool, about("If true, the work is measured from HEAD, so that no commit counts.")
    ] = False
    color: Annotated[
        bool,
        about(
            "If true, `text` is for a person: it follows their git settings for colours and "
            "layout, and may not apply as a patch."
        ),
    ] = False
    columns: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=10_000)], about("The width of the table of `stat`.")
    ] = 80
    max_bytes: Annotated[
        Annotated[int, msgspec.Meta(ge=0)] | None,
        about(
            "`text` is cut at the end of a line, to at most this size. Only with null, which means "
            "no limit, does a patch include the content of binary files."
        ),
    ] = 1 << 18
    turn: Annotated[
        TurnNumber | Literal["latest"] | None,
        about(
            "If given, the diff shows what changed during this turn, which `rewind` lists. A turn "
            "lasts until the next one begins."
        ),
    ] = None

    def __post_init__(self) -> None:
        QueryParams.__post_init__(self)
        if self.stat and self.name_only:
            raise ValueError("`stat` and `nameOnly` cannot both be true")
        if self.uncommitted and self.turn:
            raise ValueError("ask for either `uncommitted` or a `turn`, but not both")


class DiffResult(Model):
    """What a worktree changes: committed, staged, unstaged and untracked."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The absolute path of the worktree's root.")]
    ref: Annotated[
        str | None,
        about(
            "The branch that the work will land on. It is null with `uncommitted` or `turn`, and "
            "before the first commit."
        ),
    ]
    since: Annotated[
        str | None,
        about("The commit that the work is measured from. It is null before the first commit."),
    ]
    files: Annotated[list[ChangedFile], about("Every changed file, even if `text` is cut.")]
    added: Annotated[int, about("The number of lines added in those files.")]
    deleted: Annotated[int, about("The number of lines deleted from those files.")]
    text: Annotated[
        str,
        about(
            "The patch, table or list, as git prints it. A patch holds the files' own characters, "
            "so escape it before you show it on a terminal."
        ),
    ]
    truncated: Annotated[bool, about("Whether `text` was cut to `maxBytes`.")]
    turn: Annotated[int | None, about("The turn that is shown, or null if none was asked for.")]
    warnings: Annotated[
        list[str], about("Which files a turn's diff leaves out, and why, for a person to read.")
    ]


@method("diff", waits=True)
async def diff(context: RequestContext, params: DiffParams) -> DiffResult:
    """Show all that a worktree changes since it left its target, or what one turn changed."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree, location = await named_checkout(repo, params.id, params.path, allow_prefix=True)
    result = DiffResult(worktree.id, worktree.path, None, None, [], 0, 0, "", False, None, [])
    prepare = _diff_of_work if params.turn is None else _diff_of_turn
    async with prepare(repo, worktree, location, params, result) as prepared:
        result.files = await prepared.files()
        # This variable would override `--unified`, and git cannot apply a patch without context.
        env = {} if params.color else {"GIT_DIFF_OPTS": ""}
        options = _format_options(params, await repo.config())
        text = whole = (await prepared.run(*options, env=env)).stdout
    if params.max_bytes is not None and len(whole) > params.max_bytes:
        text = whole[: whole.rfind(b"\n", 0, params.max_bytes) + 1]
    result.added = sum(file.added for file in result.files)
    result.deleted = sum(file.deleted for file in result.files)
    result.text, result.truncated = os.fsdecode(text), len(text) < len(whole)
    return result


@contextlib.asynccontextmanager
async def _diff_of_work(
    repo: Repo, worktree: Worktree, location: Location, params: DiffParams, result: DiffResult
) -> AsyncIterator[WorkDiff]:
    """Prepare the diff, and note in the result what it is measured from."""
    status, config = await repo.status(location), await repo.config()
    result.since = status.head
    # Before the first commit, all of the work is uncommitted.
    if status.head and not params.uncommitted:
        result.ref, result.since = await _target_and_fork(repo, worktree, status.head)
    old = result.since or empty_object_id("tree", config.get("extensions.objectFormat") or "sha1")
    work = await work_of(repo, location, status, old)
    if params.max_bytes is not None and await is_too_large(repo, location, work):
        raise operational_failure(
            f"{worktree.id} has too much uncommitted content for a diff of limited size",
            "run `worktreectl diff --stat` there, and have git ignore what is generated",
        )
    async with work_diff(repo.git, location, old, work.changes, work.on_disk) as prepared:
        yield prepared


@contextlib.asynccontextmanager
async def _diff_of_turn(
    repo: Repo, _worktree: Worktree, location: Location, params: DiffParams, result: DiffResult
) -> AsyncIterator[WorkDiff]:
    """Prepare the diff, and note in the result which turn it shows and what it leaves out."""
    repo = repo.seen_from(location)
    chosen = await choose_turn(repo, params.turn if isinstance(params.turn, int) else None)
    start, end = chosen.require_start(), chosen.require_end() or await read_present_state(repo)
    differences = await compare(repo.git, location, start, end)
    max_bytes = limits_from(await repo.config()).file_bytes
    async with turn_diff(repo.git, location, start, differences, max_bytes) as prepared:
        result.turn, result.since = chosen.mark.number, start.head
        paths_by_reason = defaultdict(list)
        for path, reason in sorted(differences.unknown.items()):
            paths_by_reason[reason].append(path)
        for reason, paths in paths_by_reason.items():
            result.warnings.append(f"left out {abbreviated_list(paths)}: {reason}")
        yield prepared


async def _target_and_fork(repo: Repo, worktree: Worktree, head: str) -> tuple[str, str]:
    bases, records = await bases_of(repo), await records_of(repo)
    staleness = await staleness_of(repo, bases, worktree, records.get(worktree.token or ""))
    if not (target := await target_of(repo, bases, records, worktree, staleness)):
        raise operational_failure(
            f"there is no base branch to compare {worktree.id} with",
            f"name one with `git config worktreed.base BRANCH`; {_USE_UNCOMMITTED}",
        )
    if not (fork := await fork_of(repo, head, target)):
        raise operational_failure(
            f"{worktree.id} has no commit in common with {target.name}",
            f"in a shallow clone, run `git fetch --unshallow`; {_USE_UNCOMMITTED}",
        )
    return target.name, fork


def _format_options(params: DiffParams, config: Config) -> list[str]:
    setting = config.get("color.diff") or config.get("color.ui") or "auto"
    has_color = params.color and is_true(setting) and setting.lower() != "never"
    options = ["--color=always" if has_color else "--no-color"]
    if params.stat:
        return [*options, f"--stat={params.columns}"]
    if params.name_only:
        return [*options, "--name-only"]
    if params.color:
        return options
    if params.max_bytes is None:
        options.append("--binary")
    return [*options, *_APPLICABLE]
