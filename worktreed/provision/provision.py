"""From a name to a worktree in `trees/` that is ready for work. The main checkout never moves."""

import os
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import msgspec

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within
from worktreed.base.tasks import together
from worktreed.base.text import plural, some_of
from worktreed.git.refs import LOCAL, resolve_commit
from worktreed.lifecycle import names
from worktreed.lifecycle.change import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.destination import free_path
from worktreed.lifecycle.start_point import StartPoint
from worktreed.provision.backlog import backlog_path, commit_backlog, specs_repository
from worktreed.provision.config import CONFIG_NAME
from worktreed.provision.create import create_for_setup, set_up_created, try_out
from worktreed.provision.init import write_initial_config
from worktreed.provision.plan import Plan
from worktreed.provision.setup import SetupResult
from worktreed.provision.source_checkout import SourceCheckout, read_source_checkout
from worktreed.provision.worktreeinclude import INCLUDE_NAME
from worktreed.store.state import SetupOptions
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import PROVISIONED_ROOT

Ask = Callable[[str], Awaitable[bool]]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,199}")


@dataclass(frozen=True, slots=True)
class ProvisionOptions:
    name: str
    assets_path: str | None
    owner: str | None
    reuse: bool
    spec: bool
    install: bool
    allow_dirty: bool


class ProvisionResult(SetupResult):
    # The unique name, which is also the id and the branch.
    name: str
    new_branch: bool
    spec_path: str | None
    spec_commit: str | None


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        rule = "use up to 200 letters, digits, '_' and '-', not starting with '-'"
        raise names.invalid("worktree name", name, rule)


async def provision(
    change: ChangeContext, wishes: ProvisionOptions, ask: Ask | None
) -> ProvisionResult:
    """`ask` is given only if there is a person to answer."""
    repo = change.repo
    change.activity("Checking the main checkout")
    bases, worktrees = await together(lambda: bases_of(repo), repo.worktrees)
    origin = await read_source_checkout(repo, bases.config, worktrees)
    specs = specs_repository(change.git, origin.project) if wishes.spec else None
    _check_clean(change, origin, specs.clone if specs else None, allow=wishes.allow_dirty)
    reused = _has_branch(bases, wishes.name)
    name = wishes.name if reused else _unique_name(bases, wishes.name)
    order = CreateRequest(
        branch=name,
        id=name,
        owner=wishes.owner,
        fetches=False,
        folder=PROVISIONED_ROOT,
        setup=SetupOptions("all", wishes.assets_path),
    )
    if reused:
        await _agree_to_reuse(change, bases, origin, order, None if wishes.reuse else ask, wishes)
    plan = await try_out(change, origin, wishes.assets_path)
    if ask and plan and plan.mode == "inference" and await ask(_offer(plan)):
        await change.progress(f"Wrote {(await write_initial_config(change.git, origin)).path}")
        origin = await read_source_checkout(repo, bases.config, worktrees)

    wants_spec = wishes.spec and not reused and not (plan and plan.skips_backlog)
    spec, spec_commit = backlog_path(change.git, name), None
    if not reused:
        start = await _head_of(change, origin)
        if wants_spec and specs:
            await specs.ensure_cloned(change)
            await specs.hide(change)
        elif wants_spec:
            spec_commit = await commit_backlog(change, start.commit, spec)
        order = replace(order, start=replace(start, commit=spec_commit or start.commit))

    created, job, plan = await create_for_setup(change, origin, order)
    await change.progress(f"Created {created.path}")
    spec_path = f"{created.path}/{spec}" if spec_commit else None
    if wants_spec and specs:
        spec_path, spec_commit = f"{specs.clone}/{spec}", await specs.add_backlog(change, spec)
    result = await set_up_created(job, plan, install=wishes.install)
    fields = msgspec.structs.asdict(result)
    return ProvisionResult(
        **fields, name=name, new_branch=not reused, spec_path=spec_path, spec_commit=spec_commit
    )


def _check_clean(
    change: ChangeContext, origin: SourceCheckout, specs: str | None, *, allow: bool
) -> None:
    if (main := origin.files) is None:
        return
    nested = [each.path for each in origin.worktrees if each.path != main.root]
    nested = [path for path in (*nested, specs) if path and is_within(path, main.root)]

    def is_work(path: str) -> bool:
        return os.path.basename(path) not in (CONFIG_NAME, INCLUDE_NAME) and not any(
            is_within(f"{main.root}/{path}", checkout) for checkout in nested
        )

    hides_untracked = (origin.config.get("status.showUntrackedFiles") or "") in ("no", "false")
    dirty = [*main.changed, *([] if hides_untracked else filter(is_work, main.untracked))]
    if not dirty:
        return
    found = f"the main checkout has {plural(len(dirty), 'uncommitted change')}"
    if not allow:
        hint = "commit them first, or pass --allow-dirty to start without them"
        raise Failure(Code.MAIN_DIRTY, f"{found}: {some_of(dirty)}", hint)
    change.warn(f"{found}, which the new worktree does not: {some_of(dirty)}")


def _has_branch(bases: Bases, name: str) -> bool:
    return LOCAL + name in bases.refs.commits or bool(bases.on_remotes(name))


def _unique_name(bases: Bases, name: str) -> str:
    while _has_branch(bases, unique := f"{secrets.token_hex(3)}-{name}"):
        pass
    return unique


async def _agree_to_reuse(
    change: ChangeContext,
    bases: Bases,
    origin: SourceCheckout,
    order: CreateRequest,
    ask: Ask | None,
    wishes: ProvisionOptions,
) -> None:
    # No question whose yes would be refused.
    await free_path(change, bases, origin.worktrees, order)
    exists = f"the branch {order.branch} already exists"
    if not (wishes.reuse or (ask and await ask(f"The branch {order.branch} exists. Reuse it?"))):
        raise Failure(
            Code.BRANCH_EXISTS, exists, "pass --reuse to check it out, or give another name"
        )


def _offer(plan: Plan) -> str:
    found = f"{plural(len(plan.assets), 'asset')} and {plural(len(plan.environments), 'project')}"
    return (
        f"A {CONFIG_NAME} makes setup the same every time, and there is none. "
        f"Write one, with the {found} found?"
    )


async def _head_of(change: ChangeContext, origin: SourceCheckout) -> StartPoint:
    source = next((w for w in origin.worktrees if w.path == origin.directory), origin.worktrees[0])
    head = source.head or await resolve_commit(change.git, change.shared, "HEAD")
    if head is None:
        message = "there is no commit to start a worktree from"
        raise Failure(Code.BASE_NOT_FOUND, message, "make a first commit in the main checkout")
    return StartPoint(source.branch or "HEAD", head, source.branch)
