"""`subscribe` and `unsubscribe`.

Each repository of each subscription has a task, which reads the state, compares it with what it
last sent, and sends. Nothing is queued, so a subscriber that stops reading holds up only its own
task, and then gets the state as it is by then.
"""

import time
from functools import partial

import anyio

from worktreed.agents.process_scan import Census
from worktreed.agents.recognition import KNOWN, Rule, rules_from
from worktreed.api.daemon import Changed, SubscribeParams, SubscribeResult, UnsubscribeResult
from worktreed.api.request_context import RequestContext, main_path
from worktreed.base.boundaries import error_boundary, log_error, restart_on_error
from worktreed.base.errors import as_reported_failure, operational
from worktreed.base.tasks import Wakeup, map_concurrently
from worktreed.server.connection import Connection
from worktreed.server.limits import MAX_SUBSCRIPTIONS
from worktreed.status.subscription_view import WatchedWorktree, read_watched_worktrees
from worktreed.verdict.context import VerdictRequest

# Processes come and go, and branches grow stale, with no event.
_TICK_S = 1
# With no sign of news, it waits this many times as long as a look takes.
_IDLE_FACTOR, _MAX_IDLE_S = 200, 10
_SETTLE_S = 0.02
# Between two looks it rests this many times as long as one took, so a burst is a few messages.
_REST_FACTOR = 5
_MIN_REST_S, _MAX_REST_S = 0.05, 10
_EVERY_REPOSITORY = ""


class _Feed:
    def __init__(self, session: RequestContext, git_dir: str, path: str) -> None:
        self._session, self._git_dir, self.path = session, git_dir, path
        self._changed = Wakeup()
        self._rules: tuple[Rule, ...] = KNOWN
        self._agents: dict[int, str] = {}
        self._due = 0.0
        self.worktrees: list[WatchedWorktree] = []
        self.problem: str | None = None

    async def read(self) -> None:
        session, began = self._session, time.monotonic()
        try:
            repo = await session.source.open(await session.git(), self.path)
            if repo.here.common_dir != self._git_dir:
                raise operational(f"{self.path} is no longer that repository", "")
            self._rules = rules_from(await repo.config())
            self._agents = self._find_agents()
            question = VerdictRequest(self.path, session.caller, tasks=session.tasks)
            self.worktrees, self.problem = (
                await read_watched_worktrees(repo, question, self._changed),
                None,
            )
        except Exception as error:
            log_error("subscription", error, path=self.path)
            self.worktrees = []
            self.problem = as_reported_failure(error, "subscribe").message
        cost = time.monotonic() - began
        self._due = began + min(cost * _IDLE_FACTOR, _MAX_IDLE_S)

    def _find_agents(self) -> dict[int, str]:
        return Census((), self._rules, self._session.caller).agent_directories()

    async def _wait_for_news(self) -> None:
        while True:
            with anyio.move_on_after(_TICK_S) as tick:
                await self._changed.wait()
            if not tick.cancelled_caught:
                await anyio.sleep(_SETTLE_S)
                return
            if time.monotonic() > self._due or self._find_agents() != self._agents:
                return

    async def run(self, connection: Connection, *, is_new: bool = False) -> None:
        while True:
            if not is_new:
                await self._wait_for_news()
            is_new, began, problem = False, time.monotonic(), self.problem
            before = {each.path: each.without_age() for each in self.worktrees}
            await self.read()
            rest = (time.monotonic() - began) * _REST_FACTOR
            changed = [
                w.path for w in self.worktrees if before.pop(w.path, None) != w.without_age()
            ]
            if changed or before or problem != self.problem:
                news = Changed(self.path, self.worktrees, changed, list(before), self.problem)
                connection.notify("changed", news)
                await connection.flush()
            await anyio.sleep(min(max(rest, _MIN_REST_S), _MAX_REST_S))


async def subscribe(
    connection: Connection, session: RequestContext, params: SubscribeParams
) -> SubscribeResult:
    if params.path is None:
        key, paths = _EVERY_REPOSITORY, {e.git_dir: e.path for e in session.registry.entries()}
    else:
        repo = await session.open(params.path)
        key, paths = repo.here.common_dir, {repo.here.common_dir: await main_path(repo)}
    if key not in connection.subscriptions and len(connection.subscriptions) >= MAX_SUBSCRIPTIONS:
        hint = "unsubscribe from some, or leave `path` out to have every repository"
        raise operational(f"a connection may have {MAX_SUBSCRIPTIONS} subscriptions", hint)
    feeds = {git_dir: _Feed(session, git_dir, path) for git_dir, path in paths.items()}
    await map_concurrently(_Feed.read, list(feeds.values()))

    _cancel(connection, [key])
    connection.subscribed_by[key] = params.path
    scope = connection.subscriptions[key] = anyio.CancelScope()
    connection.after_reply(partial(_serve, connection, session, feeds, scope, not key))
    return SubscribeResult(
        worktrees=[each for feed in feeds.values() for each in feed.worktrees],
        problems={feed.path: feed.problem for feed in feeds.values() if feed.problem},
    )


async def _serve(
    connection: Connection,
    session: RequestContext,
    feeds: dict[str, _Feed],
    whole: anyio.CancelScope,
    follows_registry: bool,
) -> None:
    scopes: dict[str, anyio.CancelScope] = {}

    async def run(feed: _Feed, scope: anyio.CancelScope, is_new: bool) -> None:
        with scope:
            follow = partial(feed.run, connection, is_new=is_new)
            await restart_on_error("subscription", follow, path=feed.path)
        gone = [each.path for each in feed.worktrees]
        connection.notify("changed", Changed(feed.path, [], [], gone, None))

    with whole:
        async with anyio.create_task_group() as tasks:

            def start(git_dir: str, feed: _Feed, *, is_new: bool) -> None:
                scopes[git_dir] = anyio.CancelScope()
                tasks.start_soon(run, feed, scopes[git_dir], is_new)

            for git_dir, feed in feeds.items():
                start(git_dir, feed, is_new=False)
            # A client that has only closed its sending half, as socat does, is still listening.
            while not connection.is_gone():
                await anyio.sleep(_TICK_S)
                with error_boundary("registry"):
                    entries = session.registry.entries() if follows_registry else []
                    for entry in (each for each in entries if each.git_dir not in scopes):
                        start(entry.git_dir, _Feed(session, entry.git_dir, entry.path), is_new=True)
                    if follows_registry:
                        for git_dir in scopes.keys() - {entry.git_dir for entry in entries}:
                            scopes.pop(git_dir).cancel()
            whole.cancel()


def _cancel(connection: Connection, keys: list[str]) -> int:
    scopes = [scope for key in keys if (scope := connection.subscriptions.pop(key, None))]
    for key in keys:
        connection.subscribed_by.pop(key, None)
    for scope in scopes:
        scope.cancel()
    return len(scopes)


async def unsubscribe(
    connection: Connection, session: RequestContext, params: SubscribeParams
) -> UnsubscribeResult:
    if params.path is None:
        return UnsubscribeResult(_cancel(connection, list(connection.subscriptions)))
    # The worktree that it was named by may be gone.
    if keys := [key for key, path in connection.subscribed_by.items() if path == params.path]:
        return UnsubscribeResult(_cancel(connection, keys))
    repo = await session.source.open(await session.git(), params.path)
    return UnsubscribeResult(_cancel(connection, [repo.here.common_dir]))
