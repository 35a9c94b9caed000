"""Gives a worktree its named ports and its Compose project while it is being created."""

from worktreed.base.errors import Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.location import Location
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import compose_project as compose
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.program_env import WorktreeVariables, variables_of
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.port_config import declared_ports, declaring_checkout


async def require_valid_ports(worktrees: tuple[Worktree, ...], bases: Bases) -> None:
    """Raise CONFIG_INVALID if `ports` is wrong. Call this before anything has been created."""
    main = declaring_checkout(worktrees, bases)
    if problem := (await read_in_thread(declared_ports, main.path if main else None)).problem:
        # The problem is cached, and a raised exception would keep this call's frames alive.
        raise Failure(problem.code, problem.message, problem.hint)


async def give_variables(
    change: ChangeContext,
    others: tuple[Worktree, ...],
    bases: Bases,
    location: Location,
    token: str,
    record: WorktreeRecord,
) -> WorktreeVariables:
    """Lease the variables of the new checkout at `location`. They go with its git directory."""
    worktree = Worktree(
        path=location.require_root(),
        git_dir=location.git_dir,
        is_main=False,
        bare=False,
        head=record.start_commit,
        branch=record.branch,
        lock_reason=None,
        operation=None,
        token=token,
        returns_to=None,
    )
    variables = await variables_of(
        change.repo,
        worktree,
        record,
        worktrees=(*others, worktree),
        config=bases.config,
        is_new=True,
    )
    change.warn(*variables.warnings)
    # Setup gives this warning itself, once it knows whether direnv supplies the name.
    if record.setup is None:
        name = variables.leased.get(compose.COMPOSE_VARIABLE)
        change.warn(*await read_in_thread(compose.shared_name_warnings, worktree, name))
    return variables
