"""The methods that only read."""

from functools import partial

from worktreed.api.method import Params, Query, method
from worktreed.api.session import Session, main_path
from worktreed.base.errors import Code, Failure, describe, operational
from worktreed.base.logs import log_soon
from worktreed.base.tasks import map_concurrently
from worktreed.base.wire import Model
from worktreed.status.listing import Entry, Survey, survey
from worktreed.status.overlap import Overlaps, overlaps_in
from worktreed.status.precheck import Precheck, classify
from worktreed.status.recommendations import recommend
from worktreed.store.registry import Registration

_PHASE = "worktree-precheck"


@method("precheck")
async def precheck(session: Session, params: Query) -> Precheck:
    """Whether a worktree is dirty, and whether it has diverged from its upstream."""
    log_soon("phase.start", phase=_PHASE, path=params.path)
    outcome = "error"
    try:
        result = classify(await session.status(params.path, fresh=params.fresh))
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


class Context(Model):
    in_worktree: bool
    worktree_path: str | None
    main_repo_path: str


@method("context")
async def context(session: Session, params: Query) -> Context:
    """Whether a path is in a linked worktree, and where the main checkout is."""
    repo = await session.open(params.path, fresh=params.fresh)
    worktree = repo.here.root if repo.here.linked else None
    return Context(worktree is not None, worktree, await main_path(repo))


@method("overlap")
async def overlap(session: Session, params: Query) -> Overlaps:
    """The files that several worktrees change, committed or not, and which will conflict."""
    return await overlaps_in(await session.open(params.path, fresh=params.fresh))


class ListParams(Params):
    path: str | None = None
    stale: bool = False
    fresh: bool = False


class Listing(Model):
    worktrees: list[Entry]
    recommendations: list[str]
    leftovers: list[str]


@method("list")
async def list_worktrees(session: Session, params: ListParams) -> Listing:
    """The worktrees of one repository or, without `path`, of every registered one."""
    if params.path is None:
        await session.git()
        visit = partial(_survey_registered, session, params.fresh)
        surveys = await map_concurrently(visit, session.registry.entries())
    else:
        repo = await session.open(params.path, fresh=params.fresh)
        surveys = [await survey(repo, session.caller)]
    listing = Listing([], [], [])
    for found in surveys:
        shown = [entry for entry in found.entries if entry.stale or not params.stale]
        listing.worktrees += shown
        listing.leftovers += found.leftovers
        listing.recommendations += recommend(found, shown, name_repo=params.path is None)
    return listing


async def _survey_registered(session: Session, fresh: bool, entry: Registration) -> Survey:
    # Not through the session: being listed with all the others is no use of this one.
    try:
        repo = await session.source.open(await session.git(), entry.path, fresh=fresh)
        if repo.here.common_dir == entry.git_dir:
            return await survey(repo, session.caller)
        cause = "it is no longer there"
    except (Failure, OSError) as error:
        cause = describe(error)
    problem = (
        f"The repository {entry.path} cannot be listed: {cause}. "
        "If it is gone for good, `worktreectl unregister` it."
    )
    return Survey([], [], [problem])
