"""Decides, at the start of a setup, whether the repository's `commands.setup` will run.

A question comes before the installs, so that the person need not wait through them to answer it.
"""

import contextlib
import os

from worktreed.base.errors import Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.fork_code import accept_code
from worktreed.provision.config import read_config
from worktreed.provision.job import SetupJob
from worktreed.store.state import WorktreeRecord
from worktreed.worktrees.setup_files import CONFIG_NAME


async def approved_setup_command(
    job: SetupJob, worktree: Worktree, record: WorktreeRecord | None, *, install: bool
) -> str | None:
    """Return the script to run after the installs. If there is one that may not run, warn."""
    change = job.change
    in_main, in_branch = [
        await read_in_thread(_setup_text, root)
        for root in (job.source_checkout.directory, job.root)
    ]
    if in_branch and in_branch != in_main:
        change.warn(
            f"this branch's own commands.setup is not used: commands come only from "
            f"{job.source_checkout.directory}/{CONFIG_NAME}"
        )
    if not install:
        if in_main:
            change.warn("skipped commands.setup along with the installs, which it may need")
        return None
    decision = await change.commands.decide(change, "setup")
    if decision.warning:
        change.warn(decision.warning)
    await accept_code(change, job.source_checkout.config, worktree, record)
    return decision.script


def _setup_text(root: str) -> str | None:
    """Read a checkout's text only to word a warning. Planning has reported any invalid file."""
    with contextlib.suppress(Failure):
        if os.path.lexists(file := f"{root}/{CONFIG_NAME}"):
            return read_config(file, "").commands.get("setup")
    return None
