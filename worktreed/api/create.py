"""Declares `create`, which makes a worktree for a branch, a pull request or uncommitted changes."""

from dataclasses import replace
from typing import Annotated

from worktreed.api.changing import changing
from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext
from worktreed.base.wire import about
from worktreed.lifecycle import names
from worktreed.lifecycle.carry_plan import plan_carry
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.pull_request import RequestOptions, prepare_request
from worktreed.provision.create_with_setup import CreateResult, create_and_set_up
from worktreed.worktrees.pull_request_names import RequestName, parse_request_name


class CreateParams(PathParam):
    """The params of `create`."""

    branch: Annotated[
        str,
        about(
            "The branch to check out. An existing local or remote branch is used, and otherwise a "
            "new one is made. `pr:42`, `mr:42` or a URL checks out a pull request."
        ),
    ]
    base: Annotated[
        str | None,
        about(
            "The ref, or the id of a worktree, at which a new branch starts. An existing branch "
            "ignores it. If null, a new branch starts from `worktreed.base`, else `develop`, else "
            "the default branch."
        ),
    ] = None
    id: Annotated[
        str | None,
        about(
            "The name of the worktree's folder. If null, it is the branch without a prefix such as "
            "`fix/`, and with dashes for slashes."
        ),
    ] = None
    owner: Annotated[
        str | None,
        about(
            "The name of the worktree's owner, who may remove it. If null, the owner is the "
            "calling agent, if there is one, until that agent exits."
        ),
    ] = None
    no_fetch: Annotated[
        bool, about("If true, nothing is fetched, and submodules are not initialised.")
    ] = False
    setup: Annotated[
        bool | None,
        about(
            "If true, the worktree also gets its assets, dependencies and direnv. If null, "
            "`worktreed.setup` decides."
        ),
    ] = None
    no_install: Annotated[bool, about("If true, setup installs no dependencies.")] = False
    carry: Annotated[
        bool,
        about(
            "If true, the branch must be new. It starts at the HEAD of the checkout at `path`, "
            "whose uncommitted changes are moved into the worktree."
        ),
    ] = False
    only: Annotated[
        list[str],
        about(
            "With `carry`, the files and folders whose changes are moved, absolute or relative to "
            "`path`. If empty, all changes are, unless a coworker is in the checkout."
        ),
    ] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only and not self.carry:
            raise ValueError("--only chooses what --carry moves: add --carry")
        # No branch's name has a colon, and every name of a pull request has one.
        if self.carry and (self.base is not None or ":" in self.branch):
            raise ValueError(
                "--carry starts a new branch from the current HEAD, so it takes no --base or pull "
                "request: carry the changes, commit them, and then rebase"
            )


@method("create", changes=True)
async def create(context: RequestContext, params: CreateParams) -> CreateResult:
    """Create a worktree on a new or existing branch, or for a pull request."""
    return await create_worktree(context, params, setup_by_default=False)


async def create_worktree(
    context: RequestContext, params: CreateParams, *, setup_by_default: bool
) -> CreateResult:
    if request_name := parse_request_name(params.branch):
        return await _check_out_request(context, params, request_name, setup_by_default)
    await names.check_branch(await context.git(), params.branch)
    id = names.derive_id(params.branch) if params.id is None else params.id
    names.check_id(id)
    names.check_owner(params.owner)
    async with changing(context, params.path, moves_worktrees=True) as change:
        request = CreateRequest(
            params.branch, id, params.base, params.owner, offline=params.no_fetch
        )
        if params.carry:
            plan = await plan_carry(
                change, params.branch, params.only, params.path, offline=params.no_fetch
            )
            request = replace(request, start=plan.start, fetch_refs_first=False, carry=plan)
        return await create_and_set_up(
            change,
            request,
            setup=params.setup,
            install=not params.no_install,
            setup_by_default=setup_by_default,
        )


async def _check_out_request(
    context: RequestContext, params: CreateParams, name: RequestName, setup_by_default: bool
) -> CreateResult:
    if params.id is not None:
        names.check_id(params.id)
    names.check_owner(params.owner)
    async with changing(context, params.path, moves_worktrees=True) as change:
        options = RequestOptions(params.id, params.base, params.owner, params.no_fetch)
        request, pull_request = await prepare_request(change, name, options)
        result = await create_and_set_up(
            change,
            request,
            setup=params.setup,
            install=not params.no_install,
            setup_by_default=setup_by_default,
        )
        result.pull_request = pull_request
        return result
