"""Follows the daemon's subscription for `watch`, across restarts of the daemon."""

import contextlib
import subprocess
import time
from collections.abc import Iterator, Mapping
from typing import Literal

from worktreed.cli import daemon_control
from worktreed.client import Client, RawEvent, Unreachable
from worktreed.worktrees import settings

_RETRY_S = 0.25
_IDLE_S = 1

# None stands for a while in which nothing happened.
Event = RawEvent | Literal["disconnected"] | None


def follow_events(path: str | None, env: Mapping[str, str], pr: bool | None) -> Iterator[Event]:
    """Yield the subscription's events for ever, connecting again whenever the daemon goes away.

    A daemon is started only once, because one that has been stopped was stopped on purpose.
    """
    daemon_control.ensure_this_build()
    # The environment has the user's login. It is sent only if it is needed, because a subscriber
    # that sends one shares no work with the others.
    more_params: dict[str, object] = {} if pr is None else {"pr": pr}
    if _shows_pull_requests(path, env) if pr is None else pr:
        more_params["callerEnv"] = dict(env)
    while True:
        was_connected = False
        with contextlib.suppress(Unreachable), Client() as client:
            for event in client.subscribe_raw(path, idle_s=_IDLE_S, more_params=more_params):
                if event and event.kind == "state" and path and event.fields["worktrees"]:
                    # Use the repository's path from now on. The worktree that `watch` was started
                    # in may be gone by the next connection.
                    path = event.fields["worktrees"][0]["repo"]
                was_connected = was_connected or event is not None
                yield event
        yield "disconnected" if was_connected else None
        time.sleep(_RETRY_S)


def _shows_pull_requests(path: str | None, env: Mapping[str, str]) -> bool:
    argv = ["git", "-C", path or ".", "config", "--type=bool", settings.PULL_REQUESTS.key]
    # The subscription reports a missing git or repository.
    with contextlib.suppress(OSError, ValueError):
        return subprocess.run(argv, env=env, capture_output=True, check=False).stdout == b"true\n"
    return False
