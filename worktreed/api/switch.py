"""Declares `switch`, which finds the worktree that a person means, or creates it."""

from typing import Annotated

from worktreed.api.create import CreateParams, create_worktree
from worktreed.api.method import QueryParams, method
from worktreed.api.named_checkout import require_folder
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, describe
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.create import is_being_created
from worktreed.lifecycle.names import is_branch_name
from worktreed.lifecycle.pull_request import AlreadyCheckedOut
from worktreed.provision.create_with_setup import CreateResult
from worktreed.store.state import records_of
from worktreed.tracking.repo import Repo
from worktreed.worktrees import recent_switches
from worktreed.worktrees.layout import find_worktree, project_dir
from worktreed.worktrees.pull_request_names import parse_request_name
from worktreed.worktrees.pull_request_worktrees import find_request_worktree

_PREVIOUS = "-"


class SwitchParams(QueryParams):
    """The params of `switch`. Those that describe a new worktree need `create`."""

    name: Annotated[
        str | None,
        about(
            "A worktree's id or the start of one, its branch or its path, a pull request such as "
            "`pr:42`, or `-` for the previous worktree. Null means the main checkout."
        ),
    ] = None
    create: Annotated[
        bool,
        about(
            "If true and no worktree has exactly this name, one is created, as `create` does for "
            "a branch of this name."
        ),
    ] = False
    exact: Annotated[bool, about("If true, the start of an id is not enough.")] = False
    base: Annotated[str | None, about("The ref at which a new branch starts.")] = None
    id: Annotated[str | None, about("The name of a new worktree's folder.")] = None
    owner: Annotated[str | None, about("The name of a new worktree's owner.")] = None
    no_fetch: Annotated[bool, about("If true, a create fetches nothing.")] = False
    setup: Annotated[
        bool | None,
        about(
            "Whether a new worktree is set up. If null, it is, unless `worktreed.setup` is set to "
            "false or it is a pull request that may come from a fork."
        ),
    ] = None
    no_install: Annotated[bool, about("If true, setup installs no dependencies.")] = False


class SwitchResult(Model):
    """The worktree to go to."""

    id: Annotated[str, about("The worktree's id, which is the name of its folder.")]
    path: Annotated[str, about("The worktree's absolute path.")]
    branch: Annotated[
        str | None, about("The branch that is checked out, or null if HEAD is detached.")
    ]
    created: Annotated[
        CreateResult | None, about("The result of the create, or null if the worktree existed.")
    ]
    warnings: Annotated[
        list[str],
        about("Problems for a person to read, apart from those in `created`."),
    ]


@method("switch", changes=True)
async def switch(context: RequestContext, params: SwitchParams) -> SwitchResult:
    """Find a worktree, or create and set it up, and remember where the caller came from."""
    _check_usage(params)
    repo = await context.open(params.path, fresh=params.fresh)
    worktrees = await repo.worktrees()
    here = repo.here.root or project_dir(worktrees[0])
    terminal = recent_switches.terminal_of(context.caller.pid)
    if params.name == _PREVIOUS:
        worktree: Worktree | None = await _previous(repo, terminal, here)
    else:
        worktree = await _find(repo, params)
    created = None
    # A create takes back one that was interrupted, and is refused beside one that is running.
    if worktree is None or (params.create and is_being_created(worktree)):
        worktree = None
        try:
            created = await _create(context, params)
        except AlreadyCheckedOut as found:
            # Only the forge could tell that one of the user's own branches is this request.
            worktree = found.worktree
    if worktree:
        _refuse_if_being_created(worktree, params.name or worktree.id)
        await require_folder(worktree, params.name or worktree.id)
        warnings = await _setup_warnings(repo, worktree, params)
        result = SwitchResult(worktree.id, project_dir(worktree), worktree.branch, None, warnings)
    else:
        assert created
        result = SwitchResult(created.id, created.path, created.branch, created, [])
    if result.path != here:
        try:
            await finish_in_thread(
                recent_switches.record_switch, repo.here.common_dir, terminal, here, result.path
            )
        except OSError as error:
            result.warnings.append(f"`switch -` will not lead back here: {describe(error)}")
    return result


def _check_usage(params: SwitchParams) -> None:
    if params.create and params.name in (None, _PREVIOUS):
        message = "-c needs the name of a branch or a pull request"
        raise Failure(Code.INVALID_PARAMS, message, "for example: worktreectl switch -c fix/login")
    for_create = {
        "--base": params.base is not None,
        "--id": params.id is not None,
        "--owner": params.owner is not None,
        "--no-fetch": params.no_fetch,
        "--setup" if params.setup else "--no-setup": params.setup is not None,
        "--no-install": params.no_install,
    }
    if not params.create and (option := next(filter(for_create.get, for_create), None)):
        message = f"{option} applies only to a worktree that is being created"
        raise Failure(Code.INVALID_PARAMS, message, f"add -c, or leave out {option}")


async def _previous(repo: Repo, terminal: int, here: str) -> Worktree:
    path = await read_in_thread(recent_switches.previous_path, repo.here.common_dir, terminal, here)
    for worktree in await repo.worktrees():
        if project_dir(worktree) == path:
            return worktree
    if path is None:
        message = "There is no previous worktree, since nobody has switched in this repository yet"
    else:
        message = f"The previous worktree is gone: {path}"
    raise Failure(Code.NOT_FOUND, message, "name a worktree; `worktreectl status` shows them all")


async def _find(repo: Repo, params: SwitchParams) -> Worktree | None:
    """Return the worktree that `params.name` means, or None if it is to be created."""
    worktrees, name = await repo.worktrees(), params.name
    if name is None:
        return worktrees[0]
    if request := parse_request_name(name):
        if (found := await find_request_worktree(repo, request)) or params.create:
            return found
        hint = f"`worktreectl switch -c {request}` checks it out"
        raise Failure(Code.NOT_FOUND, f"No worktree has {request}", hint)
    allow_prefix = not (params.create or params.exact)
    try:
        return await read_in_thread(
            lambda: find_worktree(worktrees, name, params.path, allow_prefix=allow_prefix)
        )
    except Failure as failure:
        if failure.code is not Code.NOT_FOUND:
            raise
        if params.create:
            return None
        raise Failure(failure.code, failure.message, await _hint(repo, name, failure)) from None


def _refuse_if_being_created(worktree: Worktree, name: str) -> None:
    if is_being_created(worktree):
        hint = (
            f"wait for that create; if it was killed, `switch -c {shell_word(name)}` starts again"
        )
        raise Failure(Code.LOCKED, f"Worktree '{worktree.id}' is still being created", hint)


async def _hint(repo: Repo, name: str, not_found: Failure) -> str:
    """Return the next step after a name that matches no worktree."""
    ids = [worktree.id for worktree in await repo.worktrees()]
    if name and (longer := [id for id in ids if id.startswith(name)]):
        return f"with a command, give the whole id, such as {shell_word(longer[0])}"
    if not await is_branch_name(repo.git, name):
        return not_found.hint
    return f"{not_found.hint}; `worktreectl switch -c {shell_word(name)}` creates it"


async def _setup_warnings(repo: Repo, worktree: Worktree, params: SwitchParams) -> list[str]:
    """Warn if an existing worktree is not as ready as the caller may expect."""
    if worktree.is_main:
        return []
    record = (await records_of(repo)).get(worktree.token or "")
    command = f"worktreectl setup {shell_word(worktree.id)}"
    if record and record.setup_failed:
        return [f"the setup of {worktree.id} did not finish. To resume it: {command}"]
    if record and record.unfinished_setup:
        return [f"the setup of {worktree.id} is still running"]
    if params.setup:
        return [f"{worktree.id} exists already, so --setup did nothing. To set it up: {command}"]
    return []


async def _create(context: RequestContext, params: SwitchParams) -> CreateResult:
    request = CreateParams(
        path=params.path,
        branch=params.name or "",
        base=params.base,
        id=params.id,
        owner=params.owner,
        no_fetch=params.no_fetch,
        setup=params.setup,
        no_install=params.no_install,
    )
    return await create_worktree(context, request, setup_by_default=True)
