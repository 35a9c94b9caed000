"""Keeps the diff of the selected worktree up to date, without ever making a key wait."""

import asyncio
from collections.abc import Callable

import anyio

from worktreed.base.errors import Failure
from worktreed.cli.dashboard.diff_lines import read_diff_lines
from worktreed.cli.dashboard.threads import in_thread
from worktreed.cli.watch_table import Line
from worktreed.client import Client
from worktreed.status.row import ListedWorktree

# While a key is held down, the rows that the selection passes are not worth a diff each.
_SELECTION_DELAY_S = 0.05
# A row gives the time of its last edit in whole seconds, so another edit in the same second may
# bring no event. The diff is read once more when that second is over.
_RECHECK_S = 1.1


class Preview:
    """Reads one worktree's diff, and reads it again after each change.

    `show` gets the lines, and whether they are of another worktree than the last ones.
    """

    def __init__(self, env: dict[str, str], show: Callable[[list[Line], bool], None]) -> None:
        self._env, self._show = env, show
        self._worktree: ListedWorktree | None = None
        self._is_turn_diff = False
        self._is_outdated = asyncio.Event()
        self._is_redirected = asyncio.Event()
        self._following: anyio.CancelScope | None = None

    def follow(self, worktree: ListedWorktree | None, *, is_turn_diff: bool) -> None:
        """Turn to this worktree, or to none. A diff that is still being read is abandoned."""
        before, self._worktree = self._worktree, worktree
        is_other_kind, self._is_turn_diff = is_turn_diff != self._is_turn_diff, is_turn_diff
        if is_other_kind or (worktree and worktree.path) != (before and before.path):
            if self._following:
                self._following.cancel()
            self._is_redirected.set()
            self._show([[("Reading the diff…", "dim")]] if worktree else [], True)

    def mark_outdated(self) -> None:
        self._is_outdated.set()

    async def run(self) -> None:
        while True:
            await self._is_redirected.wait()
            self._is_redirected.clear()
            with anyio.CancelScope() as self._following:
                await anyio.sleep(_SELECTION_DELAY_S)
                await self._keep_up_to_date()

    async def _keep_up_to_date(self) -> None:
        needs_recheck = True
        while self._worktree:
            self._is_outdated.clear()
            lines = await self._read(self._worktree)
            # A result can arrive just after the selection has moved, before the cancellation does.
            await anyio.lowlevel.checkpoint_if_cancelled()
            self._show(lines, False)
            with anyio.move_on_after(_RECHECK_S if needs_recheck else None):
                await self._is_outdated.wait()
            needs_recheck = self._is_outdated.is_set()

    async def _read(self, worktree: ListedWorktree) -> list[Line]:
        try:
            with await in_thread(Client) as client:
                try:
                    return await in_thread(
                        read_diff_lines, client, worktree, self._env, self._is_turn_diff
                    )
                finally:
                    # This frees the thread, and tells the daemon that nobody wants the answer.
                    client.interrupt()
        except Failure as failure:
            return [[(failure.message, "red")], [(f"hint: {failure.hint}", "")]]
