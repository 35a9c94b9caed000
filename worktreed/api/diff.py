"""Declares the method `diff`, which shows all that a worktree changes."""

import os
from typing import Annotated

import msgspec

from worktreed.api.method import QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import operational_failure
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.config import Config, is_true
from worktreed.git.scratch_objects import empty_object_id
from worktreed.git.work_diff import ChangedFile, work_diff
from worktreed.git.worktrees import Worktree
from worktreed.status.line_counts import is_too_large
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.layout import find_worktree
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

    def __post_init__(self) -> None:
        QueryParams.__post_init__(self)
        if self.stat and self.name_only:
            raise ValueError("`stat` and `nameOnly` cannot both be true")


class DiffResult(Model):
    """What a worktree changes: committed, staged, unstaged and untracked."""

    id: Annotated[str, about("The worktree's id.")]
    path: Annotated[str, about("The absolute path of the worktree's root.")]
    ref: Annotated[
        str | None,
        about(
            "The branch that the work will land on. It is null with `uncommitted`, and before the "
            "first commit."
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


@method("diff", waits=True)
async def diff(context: RequestContext, params: DiffParams) -> DiffResult:
    """Show all that a worktree changes since it left the branch that it will land on."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await _chosen_worktree(repo, params)
    if worktree.bare or not (location := await repo.checkout_of(worktree)):
        raise operational_failure(
            f"there is no working tree at {worktree.path}",
            "name another worktree; `worktreectl list` shows them all",
        )
    status, config = await repo.status(location), await repo.config()
    ref, since = None, status.head
    # Before the first commit, all of the work is uncommitted.
    if status.head and not params.uncommitted:
        ref, since = await _target_and_fork(repo, worktree, status.head)
    old = since or empty_object_id("tree", config.get("extensions.objectFormat") or "sha1")
    work = await work_of(repo, location, status, old)
    if params.max_bytes is not None and await is_too_large(repo, location, work):
        raise operational_failure(
            f"{worktree.id} has too much uncommitted content for a diff of limited size",
            "run `worktreectl diff --stat` there, and have git ignore what is generated",
        )
    async with work_diff(repo.git, location, old, work.changes, work.on_disk) as prepared:
        files = await prepared.files()
        # This variable would override `--unified`, and git cannot apply a patch without context.
        env = {} if params.color else {"GIT_DIFF_OPTS": ""}
        whole = (await prepared.run(*_format_options(params, config), env=env)).stdout
    text = whole
    if params.max_bytes is not None and len(whole) > params.max_bytes:
        text = whole[: whole.rfind(b"\n", 0, params.max_bytes) + 1]
    return DiffResult(
        id=worktree.id,
        path=worktree.path,
        ref=ref,
        since=since,
        files=files,
        added=sum(file.added for file in files),
        deleted=sum(file.deleted for file in files),
        text=os.fsdecode(text),
        truncated=len(text) < len(whole),
    )


async def _chosen_worktree(repo: Repo, params: DiffParams) -> Worktree:
    worktrees = await repo.worktrees()
    if (name := params.id) is not None:
        return await read_in_thread(
            lambda: find_worktree(worktrees, name, params.path, allow_prefix=True)
        )
    return next((each for each in worktrees if each.git_dir == repo.here.git_dir), worktrees[0])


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
    return [*options, *_APPLICABLE, *["--binary"] * (params.max_bytes is None)]
