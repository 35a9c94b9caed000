"""This module gives `verdict` its report of lost work, and its warnings about protection.

Work is lost when a saved version of a file disappears from the worktree without being committed,
stashed, renamed or moved to another worktree. The warnings say where the snapshots or the guard
have failed to do their job.
"""

import time
from typing import Annotated

from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.notices import recent_notices
from worktreed.rescue.protection_report import ProtectionStatus
from worktreed.rescue.snapshots import WARNING_LIFETIME_S, Snapshots
from worktreed.tracking.repo import Repo

# The restore command names up to this many files. For more, it uses `--lost`.
_MAX_NAMED_FILES = 5
_MAX_NOTICES = 5


class LostWork(Model):
    """Uncommitted work that disappeared from the worktree, but that a snapshot still has."""

    files: Annotated[
        list[str], about("The files that lost work. The paths are relative to the worktree's root.")
    ]
    restore: Annotated[str, about("The shell command that brings the lost work back.")]


async def read_lost_work(snapshots: Snapshots, repo: Repo) -> tuple[LostWork | None, list[str]]:
    """Return the lost work, if there is any, and warnings about the snapshots and the guard."""
    lost, warnings = None, []
    if (root := repo.here.root) and are_enabled(await repo.config()):
        try:
            status = await snapshots.status_for_verdict(repo, repo.here)
            lost, warnings = (
                _lost_work(root, status),
                snapshots.failures(root) + status.warnings,
            )
        except (Failure, OSError) as error:
            log_error("snapshots.reading", error)
            cause = describe(error)
            warnings = [*snapshots.failures(root), f"the snapshots cannot be read: {cause}"]
    notices = recent_notices(root, WARNING_LIFETIME_S)[-_MAX_NOTICES:]
    return lost, warnings + [notice.message for notice in notices]


async def roots_with_lost_work(snapshots: Snapshots, repo: Repo) -> set[str]:
    """Return the checkouts in which a verdict would report lost work, as of their last snapshots.

    This takes no snapshot and changes nothing. While the store is unchanged, it costs one `stat`.
    """
    losses = await snapshots.losses.read()
    if not losses or not are_enabled(await repo.config()):
        return set()
    cutoff = time.time() - WARNING_LIFETIME_S
    return {
        worktree.path
        for worktree in await repo.worktrees()
        if losses.get(worktree.path, cutoff) > cutoff and await repo.checkout_of(worktree)
    }


def _lost_work(root: str, status: ProtectionStatus) -> LostWork | None:
    if not (files := [version.path for version in status.lost]):
        return None
    arguments = "--lost"
    if status.lost_are_newest and len(files) <= _MAX_NAMED_FILES:
        arguments = " ".join(shell_word(f"./{file}" if file[0] == "-" else file) for file in files)
    return LostWork(files, f"worktreectl rescue restore -C {shell_word(root)} {arguments}")
