"""Opens a repository for a change, which is one run of a method that alters it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from worktreed.agents.sandbox_limits import require_writable
from worktreed.api.request_context import RequestContext
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.crash_recovery import recover
from worktreed.provision.repo_commands import CommandGate


@asynccontextmanager
async def changing(
    context: RequestContext, path: str, *, recovering: bool = True, moves_worktrees: bool = False
) -> AsyncIterator[ChangeContext]:
    """Open the repository for a change. With `recovering`, first deal with any crashed change.

    Pass `moves_worktrees` if the change adds or removes worktrees, which sandboxes forbid.

    If the change fails or is cancelled, there is no result to carry its warnings, so they are sent
    as progress messages.
    """
    repo = await context.open_for_change(path)
    if recovering or moves_worktrees:
        common_dir = repo.here.common_dir
        admin_root = [f"{common_dir}/worktrees"] if moves_worktrees else []
        await require_writable(context.caller, common_dir, *admin_root)
    reporter = context.reporter
    change = ChangeContext(
        repo,
        context.caller,
        reporter.progress,
        context.repo_source.forget,
        reporter.activity,
        CommandGate(reporter.offer_trust),
    )
    try:
        if recovering:
            await recover(change)
        yield change
    except BaseException:
        with anyio.move_on_after(1, shield=True):
            for message in change.warnings:
                await change.progress(f"warning: {message}")
        raise
