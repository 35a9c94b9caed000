"""Follows the daemon's subscription for `watch`, across restarts of the daemon."""

import contextlib
import time
from collections.abc import Iterator
from typing import Literal

from worktreed.cli import daemon_control
from worktreed.client import Client, RawEvent, Unreachable

_RETRY_S = 0.25
_IDLE_S = 1

# None stands for a while in which nothing happened.
Event = RawEvent | Literal["disconnected"] | None


def follow_events(path: str | None) -> Iterator[Event]:
    """Yield the subscription's events for ever, connecting again whenever the daemon goes away.

    A daemon is started only once, because one that has been stopped was stopped on purpose.
    """
    daemon_control.ensure_this_build()
    while True:
        was_connected = False
        with contextlib.suppress(Unreachable), Client() as client:
            for event in client.subscribe_raw(path, idle_s=_IDLE_S):
                if event and event.kind == "state" and path and event.fields["worktrees"]:
                    # Use the repository's path from now on. The worktree that `watch` was started
                    # in may be gone by the next connection.
                    path = event.fields["worktrees"][0]["repo"]
                was_connected = was_connected or event is not None
                yield event
        yield "disconnected" if was_connected else None
        time.sleep(_RETRY_S)
