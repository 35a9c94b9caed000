"""Tells the tasks of this process when one of its hooks has changed the stored sessions.

A hook that ran without the daemon changes them in another process, and an agent can end without any
hook. So a listener must also compare `session_whereabouts` now and then.
"""

import weakref

from worktreed.base.tasks import Wakeup

_listeners: weakref.WeakSet[Wakeup] = weakref.WeakSet()


def listen_for_session_changes(wakeup: Wakeup) -> None:
    """Wake `wakeup` after each change, until it is garbage collected."""
    _listeners.add(wakeup)


def announce_session_change() -> None:
    for listener in _listeners:
        listener.wake()
