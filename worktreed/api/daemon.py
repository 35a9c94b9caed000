"""What the daemon says about itself. The methods that return these live in the server."""

from worktreed.base.wire import Model
from worktreed.tracking.facts import TreeReport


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


class Stopping(Model):
    pid: int
