"""The daemon's background work: a snapshot of each occupied worktree, as its edits settle.

Finding who is where takes no git, so a daemon with no agent about still runs none.
"""

import contextlib
import time
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.tasks import Bell, read_in_thread
from worktreed.git.runner import Git
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.presence import agent_checkouts, claimed_checkouts, is_occupied
from worktreed.rescue.snapshots import EDITS, Snapshots
from worktreed.store.registry import Registry
from worktreed.tracking.facts import Repo, Source

_SEARCH_EVERY_S = 3
# How often a worktree is looked at with no event: to see who has left, or for want of a watch.
_RECHECK_S = 10
_SETTLE_S = 0.2
_MOST_SETTLE_ROUNDS = 10
_REST_FACTOR = 5
_TIDY_EVERY_S = 3600
# After a failure, or where the agent that was seen turns out not to count.
_PASS_OVER_S = 60


class Keeper:
    def __init__(
        self, source: Source, registry: Registry, snapshots: Snapshots, git: Git, tasks: TaskGroup
    ) -> None:
        self._source, self._registry, self._snapshots = source, registry, snapshots
        self._git, self._tasks = git, tasks
        # By root, the git of whoever was last seen there: theirs is the cache that is warm.
        self._kept: dict[str, Git] = {}
        self._passed_over: dict[str, float] = {}
        self._searching: set[str] = set()

    def keep(self, repo: Repo) -> None:
        """Someone has arrived."""
        self._keep(repo.git, repo.here.require_root())

    def _keep(self, git: Git, root: str) -> None:
        if root not in self._kept:
            self._tasks.start_soon(self._tend, root)
        self._kept[root] = git

    async def run(self) -> None:
        self._tasks.start_soon(self._tidy)
        while True:
            await anyio.sleep(_SEARCH_EVERY_S)
            self._passed_over = {r: t for r, t in self._passed_over.items() if t > time.monotonic()}
            await self._search(self._tasks)

    async def settle(self) -> None:
        """Do now what the background would get to."""
        self._passed_over.clear()
        self._searching.clear()
        async with anyio.create_task_group() as searches:
            await self._search(searches)
        for root, git in list(self._kept.items()):
            with contextlib.suppress(Failure, OSError):
                await self._visit(git, root, None, check_presence=True)

    async def _tidy(self) -> None:
        while True:
            with contextlib.suppress(Failure, OSError):
                await self._snapshots.tidy()
            await anyio.sleep(_TIDY_EVERY_S)

    async def _search(self, tasks: TaskGroup) -> None:
        with contextlib.suppress(Failure, OSError):
            if entries := self._registry.entries():
                tasks.start_soon(self._search_once, "", partial(agent_checkouts, entries))
            for entry in entries:
                tasks.start_soon(
                    self._search_once, entry.git_dir, partial(claimed_checkouts, entry)
                )

    async def _search_once(self, key: str, search: Callable[[], set[str]]) -> None:
        """One at a time for each repository, so that a hung mount costs one thread."""
        if key in self._searching:
            return
        self._searching.add(key)
        try:
            found = await read_in_thread(search)
        except Failure:
            return
        except OSError:
            found = set()
        self._searching.discard(key)
        for root in found - self._kept.keys() - self._passed_over.keys():
            self._keep(self._git, root)

    async def _tend(self, root: str) -> None:
        changed, presence_due, was_of_use = Bell(), 0.0, False
        try:
            while True:
                began = time.monotonic()
                if check_presence := began >= presence_due:
                    presence_due = began + _RECHECK_S
                if not await self._visit(
                    self._kept[root], root, changed, check_presence=check_presence
                ):
                    return
                was_of_use = True
                await anyio.sleep(min((time.monotonic() - began) * _REST_FACTOR, _RECHECK_S))
                await _next_settled_change(changed)
        except (Failure, OSError) as error:
            was_of_use = False
            log.info("snapshot.failed", path=root, cause=str(error))
        except Exception:
            was_of_use = False
            log.exception("snapshot.crashed", path=root)
        finally:
            if not was_of_use:
                self._passed_over[root] = time.monotonic() + _PASS_OVER_S
            del self._kept[root]
            self._snapshots.forget(root)

    async def _visit(
        self, git: Git, root: str, changed: Bell | None, *, check_presence: bool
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
            await self._snapshots.take_all(repo, repo.here, EDITS)
        return occupied


async def _next_settled_change(changed: Bell) -> None:
    with anyio.move_on_after(_RECHECK_S):
        await changed.wait()
    for _ in range(_MOST_SETTLE_ROUNDS):
        with anyio.move_on_after(_SETTLE_S) as quiet:
            await changed.wait()
        if quiet.cancelled_caught:
            return
        await anyio.sleep(_SETTLE_S)
