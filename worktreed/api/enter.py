"""Declares `path`, `ids` and `run`, which find a worktree or say how to run a program in one."""

from typing import Annotated

from worktreed.api.method import QueryParams, method
from worktreed.api.named_checkout import find_existing_worktree
from worktreed.api.request_context import RequestContext
from worktreed.base.wire import Model, about
from worktreed.provision.launch_spec import LaunchSpec, launch_spec_for
from worktreed.worktrees.layout import project_dir


class PathParams(QueryParams):
    """The params of `path`."""

    id: Annotated[
        str | None,
        about(
            "The id, branch or path (absolute, or relative to `path`) of a worktree. Null means "
            "the main checkout."
        ),
    ] = None
    allow_prefix: Annotated[
        bool, about("Whether `id` may also be the start of exactly one worktree's id.")
    ] = False


class PathResult(Model):
    """The location of a worktree."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[
        str,
        about(
            "The worktree's absolute path. For a bare repository in a hidden folder, such as "
            "`app/.bare`, it is the parent folder."
        ),
    ]
    branch: Annotated[
        str | None,
        about("The branch that is checked out, or null if there is none, as with a detached HEAD."),
    ]


@method("path")
async def path(context: RequestContext, params: PathParams) -> PathResult:
    """Return the path of a worktree or, without `id`, of the main checkout."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await find_existing_worktree(
        repo, params.id, params.path, allow_prefix=params.allow_prefix
    )
    return PathResult(worktree.id, project_dir(worktree), worktree.branch)


class IdsResult(Model):
    """The ids of a repository's worktrees."""

    ids: Annotated[
        list[str],
        about(
            "The id of each worktree, starting with the main checkout unless the repository is "
            "bare."
        ),
    ]


@method("ids")
async def ids(context: RequestContext, params: QueryParams) -> IdsResult:
    """List the id of each worktree, without reading any worktree's status."""
    repo = await context.open(params.path, fresh=params.fresh)
    return IdsResult([worktree.id for worktree in await repo.worktrees() if not worktree.bare])


class RunParams(QueryParams, kw_only=True):
    """The params of `run`."""

    id: Annotated[
        str,
        about(
            "The id, branch or path (absolute, or relative to `path`) of the worktree in which to "
            "run the program."
        ),
    ]


@method("run")
async def run(context: RequestContext, params: RunParams) -> LaunchSpec:
    """Return the folder, variables and command prefix with which to run a program in a worktree."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = await find_existing_worktree(repo, params.id, params.path)
    return await launch_spec_for(repo, worktree, project_dir(worktree))
