"""Keeps a summary of which worktrees have lost work, so that `status` need not open the store.

Work is lost when a saved version of a file disappears from the worktree without being committed,
stashed, renamed or moved to another worktree. One summary covers all repositories, and is read
again only when the store's database has changed.
"""

import math
import os
import time

from worktreed.base.error_boundaries import error_boundary
from worktreed.base.file_age import file_stamp, has_reliable_timestamps
from worktreed.base.tasks import read_in_thread
from worktreed.git.sandbox_placeholders import is_placeholder
from worktreed.rescue.database import VersionOutcome, database_path, peek_snapshot_store

_WORKTREES_WITH_LOSSES = """
SELECT id, root FROM worktrees w
WHERE EXISTS (SELECT 1 FROM versions WHERE worktree = w.id AND fate = ?)
"""
# As in a verdict, only the newest lost version of each path counts.
_NEWEST_LOSSES = """
SELECT path, mode, size, told FROM versions v WHERE worktree = :worktree AND fate = :lost
AND NOT EXISTS (SELECT 1 FROM versions
    WHERE worktree = v.worktree AND path = v.path AND +fate = :lost AND id > v.id)
"""


class LossIndex:
    """Maps each root that has lost work to when a verdict first reported its latest loss.

    The time is infinity if no verdict has reported that loss yet.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._cached: tuple[object, dict[str, float]] = None, {}

    async def read(self) -> dict[str, float]:
        """Return the losses. An unreadable store is logged here, and reported by `verdict`."""
        if (info := self._stat()) is None:
            return {}
        if file_stamp(info) == self._cached[0]:
            return self._cached[1]
        is_cacheable = has_reliable_timestamps(info, time.time_ns())
        with error_boundary("snapshots.reading"):
            losses = await read_in_thread(self._query)
            self._cached = file_stamp(info) if is_cacheable else None, losses
            return losses
        return {}

    def _stat(self) -> os.stat_result | None:
        try:
            return os.stat(database_path(self._directory))
        except OSError:
            return None

    def _query(self) -> dict[str, float]:
        losses, lost = {}, VersionOutcome.LOST
        with peek_snapshot_store(self._directory) as store:
            for id, root in store.execute(_WORKTREES_WITH_LOSSES, [lost]).fetchall():
                reported_at = -math.inf
                rows = store.execute(_NEWEST_LOSSES, {"worktree": id, "lost": lost})
                for path, mode, size, told in rows:
                    # An earlier release saved the placeholder files of Claude Code's sandbox.
                    if size or not is_placeholder(os.fsdecode(path), mode, size):
                        reported_at = max(reported_at, math.inf if told is None else told)
                    if reported_at == math.inf:
                        break
                rows.close()
                losses[os.fsdecode(root)] = reported_at
        return losses
