"""Defines the params, results and notifications of the methods that only the daemon has.

These are `daemon.*` and the subscriptions. Their handlers are in server/handlers.py.
"""

from typing import Annotated

from worktreed.api.method import CallerParams, PrParam
from worktreed.base.wire import Model, about
from worktreed.status.subscription_view import WatchedWorktree
from worktreed.tracking.repo import TreeReport

RequestId = str | int | float | None


class WatchedRepo(Model):
    """A repository that is registered, or that the daemon is watching."""

    path: Annotated[
        str,
        about(
            "The absolute path of the main checkout, or of the git directory if the repository is "
            "bare or is not registered."
        ),
    ]
    git_dir: Annotated[
        str, about("The absolute path of the git directory that all its worktrees share.")
    ]
    watcher: Annotated[
        str | None,
        about(
            "The source of file events: `inotify`, `fsmonitor`, `watchfiles` or "
            "`watchfiles (polling)`. It is null while the repository is not watched, as before the "
            "first request about it."
        ),
    ]
    worktrees: Annotated[
        list[TreeReport], about("The state of the cache for each worktree that has one.")
    ]


class DaemonStatus(Model):
    """The running daemon."""

    pid: Annotated[int, about("The daemon's process id.")]
    version: Annotated[str, about("The daemon's version of worktreed.")]
    build: Annotated[
        str,
        about(
            "An id for the installation that the daemon was started from. Reinstalling changes it, "
            "even if the version stays the same."
        ),
    ]
    socket: Annotated[str, about("The path of the socket on which the daemon listens.")]
    log: Annotated[str, about("The path of the daemon's log file.")]
    uptime_seconds: Annotated[int, about("The time since the daemon started, in seconds.")]
    repos: Annotated[
        list[WatchedRepo],
        about("The repositories that are registered or being watched, and still exist."),
    ]
    activated: Annotated[bool, about("True if systemd passed the daemon its socket.")] = False
    watches: Annotated[
        int, about("The number of inotify watches in use. It is 0 if inotify is not used.")
    ] = 0
    max_watches: Annotated[
        int | None,
        about(
            "The number of inotify watches that the daemon allows itself, or null if inotify is "
            "not used."
        ),
    ] = None


class StopResult(Model):
    """The confirmation that the daemon has begun to stop."""

    pid: Annotated[
        int,
        about("The daemon's process id. The process exits once its running changes have finished."),
    ]


class SubscribeParams(CallerParams):
    """The params of `subscribe` and `unsubscribe`."""

    path: Annotated[
        str | None,
        about(
            "An absolute path anywhere in the repository. If null, `subscribe` follows every "
            "registered repository, including those registered later, and `unsubscribe` ends all "
            "of this connection's subscriptions."
        ),
    ] = None
    pr: PrParam = None


class SubscribeResult(Model):
    """The state of the subscribed repositories when the subscription begins."""

    worktrees: Annotated[
        list[WatchedWorktree],
        about("The worktrees of every subscribed repository that could be read."),
    ]
    problems: Annotated[
        dict[str, str],
        about(
            "The reason why each of the other repositories could not be read, keyed by the path of "
            "its main checkout."
        ),
    ]


class UnsubscribeResult(Model):
    """What `unsubscribe` did."""

    ended: Annotated[
        int, about("The number of subscriptions that were ended, which is 0 if none matched.")
    ]


class Changed(Model):
    """A notification that a subscribed repository has changed, with its current worktrees."""

    repo: Annotated[
        str,
        about(
            "The absolute path of the repository's main checkout, or of the repository itself if "
            "it is bare."
        ),
    ]
    worktrees: Annotated[
        list[WatchedWorktree],
        about(
            "All the repository's worktrees, changed or not. The list is empty if `problem` is "
            "set, or if the repository was unregistered during a subscription to all repositories."
        ),
    ]
    changed: Annotated[
        list[str],
        about(
            "The paths of the worktrees that are new or differ from the previous message. A "
            "difference in `ageSeconds` alone does not count."
        ),
    ]
    removed: Annotated[
        list[str],
        about("The paths of the worktrees that the previous message had and this one lacks."),
    ]
    problem: Annotated[
        str | None, about("The reason why the repository cannot be read, or null if it can.")
    ]


class Progress(Model):
    """A notification of one step of a running method."""

    method: Annotated[str, about("The name of the running method.")]
    message: Annotated[
        str,
        about(
            "The step, for a person to read. A method that fails or is cancelled also sends its "
            "warnings this way, each starting with `warning: `."
        ),
    ]
    id: Annotated[RequestId, about("The id of the request; null if that was a notification.")]
