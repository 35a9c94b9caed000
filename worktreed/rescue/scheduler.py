"""Decides when the daemon takes background snapshots, which save a checkout's uncommitted files.

A periodic search finds the checkouts that have an agent or a claim in them. Each of those gets its
own loop, which takes a snapshot whenever edits pause, and ends when everyone has left. The search
does not use git, so a daemon with no agent around runs no git at all.
"""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial

import anyio

from worktreed.base.error_boundaries import error_boundary, restart_on_error
from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup, read_in_thread
from worktreed.git.runner import Git
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.occupied_checkouts import agent_checkouts, claimed_checkouts, is_occupied
from worktreed.rescue.snapshots import EDITS_REASON, Snapshots
from worktreed.store.registry import Registry
from worktreed.tracking.memo import logical_now
from worktreed.tracking.repo import Repo, RepoSource

_SEARCH_EVERY_S = 3
# A checkout is scanned this often even without a file event, which covers one that is not being
# watched. While its files change, this is also how often the loop asks whether anyone is left.
_RECHECK_S = 10
# While no file changes there is nothing to save, so the loop asks that question only this often.
_QUIET_PRESENCE_CHECK_S = 60
# If many checkouts are occupied, the watched ones take turns, with one recheck this often in all.
# Each has its turn before it would count as idle, and so could lose its watches to another.
_WATCHED_RECHECK_TURN_S, _MAX_RECHECK_S = 3, 50
_QUIET_PERIOD_S = 0.2
_MAX_QUIET_WAITS = 10
# After a snapshot, the loop rests for this many times as long as the snapshot took.
_REST_FACTOR = 5
_TIDY_EVERY_S = 3600
# The search skips a checkout for this long if the agent that it found there turns out not to count.
_SKIP_UNOCCUPIED_S = 60
_RETRY_AFTER_S = 5
# This is the key of the job that runs all searches in one thread. No git directory has this path.
_ALL_SEARCHES = "all"


class SnapshotScheduler:
    """Runs the search for occupied checkouts, and one snapshot loop for each that it finds."""

    def __init__(
        self,
        repo_source: RepoSource,
        registry: Registry,
        snapshots: Snapshots,
        git: Git,
        supervisor: Supervisor,
    ) -> None:
        self._repo_source, self._registry, self._snapshots = repo_source, registry, snapshots
        self._git, self._supervisor = git, supervisor
        # This has an entry for each checkout whose loop is running. The value is the `Git` of
        # whoever was last seen there, because the cache is already warm for that one.
        self._git_by_root: dict[str, Git] = {}
        # These are the git directories of those checkouts, by root. The search need not read them.
        self._git_dir_by_root: dict[str, str] = {}
        # In these roots every change raises an event.
        self._watched_roots: set[str] = set()
        # The search ignores each of these roots until the given monotonic time.
        self._skip_until: dict[str, float] = {}
        self._searching: set[str] = set()

    def start_snapshots(self, repo: Repo) -> None:
        """Start taking snapshots of a checkout in which someone has just been seen."""
        self._start_loop(repo.git, repo.here.require_root())

    def _start_loop(self, git: Git, root: str) -> None:
        if root not in self._git_by_root:
            self._supervisor.run_once("snapshot", partial(self._run_snapshot_loop, root), path=root)
        self._git_by_root[root] = git

    def start(self) -> None:
        self._supervisor.run_once("snapshots.tidy", self._tidy_periodically)
        search = partial(self._search, self._supervisor)
        self._supervisor.run_periodically("snapshots.search", _SEARCH_EVERY_S, search)

    async def settle(self) -> None:
        """Run the search and take the snapshots now, without waiting for the background loops."""
        self._skip_until.clear()
        self._searching.clear()
        async with anyio.create_task_group() as searches:
            with error_boundary("snapshots.search"):
                await self._search(Supervisor(searches))
        for root, git in list(self._git_by_root.items()):
            try:
                await self._snapshot_if_occupied(git, root, None, check_presence=True)
            except Exception as error:
                self._note_failure(root, error)

    async def _tidy_periodically(self) -> None:
        while True:
            await restart_on_error("snapshots.tidy", self._snapshots.tidy)
            await anyio.sleep(_TIDY_EVERY_S)

    async def _search(self, supervisor: Supervisor) -> None:
        self._skip_until = {
            root: until for root, until in self._skip_until.items() if until > time.monotonic()
        }
        registrations = self._registry.entries()
        roots, git_dirs = set(self._git_by_root), set(self._git_dir_by_root.values())
        searches = {
            registration.git_dir: partial(claimed_checkouts, registration, git_dirs)
            for registration in registrations
        }
        if registrations:
            searches[""] = partial(agent_checkouts, registrations, roots)
        # Waking a thread for each repository would be half of an idle daemon's work. So they share
        # one, unless the last round is still running, when each gets its own.
        if searches and _ALL_SEARCHES not in self._searching:
            searches = {_ALL_SEARCHES: partial(_run_searches, searches)}
        for key, search in searches.items():
            job = partial(self._search_once, key, search)
            supervisor.run_once("snapshots.search", job, path=key)

    async def _search_once(self, key: str, search: Callable[[], set[str]]) -> None:
        """Run one search, unless the previous search with this key is still running.

        The key is a repository's git directory, empty for the search for agents, or
        `_ALL_SEARCHES`. Without this check, a hung mount would tie up another thread on every
        round.
        """
        if key in self._searching:
            return
        self._searching.add(key)
        try:
            found = await read_in_thread(search)
            for root in found - self._git_by_root.keys() - self._skip_until.keys():
                self._start_loop(self._git, root)
        finally:
            self._searching.discard(key)

    async def _run_snapshot_loop(self, root: str) -> None:
        """Take snapshots of one checkout for as long as someone is in it.

        The loop ends after an error. The search then starts it again if someone is still there.
        """
        changed, skip_s = Wakeup(), _SKIP_UNOCCUPIED_S
        checked_at, was_changed = -math.inf, False
        try:
            while True:
                began = time.monotonic()
                interval_s = _RECHECK_S if was_changed else _QUIET_PRESENCE_CHECK_S
                if check_presence := began >= checked_at + interval_s:
                    checked_at = began
                if not await self._snapshot_if_occupied(
                    self._git_by_root[root], root, changed, check_presence=check_presence
                ):
                    return
                skip_s = 0
                await anyio.sleep(min((time.monotonic() - began) * _REST_FACTOR, _RECHECK_S))
                was_changed = await _wait_for_change_and_quiet(changed, self._recheck_s(root))
        except Exception as error:
            skip_s = _RETRY_AFTER_S
            self._note_failure(root, error)
        finally:
            self._skip_until[root] = time.monotonic() + skip_s
            del self._git_by_root[root]
            self._git_dir_by_root.pop(root, None)
            self._watched_roots.discard(root)
            self._snapshots.forget(root)

    def _recheck_s(self, root: str) -> float:
        turns = len(self._watched_roots) if root in self._watched_roots else 0
        return min(max(turns * _WATCHED_RECHECK_TURN_S, _RECHECK_S), _MAX_RECHECK_S)

    def _note_failure(self, root: str, error: Exception) -> None:
        if isinstance(error, Failure) and error.code is Code.NOT_A_REPO:
            log.info("snapshot.checkout_gone", path=root)
        else:
            self._snapshots.note_failure(root, error)

    async def _snapshot_if_occupied(
        self, git: Git, root: str, changed: Wakeup | None, *, check_presence: bool
    ) -> bool:
        """Take a snapshot if one is called for, and return whether the loop should go on."""
        repo = await self._repo_source.open(git, root)
        if repo.here.root != root or not are_enabled(await repo.config()):
            return False
        occupied = not check_presence or await is_occupied(repo)
        if changed:
            self._git_dir_by_root[root] = repo.here.git_dir
            repo.listen(repo.here, changed)
        # One more snapshot is taken after everyone has left, since they may have made a last edit.
        if occupied or self._snapshots.has_scanned(root):
            await self._snapshots.take_snapshot(
                repo, repo.here, EDITS_REASON, retry_skipped=changed is None
            )
        await repo.collect_changes([repo.here])
        if changed and repo.is_unchanged_since(repo.here, logical_now()):
            self._watched_roots.add(root)
        elif changed:
            self._watched_roots.discard(root)
        return occupied


def _run_searches(searches: Mapping[str, Callable[[], set[str]]]) -> set[str]:
    found: set[str] = set()
    for key, search in searches.items():
        with error_boundary("snapshots.search", path=key):
            found |= search()
    return found


async def _wait_for_change_and_quiet(changed: Wakeup, recheck_s: float) -> bool:
    """Wait for a change and then for a limited time until edits pause, or for the next recheck.

    Return whether there was a change.
    """
    with anyio.move_on_after(recheck_s) as recheck:
        await changed.wait()
    if recheck.cancelled_caught:
        return False
    for _ in range(_MAX_QUIET_WAITS):
        with anyio.move_on_after(_QUIET_PERIOD_S) as quiet:
            await changed.wait()
        if quiet.cancelled_caught:
            break
        await anyio.sleep(_QUIET_PERIOD_S)
    return True
