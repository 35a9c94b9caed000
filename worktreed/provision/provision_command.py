"""Implements `provision`, which turns a name into a worktree in `trees/` that is ready for work.

The command makes a uniquely named branch from the main checkout's HEAD, adds an empty backlog file
(see `spec_backlog.py`), creates the worktree and sets it up. The main checkout's HEAD never moves.
"""

import os
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import run_both
from worktreed.base.text import abbreviated_list, plural
from worktreed.base.wire import about
from worktreed.git.config import is_true
from worktreed.git.refs import LOCAL, resolve_commit
from worktreed.lifecycle import names
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.destination import free_path
from worktreed.lifecycle.start_point import StartPoint
from worktreed.provision.create_with_setup import create_for_setup, set_up_created, validate_config
from worktreed.provision.init_config import write_initial_config
from worktreed.provision.plan import Plan
from worktreed.provision.setup_steps import SetupResult
from worktreed.provision.source_checkout import SourceCheckout, read_source_checkout
from worktreed.provision.spec_backlog import backlog_path, commit_backlog, specs_repository
from worktreed.store.state import SetupOptions
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import PROVISIONED_ROOT
from worktreed.worktrees.setup_files import CONFIG_NAME, INCLUDE_NAME

# This callback puts a yes-or-no question to the user.
Ask = Callable[[str], Awaitable[bool]]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,199}")


@dataclass(frozen=True, slots=True)
class ProvisionOptions:
    """What the caller of `provision` asked for."""

    name: str
    assets_path: str | None
    owner: str | None
    # If `name` is an existing branch, this checks that branch out without asking.
    reuse: bool
    # This says whether a new branch gets a backlog file.
    spec: bool
    install: bool
    allow_dirty: bool


class ProvisionResult(SetupResult):
    """The worktree that `provision` made, and what its setup did."""

    name: Annotated[str, about("The worktree's unique name, which is also its id and its branch.")]
    new_branch: Annotated[
        bool, about("True for a new branch, and false if an existing branch was reused.")
    ]
    spec_path: Annotated[
        str | None,
        about(
            "The absolute path of the new branch's backlog file. It is null if the branch gets no "
            "backlog file."
        ),
    ]
    spec_commit: Annotated[
        str | None,
        about(
            "The id of the commit that added the backlog file, on the new branch or in the "
            "separate specs repository. It is null if no such commit was made."
        ),
    ]


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        rule = "use up to 200 letters, digits, '_' and '-', not starting with '-'"
        raise names.invalid("worktree name", name, rule)


async def provision(
    change: ChangeContext, options: ProvisionOptions, ask: Ask | None
) -> ProvisionResult:
    """Create and set up the worktree. `ask` is None unless there is a person to answer."""
    repo = change.repo
    change.activity("Checking the main checkout")
    bases, worktrees = await run_both(lambda: bases_of(repo), repo.worktrees)
    source_checkout = await read_source_checkout(repo, bases.config, worktrees)
    specs = specs_repository(change.git, source_checkout.project) if options.spec else None
    _check_clean(
        change,
        source_checkout,
        specs.clone_path if specs else None,
        allow_dirty=options.allow_dirty,
    )
    reused = _has_branch(bases, options.name)
    name = options.name if reused else _unique_name(bases, options.name)
    request = CreateRequest(
        branch=name,
        id=name,
        owner=options.owner,
        fetch_refs_first=False,
        folder=PROVISIONED_ROOT,
        setup=SetupOptions("all", options.assets_path),
    )
    if reused:
        await _confirm_reuse(change, bases, source_checkout, request, ask, options)
    plan = await validate_config(change, source_checkout, options.assets_path)
    lacks_config = plan and plan.mode == "inference" and not plan.configs
    if ask and plan and lacks_config and await ask(_write_config_question(plan)):
        await change.progress(
            f"Wrote {(await write_initial_config(change.git, source_checkout)).path}"
        )
        source_checkout = await read_source_checkout(repo, bases.config, worktrees)

    wants_spec = options.spec and not reused and not (plan and plan.skips_backlog)
    spec, spec_commit = backlog_path(change.git, name), None
    if not reused:
        start = await _start_point(change, source_checkout)
        if wants_spec and specs:
            await specs.ensure_cloned(change)
            await specs.ignore_clone(change)
        elif wants_spec:
            spec_commit = await commit_backlog(change, start.commit, spec)
        request = replace(request, start=replace(start, commit=spec_commit or start.commit))

    created, job, plan = await create_for_setup(change, source_checkout, request)
    await change.progress(f"Created {created.path}")
    spec_path = f"{created.path}/{spec}" if spec_commit else None
    if wants_spec and specs:
        spec_path, spec_commit = f"{specs.clone_path}/{spec}", await specs.add_backlog(change, spec)
    result = await set_up_created(job, plan, install=options.install, commit=True)
    fields = msgspec.structs.asdict(result)
    return ProvisionResult(
        **fields, name=name, new_branch=not reused, spec_path=spec_path, spec_commit=spec_commit
    )


def _check_clean(
    change: ChangeContext,
    source_checkout: SourceCheckout,
    specs_clone: str | None,
    *,
    allow_dirty: bool,
) -> None:
    """Raise if the source checkout has uncommitted changes, or with `allow_dirty` only warn."""
    if (main := source_checkout.files) is None:
        return
    nested = [each.path for each in source_checkout.worktrees if each.path != main.root]
    nested = [path for path in (*nested, specs_clone) if path and is_within(path, main.root)]

    def is_work(path: str) -> bool:
        return os.path.basename(path) not in (CONFIG_NAME, INCLUDE_NAME) and not any(
            is_within(f"{main.root}/{path}", checkout) for checkout in nested
        )

    dirty = list(main.changed)
    if is_true(source_checkout.config.get("status.showUntrackedFiles") or "normal"):
        dirty.extend(filter(is_work, main.untracked))
    if not dirty:
        return
    found = f"the main checkout has {plural(len(dirty), 'uncommitted change')}"
    if not allow_dirty:
        hint = "commit them first, or pass --allow-dirty to start without them"
        raise Failure(Code.MAIN_DIRTY, f"{found}: {abbreviated_list(dirty)}", hint)
    change.warn(f"{found}, which the new worktree does not: {abbreviated_list(dirty)}")


def _has_branch(bases: Bases, name: str) -> bool:
    return LOCAL + name in bases.refs.commits or bool(bases.on_remotes(name))


def _unique_name(bases: Bases, name: str) -> str:
    while _has_branch(bases, unique := f"{secrets.token_hex(3)}-{name}"):
        pass
    return unique


async def _confirm_reuse(
    change: ChangeContext,
    bases: Bases,
    source_checkout: SourceCheckout,
    request: CreateRequest,
    ask: Ask | None,
    options: ProvisionOptions,
) -> None:
    """Raise unless `--reuse` was passed or the user agrees to check out the existing branch."""
    # Check the destination first, so that the user is not asked a question whose yes would then be
    # refused.
    await free_path(change, bases, source_checkout.worktrees, request)
    exists = f"the branch {request.branch} already exists"
    if not (options.reuse or (ask and await ask(f"The branch {request.branch} exists. Reuse it?"))):
        raise Failure(
            Code.BRANCH_EXISTS, exists, "pass --reuse to check it out, or give another name"
        )


def _write_config_question(plan: Plan) -> str:
    found = f"{plural(len(plan.assets), 'asset')} and {plural(len(plan.environments), 'project')}"
    return (
        f"This project has no {CONFIG_NAME}, which would make setup the same every time. "
        f"Write one, with the {found} found?"
    )


async def _start_point(change: ChangeContext, source_checkout: SourceCheckout) -> StartPoint:
    source_worktree = next(
        (w for w in source_checkout.worktrees if w.path == source_checkout.directory),
        source_checkout.worktrees[0],
    )
    head = source_worktree.head or await resolve_commit(change.git, change.repo_location, "HEAD")
    if head is None:
        message = "there is no commit to start a worktree from"
        raise Failure(Code.BASE_NOT_FOUND, message, "make a first commit in the main checkout")
    return StartPoint(source_worktree.branch or "HEAD", head, source_worktree.branch)
