"""What the daemon says about itself. The methods that return these live in the server."""

from typing import Annotated

from worktreed.api.method import Params
from worktreed.base.wire import Model, about
from worktreed.status.subscription_view import WatchedWorktree
from worktreed.tracking.facts import TreeReport

RequestId = str | int | float | None


class WatchedRepo(Model):
    path: str
    git_dir: str
    # None until something is asked about it.
    watcher: str | None
    worktrees: list[TreeReport]


class DaemonStatus(Model):
    pid: int
    version: str
    build: str
    socket: str
    log: str
    uptime_seconds: int
    repos: list[WatchedRepo]
    # Whether systemd handed it its socket.
    activated: bool = False
    watches: int = 0
    # Null without inotify.
    max_watches: int | None = None


class StopResult(Model):
    pid: int


class SubscribeParams(Params):
    path: str | None = None


class SubscribeResult(Model):
    worktrees: list[WatchedWorktree]
    # By repository, why it cannot be read.
    problems: dict[str, str]


class UnsubscribeResult(Model):
    ended: int


class Changed(Model):
    """A subscribed repository's worktrees, with the paths of those that changed or went."""

    repo: str
    worktrees: list[WatchedWorktree]
    changed: list[str]
    removed: list[str]
    problem: str | None


class Progress(Model):
    """A step of a long change."""

    method: str
    message: str
    id: Annotated[RequestId, about("The id of the request; null if that was a notification.")]
