"""Waiting for what the daemon does with nobody asking."""

import time

from inotify_simple import INotify, flags

from tests.support.processes import DEADLINE_S


def wait_for_change(folder, condition):
    """Return the first true value of `condition`, which is tried after each write in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + DEADLINE_S
    with INotify() as events:
        events.add_watch(folder, flags.MODIFY | flags.CREATE | flags.MOVED_TO | flags.DELETE)
        while not (found := condition()):
            left_ms = int((deadline - time.monotonic()) * 1000)
            assert left_ms > 0, f"it never happened in {folder}"
            events.read(timeout=left_ms)
    return found


def wait_for_log(box, event):
    """The first line of the log with this event."""
    return wait_for_change(box.state, lambda: box.log(event))[0]
