"""The methods that only read."""

from functools import partial

from worktreed.api.method import CallerParams, QueryParams, method
from worktreed.api.request_context import RequestContext, main_path
from worktreed.base.errors import Code, Failure, describe, operational
from worktreed.base.logs import log_soon
from worktreed.base.tasks import map_concurrently
from worktreed.base.wire import Model
from worktreed.status.listing import ListedWorktree, RepoListing, list_repository
from worktreed.status.overlap import Overlaps, overlaps_in
from worktreed.status.precheck import Precheck, classify
from worktreed.status.recommendations import recommend
from worktreed.store.registry import Registration

_PHASE = "worktree-precheck"


@method("precheck")
async def precheck(context: RequestContext, params: QueryParams) -> Precheck:
    """Whether a worktree is dirty, and whether it has diverged from its upstream."""
    log_soon("phase.start", phase=_PHASE, path=params.path)
    outcome = "error"
    try:
        result = classify(await context.status(params.path, fresh=params.fresh))
        outcome = result.state
    except Failure as failure:
        raise as_precheck_failure(failure) from None
    finally:
        log_soon("phase.end", phase=_PHASE, path=params.path, outcome=outcome)
    return result


def as_precheck_failure(failure: Failure) -> Failure:
    """Its callers know just one way for precheck to fail."""
    return (
        operational(failure.message, failure.hint) if failure.code is Code.NOT_A_REPO else failure
    )


class ContextResult(Model):
    in_worktree: bool
    worktree_path: str | None
    main_repo_path: str


@method("context")
async def detect_context(context: RequestContext, params: QueryParams) -> ContextResult:
    """Whether a path is in a linked worktree, and where the main checkout is."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = repo.here.root if repo.here.linked else None
    return ContextResult(worktree is not None, worktree, await main_path(repo))


@method("overlap")
async def overlap(context: RequestContext, params: QueryParams) -> Overlaps:
    """The files that several worktrees change, committed or not, and which will conflict."""
    return await overlaps_in(await context.open(params.path, fresh=params.fresh))


class ListParams(CallerParams):
    path: str | None = None
    stale: bool = False
    fresh: bool = False


class ListResult(Model):
    worktrees: list[ListedWorktree]
    recommendations: list[str]
    leftovers: list[str]


@method("list")
async def list_worktrees(context: RequestContext, params: ListParams) -> ListResult:
    """The worktrees of one repository or, without `path`, of every registered one."""
    if params.path is None:
        await context.git()
        visit = partial(_survey_registered, context, params.fresh)
        surveys = await map_concurrently(visit, context.registry.entries())
    else:
        repo = await context.open(params.path, fresh=params.fresh)
        surveys = [await list_repository(repo, context.caller)]
    listing = ListResult([], [], [])
    for found in surveys:
        shown = [entry for entry in found.entries if entry.stale or not params.stale]
        listing.worktrees += shown
        listing.leftovers += found.leftovers
        listing.recommendations += recommend(found, shown, name_repo=params.path is None)
    return listing


async def _survey_registered(
    context: RequestContext, fresh: bool, entry: Registration
) -> RepoListing:
    # Not through the session: being listed with all the others is no use of this one.
    try:
        repo = await context.source.open(await context.git(), entry.path, fresh=fresh)
        if repo.here.common_dir == entry.git_dir:
            return await list_repository(repo, context.caller)
        cause = "it is no longer there"
    except (Failure, OSError) as error:
        cause = describe(error)
    problem = (
        f"The repository {entry.path} cannot be listed: {cause}. "
        "If it is gone for good, `worktreectl unregister` it."
    )
    return RepoListing([], [], [problem])
