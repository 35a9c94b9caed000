"""Declares the read-only methods that describe worktrees: context, overlap, list and status."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from worktreed.api.method import CallerParams, PrParam, QueryParams, method
from worktreed.api.request_context import RequestContext, main_path
from worktreed.base.errors import Failure, describe
from worktreed.base.tasks import map_concurrently
from worktreed.base.wire import Model, about
from worktreed.forge.answer_cache import Patience
from worktreed.forge.branch_requests import NO_REQUESTS, read_branch_requests, wants_requests
from worktreed.forge.programs import Login
from worktreed.lifecycle.trash_size import trash_warning
from worktreed.rescue.lost_work import roots_with_lost_work
from worktreed.status.listing import RepoListing, build_listing, scan_for
from worktreed.status.overlap import Overlaps, overlaps_in
from worktreed.status.recommendations import recommend
from worktreed.status.repo_facts import read_repo_facts
from worktreed.status.row import ListedWorktree
from worktreed.store.registry import Registration
from worktreed.tracking.repo import Repo


class ContextResult(Model):
    """The place of a path within its repository."""

    in_worktree: Annotated[
        bool, about("True if the path is in a linked worktree, and not in the main checkout.")
    ]
    worktree_path: Annotated[
        str | None,
        about(
            "The absolute path of that linked worktree's root, or null if `inWorktree` is false."
        ),
    ]
    main_repo_path: Annotated[
        str,
        about("The absolute path of the main checkout, or of the repository itself if it is bare."),
    ]


@method("context")
async def detect_context(context: RequestContext, params: QueryParams) -> ContextResult:
    """Report whether a path is in a linked worktree, and where the main checkout is."""
    repo = await context.open(params.path, fresh=params.fresh)
    worktree = repo.here.root if repo.here.linked else None
    return ContextResult(worktree is not None, worktree, await main_path(repo))


@method("overlap")
async def overlap(context: RequestContext, params: QueryParams) -> Overlaps:
    """List the files that several worktrees change, committed or not, and which will conflict."""
    return await overlaps_in(await context.open(params.path, fresh=params.fresh))


class ListParams(CallerParams):
    """The params of `list`."""

    path: Annotated[
        str | None,
        about(
            "An absolute path anywhere in the repository. If null, every registered repository is "
            "listed."
        ),
    ] = None
    stale: Annotated[
        bool, about("If true, only the worktrees whose `stale` field is true are listed.")
    ] = False
    fresh: Annotated[bool, about("Whether to ask git instead of using the cache.")] = False
    pr: PrParam = None


class ListResult(Model):
    """A list of worktrees, with suggestions of what to do about them."""

    worktrees: Annotated[list[ListedWorktree], about("The worktrees, grouped by repository.")]
    recommendations: Annotated[
        list[str],
        about("Suggested actions and any problems in reading a repository, for a person to read."),
    ]
    leftovers: Annotated[
        list[str],
        about(
            "The absolute paths of the folders in `worktreed.root` that git does not know as "
            "worktrees, such as those that a failed removal left behind."
        ),
    ]
    problems: Annotated[
        list[str], about("Those of `recommendations` that say what could not be read.")
    ] = []  # noqa: RUF012


@method("list")
async def list_worktrees(context: RequestContext, params: ListParams) -> ListResult:
    """List the worktrees of one repository or, without `path`, of every registered one."""
    result = ListResult([], [], [])
    for repo_listing in await _listings(context, params):
        shown = [entry for entry in repo_listing.entries if entry.stale or not params.stale]
        result.worktrees += shown
        result.problems += repo_listing.problems
        result.leftovers += repo_listing.leftovers
        result.recommendations += recommend(repo_listing, shown, name_repo=params.path is None)
    return result


async def _list_registered(
    context: RequestContext,
    params: "ListParams | StatusParams",
    checks_trash: bool,
    entry: Registration,
) -> RepoListing:
    # Skip `context.open`, which updates `last_used`. Listing all repositories must not keep an
    # unused one registered.
    try:
        repo = await context.repo_source.open(await context.git(), entry.path, fresh=params.fresh)
        if repo.here.common_dir == entry.git_dir:
            listing = await _list_repository(context, params, repo)
            return (
                await _with_trash_warning(listing, repo, params.fresh) if checks_trash else listing
            )
        cause = "it is no longer there"
    except (Failure, OSError) as error:
        cause = describe(error)
    problem = (
        f"The repository {entry.path} cannot be listed: {cause}. "
        "If it is gone for good, `worktreectl unregister` it."
    )
    return RepoListing([], [], [problem])


class StatusParams(CallerParams):
    """The params of `status`."""

    path: Annotated[
        str | None,
        about(
            "An absolute path anywhere in the repository. If null, every registered repository is "
            "shown."
        ),
    ] = None
    fresh: Annotated[bool, about("Whether to ask git instead of using the cache.")] = False
    pr: PrParam = None


class StatusResult(Model):
    """The worktrees, with the state of their agents and of their work."""

    worktrees: Annotated[list[ListedWorktree], about("The same array as in the result of `list`.")]
    warnings: Annotated[
        list[str],
        about("What could not be read, and a trash that is too large, for a person to read."),
    ]


@method("status")
async def status(context: RequestContext, params: StatusParams) -> StatusResult:
    """Report which worktrees need a person, what each has changed, and which are ready to land."""
    listings = await _listings(context, params, checks_trash=True)
    return StatusResult(
        [entry for listing in listings for entry in listing.entries],
        [problem for listing in listings for problem in listing.problems],
    )


async def _listings(
    context: RequestContext, params: ListParams | StatusParams, *, checks_trash: bool = False
) -> list[RepoListing]:
    """List the repository at `path` or, without a path, every registered one."""
    if params.path is None:
        await context.git()
        list_one = partial(_list_registered, context, params, checks_trash)
        return await map_concurrently(list_one, context.registry.entries())
    repo = await context.open(params.path, fresh=params.fresh)
    listing = await _list_repository(context, params, repo, current_git_dir=repo.here.git_dir)
    return [await _with_trash_warning(listing, repo, params.fresh) if checks_trash else listing]


async def _with_trash_warning(listing: RepoListing, repo: Repo, fresh: bool) -> RepoListing:
    if warning := await trash_warning(repo, fresh=fresh):
        return replace(listing, problems=[*listing.problems, "; ".join(warning)])
    return listing


async def _list_repository(
    context: RequestContext,
    params: ListParams | StatusParams,
    repo: Repo,
    current_git_dir: str | None = None,
) -> RepoListing:
    requests = NO_REQUESTS
    if await wants_requests(repo, params.pr):
        patience = Patience.UNTIL_ANSWERED if params.pr else Patience.BRIEF
        ask = partial(
            context.shared.forge_answers.answer,
            patience=patience,
            fresh=params.fresh and bool(params.pr),
        )
        login = Login.of(context.caller.env, context.caller.env_is_own)
        requests = await read_branch_requests(repo, login, ask)
        # The repository may have changed while the forge was being asked.
        repo = await repo.renewed()
    facts = await read_repo_facts(repo, requests=requests)
    lost = await roots_with_lost_work(context.shared.snapshots, repo)
    listing = await build_listing(repo, facts, scan_for(facts), context.caller, lost)
    for each, row in zip(facts.worktrees, listing.entries, strict=True):
        row.current = each.worktree.git_dir == current_git_dir
    return listing
