"""Implements `subscribe` and `unsubscribe`, and sends subscribers their `changed` notifications.

Each repository of each subscription has a task. The task takes the next reading (the repository's
state at one moment) from the feed that all subscribers share, compares it with what it last sent,
and sends the result. Nothing is queued, so a subscriber that stops reading holds up only its own
task, and later gets the state as it is by then.
"""

from functools import partial

import anyio

from worktreed.agents.caller import Caller
from worktreed.api.daemon import Changed, SubscribeParams, SubscribeResult, UnsubscribeResult
from worktreed.api.daemon_services import Services
from worktreed.api.request_context import RequestContext, main_path
from worktreed.api.subscription_feed import Reading, RepoFeed
from worktreed.base.error_boundaries import error_boundary, restart_on_error
from worktreed.base.errors import operational_failure
from worktreed.base.tasks import map_concurrently
from worktreed.base.wire import to_json
from worktreed.server.connection import Connection
from worktreed.server.limits import MAX_SUBSCRIPTIONS
from worktreed.status.subscription_view import View, WatchedWorktree

# This is how often a subscription checks for a closed connection and for a changed registry.
_CHECK_EVERY_S = 1
_EVERY_REPOSITORY = ""


class _Follower:
    """What one subscriber has been told about one repository."""

    def __init__(self, feed: RepoFeed, caller: Caller, current_git_dir: str | None = None) -> None:
        self._feed, self._caller, self.path = feed, caller, feed.path
        self._current_git_dir = current_git_dir
        self._seen: Reading | None = None
        self._view = View()
        self.problem: str | None = None

    @property
    def worktrees(self) -> list[WatchedWorktree]:
        return self._view.worktrees()

    async def advance(self) -> None:
        """Read the repository now if this is the first time, or else wait for the next reading."""
        feed = self._feed
        self._seen = await (feed.reading_after(self._seen) if self._seen else feed.read_now())
        view, self.problem = await self._seen.view_for(self._caller)
        self._view = view.seen_from(self._current_git_dir)

    async def send_changes(self, connection: Connection) -> None:
        while True:
            before, problem = self._rows_by_path(), self.problem
            await self.advance()
            now = self._rows_by_path()
            changed = [
                path
                for path, row in now.items()
                if (old := before.get(path)) is not row and old != row
            ]
            removed = [path for path in before if path not in now]
            if changed or removed or problem != self.problem:
                connection.send_json(self._notification(changed, removed))
                await connection.flush()

    def _rows_by_path(self) -> dict[str, WatchedWorktree]:
        return {each.without_age.path: each.without_age for each in self._view.rows}

    def _notification(self, changed: list[str], removed: list[str]) -> str:
        """Return the text of a `changed` notification, from rows that are already encoded."""
        params = Changed(self.path, [], changed, removed, self.problem)
        message = to_json({"jsonrpc": "2.0", "method": "changed", "params": params})
        # A quote inside a JSON string is escaped, so this text can only be the member itself.
        return message.replace('"worktrees":[]', f'"worktrees":{self._view.json()}')


async def subscribe(
    services: Services, connection: Connection, context: RequestContext, params: SubscribeParams
) -> SubscribeResult:
    current = None
    if params.path is None:
        key, paths = _EVERY_REPOSITORY, {e.git_dir: e.path for e in context.registry.entries()}
    else:
        repo = await context.open(params.path)
        key, paths = repo.here.common_dir, {repo.here.common_dir: await main_path(repo)}
        current = repo.here.git_dir
    if key not in connection.subscriptions and len(connection.subscriptions) >= MAX_SUBSCRIPTIONS:
        hint = "unsubscribe from some, or leave `path` out to have every repository"
        raise operational_failure(f"a connection may have {MAX_SUBSCRIPTIONS} subscriptions", hint)
    followers = {
        git_dir: _Follower(
            services.feed_for(context, git_dir, path, params.pr), context.caller, current
        )
        for git_dir, path in paths.items()
    }
    await map_concurrently(_Follower.advance, list(followers.values()))

    _cancel(connection, [key])
    connection.subscription_paths[key] = params.path
    scope = connection.subscriptions[key] = anyio.CancelScope()
    follows_registry = key == _EVERY_REPOSITORY
    connection.after_reply(
        partial(
            _serve, services, connection, context, followers, scope, follows_registry, params.pr
        )
    )
    return SubscribeResult(
        worktrees=[worktree for each in followers.values() for worktree in each.worktrees],
        problems={each.path: each.problem for each in followers.values() if each.problem},
    )


async def _serve(
    services: Services,
    connection: Connection,
    context: RequestContext,
    followers: dict[str, _Follower],
    subscription: anyio.CancelScope,
    follows_registry: bool,
    pr: bool | None,
) -> None:
    scopes: dict[str, anyio.CancelScope] = {}

    async def follow(follower: _Follower, scope: anyio.CancelScope) -> None:
        with scope:
            send_changes = partial(follower.send_changes, connection)
            await restart_on_error("subscription", send_changes, path=follower.path)
        # Only a repository that was unregistered gets here.
        gone = [each.path for each in follower.worktrees]
        connection.notify("changed", Changed(follower.path, [], [], gone, None))

    with subscription:
        async with anyio.create_task_group() as tasks:

            def start(git_dir: str, follower: _Follower) -> None:
                scopes[git_dir] = anyio.CancelScope()
                tasks.start_soon(follow, follower, scopes[git_dir])

            def follow_registry() -> None:
                paths = {each.git_dir: each.path for each in context.registry.entries()}
                for git_dir, path in paths.items():
                    if git_dir not in scopes:
                        feed = services.feed_for(context, git_dir, path, pr)
                        start(git_dir, _Follower(feed, context.caller))
                for git_dir in scopes.keys() - paths.keys():
                    scopes.pop(git_dir).cancel()

            while followers:
                start(*followers.popitem())
            # A client that has closed only its sending half, as socat does, is still listening.
            while not connection.is_disconnected():
                # All subscriptions wake together, which costs less than one after another.
                await anyio.sleep(_CHECK_EVERY_S - anyio.current_time() % _CHECK_EVERY_S)
                if follows_registry:
                    with error_boundary("registry"):
                        follow_registry()
            subscription.cancel()


def _cancel(connection: Connection, keys: list[str]) -> int:
    scopes = [scope for key in keys if (scope := connection.subscriptions.pop(key, None))]
    for key in keys:
        connection.subscription_paths.pop(key, None)
    for scope in scopes:
        scope.cancel()
    return len(scopes)


async def unsubscribe(
    connection: Connection, context: RequestContext, params: SubscribeParams
) -> UnsubscribeResult:
    if params.path is None:
        return UnsubscribeResult(_cancel(connection, list(connection.subscriptions)))
    # The worktree whose path began the subscription may be gone, so try that path before git.
    if keys := [key for key, path in connection.subscription_paths.items() if path == params.path]:
        return UnsubscribeResult(_cancel(connection, keys))
    repo = await context.repo_source.open(await context.git(), params.path)
    return UnsubscribeResult(_cancel(connection, [repo.here.common_dir]))
