"""This module runs a new worktree's post-checkout hooks in the way that `git worktree add` does."""

import os

from worktreed.base.errors import describe
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fork_code import has_unaccepted_code
from worktreed.lifecycle.git_hooks import hook_commands, hook_env, relative_hooks_folder, run_hook
from worktreed.store.state import records_of

_MAX_LINES_SHOWN = 20


async def run_post_checkout(
    change: ChangeContext, location: Location, config: Config, commit: str
) -> None:
    """Run each hook. A failure is only a warning, because the worktree is still usable."""
    # git resolves a relative path from the checkout in which it is run. That matters because the
    # folder is often untracked, and so absent from the new worktree.
    is_relative = relative_hooks_folder(change, config)
    checkout = await _checkout_with_hooks(change, config) if is_relative else str(location)
    if not (commands := hook_commands(change, config, "post-checkout", checkout)):
        return
    env = await hook_env(change)
    for command in commands:
        argv = [*command, "0" * len(commit), commit, "1"]
        try:
            result = await run_hook(change, argv, location.require_root(), env)
            cause = result.error_summary if result.status else None
        except TimeoutError:
            cause = f"it did not finish in {LONG_TIMEOUT_S} s"
        except OSError as error:
            cause = describe(error)
        if cause:
            change.warn(f"the worktree was made, but its post-checkout hook failed: {cause}")
        else:
            for line in os.fsdecode(result.stdout + result.stderr).splitlines()[-_MAX_LINES_SHOWN:]:
                await change.progress(line)


async def _checkout_with_hooks(change: ChangeContext, config: Config) -> str:
    """Return the caller's checkout, or the main one if the caller is among a fork's files."""
    here = change.repo.here
    if here.linked:
        (main, *linked), records = await change.repo.worktrees(), await records_of(change.repo)
        for each in linked:
            record = records.get(each.token or "")
            if each.git_dir == here.git_dir and has_unaccepted_code(config, each.branch, record):
                return main.path
    return str(here)
