"""The daemon's background work: a snapshot of each occupied worktree, as its edits settle.

Finding who is where takes no git, so a daemon with no agent about still runs none.
"""

import time
from collections.abc import Callable
from functools import partial

import anyio

from worktreed.base.boundaries import error_boundary, restart_on_error
from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup, read_in_thread
from worktreed.git.runner import Git
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.occupied_checkouts import agent_checkouts, claimed_checkouts, is_occupied
from worktreed.rescue.snapshots import EDITS_REASON, Snapshots
from worktreed.store.registry import Registry
from worktreed.tracking.facts import Repo, RepoSource

_SEARCH_EVERY_S = 3
# How often a worktree is looked at with no event: to see who has left, or for want of a watch.
_RECHECK_S = 10
_SETTLE_S = 0.2
_MAX_SETTLE_ROUNDS = 10
_REST_FACTOR = 5
_TIDY_EVERY_S = 3600
# Where the agent that was seen turns out not to count.
_PASS_OVER_S = 60
_RETRY_AFTER_S = 5


class SnapshotScheduler:
    def __init__(
        self,
        source: RepoSource,
        registry: Registry,
        snapshots: Snapshots,
        git: Git,
        supervisor: Supervisor,
    ) -> None:
        self._source, self._registry, self._snapshots = source, registry, snapshots
        self._git, self._supervisor = git, supervisor
        # By root, the git of whoever was last seen there: theirs is the cache that is warm.
        self._kept: dict[str, Git] = {}
        self._passed_over: dict[str, float] = {}
        self._searching: set[str] = set()

    def keep(self, repo: Repo) -> None:
        """Someone has arrived."""
        self._keep(repo.git, repo.here.require_root())

    def _keep(self, git: Git, root: str) -> None:
        if root not in self._kept:
            self._supervisor.run_once("snapshot", partial(self._tend, root), path=root)
        self._kept[root] = git

    def start(self) -> None:
        self._supervisor.run_once("snapshots.tidy", self._tidy)
        search = partial(self._search, self._supervisor)
        self._supervisor.run_periodically("snapshots.search", _SEARCH_EVERY_S, search)

    async def settle(self) -> None:
        """Do now what the background would get to."""
        self._passed_over.clear()
        self._searching.clear()
        async with anyio.create_task_group() as searches:
            with error_boundary("snapshots.search"):
                await self._search(Supervisor(searches))
        for root, git in list(self._kept.items()):
            try:
                await self._visit(git, root, None, check_presence=True)
            except Exception as error:
                self._note_failure(root, error)

    async def _tidy(self) -> None:
        while True:
            await restart_on_error("snapshots.tidy", self._snapshots.tidy)
            await anyio.sleep(_TIDY_EVERY_S)

    async def _search(self, supervisor: Supervisor) -> None:
        self._passed_over = {r: t for r, t in self._passed_over.items() if t > time.monotonic()}
        entries = self._registry.entries()
        searches = {entry.git_dir: partial(claimed_checkouts, entry) for entry in entries}
        if entries:
            searches[""] = partial(agent_checkouts, entries)
        for key, search in searches.items():
            job = partial(self._search_once, key, search)
            supervisor.run_once("snapshots.search", job, path=key)

    async def _search_once(self, key: str, search: Callable[[], set[str]]) -> None:
        """One at a time for each repository, so that a hung mount costs a thread only rarely."""
        if key in self._searching:
            return
        self._searching.add(key)
        try:
            found = await read_in_thread(search)
            for root in found - self._kept.keys() - self._passed_over.keys():
                self._keep(self._git, root)
        finally:
            self._searching.discard(key)

    async def _tend(self, root: str) -> None:
        """After an error it ends, and the search starts it again if someone is still there."""
        changed, presence_due, pass_over_s = Wakeup(), 0.0, _PASS_OVER_S
        try:
            while True:
                began = time.monotonic()
                if check_presence := began >= presence_due:
                    presence_due = began + _RECHECK_S
                if not await self._visit(
                    self._kept[root], root, changed, check_presence=check_presence
                ):
                    return
                pass_over_s = 0
                await anyio.sleep(min((time.monotonic() - began) * _REST_FACTOR, _RECHECK_S))
                await _next_settled_change(changed)
        except Exception as error:
            pass_over_s = _RETRY_AFTER_S
            self._note_failure(root, error)
        finally:
            self._passed_over[root] = time.monotonic() + pass_over_s
            del self._kept[root]
            self._snapshots.forget(root)

    def _note_failure(self, root: str, error: Exception) -> None:
        if isinstance(error, Failure) and error.code is Code.NOT_A_REPO:
            log.info("snapshot.checkout_gone", path=root)
        else:
            self._snapshots.note_failure(root, error)

    async def _visit(
        self, git: Git, root: str, changed: Wakeup | None, *, check_presence: bool
    ) -> bool:
        """Returns whether to come again."""
        repo = await self._source.open(git, root)
        if repo.here.root != root or not are_enabled(await repo.config()):
            return False
        occupied = not check_presence or await is_occupied(repo)
        if changed:
            repo.listen(repo.here, changed)
        # Whoever has just left may have made a last edit.
        if occupied or self._snapshots.has_looked_at(root):
            await self._snapshots.take_all(
                repo, repo.here, EDITS_REASON, retry_skipped=changed is None
            )
        return occupied


async def _next_settled_change(changed: Wakeup) -> None:
    with anyio.move_on_after(_RECHECK_S):
        await changed.wait()
    for _ in range(_MAX_SETTLE_ROUNDS):
        with anyio.move_on_after(_SETTLE_S) as quiet:
            await changed.wait()
        if quiet.cancelled_caught:
            return
        await anyio.sleep(_SETTLE_S)
