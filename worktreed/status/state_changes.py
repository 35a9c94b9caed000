"""Wakes `wait` when a session starts, ends, moves or changes its state.

In the daemon, a hook announces its change to the tasks of the same process. Any other process
learns of it from a file event in the folder of the stored sessions.
"""

import math
import os

import anyio

from worktreed.agents.live_sessions import session_whereabouts
from worktreed.agents.session_changes import announce_session_change, listen_for_session_changes
from worktreed.agents.sessions import sessions_dir
from worktreed.base.error_boundaries import error_boundary
from worktreed.base.paths import state_dir
from worktreed.base.tasks import Wakeup, read_in_thread

# An agent confirms a new state in its own files only after its hook has run. So after an event the
# states are read again, with pauses that double from the first of these times up to the second.
_FIRST_PAUSE_S, _LAST_PAUSE_S = 0.05, 0.4
_FILE_EVENT_DELAY_MS = 20


class StateChanges:
    """Waits until the sessions differ from how they were at the last call of `mark`."""

    def __init__(self) -> None:
        self._wakeup, self._pause_s = Wakeup(), _FIRST_PAUSE_S
        self._marked: object = None
        listen_for_session_changes(self._wakeup)

    async def mark(self) -> None:
        self._marked = await read_in_thread(session_whereabouts)

    async def wait(self) -> None:
        # Most events are of tool calls, which change no state and must cost no scan of processes.
        while True:
            pause_s = self._pause_s if self._pause_s <= _LAST_PAUSE_S else math.inf
            with anyio.move_on_after(pause_s) as pause:
                await self._wakeup.wait()
            self._pause_s = 2 * pause_s if pause.cancelled_caught else _FIRST_PAUSE_S
            if await read_in_thread(session_whereabouts) != self._marked:
                return


async def announce_changes_of_other_processes(stop: anyio.Event) -> None:
    """Announce each write to the stored sessions, until `stop` is set. A failure is only logged."""
    # This import is late because every other command would pay for it too.
    import watchfiles

    with error_boundary("wait.watching"):
        for folder in (state_dir(), sessions_dir()):
            os.makedirs(folder, 0o700, exist_ok=True)
        async for _changes in watchfiles.awatch(
            sessions_dir(),
            watch_filter=None,
            debounce=_FILE_EVENT_DELAY_MS,
            step=_FILE_EVENT_DELAY_MS,
            stop_event=stop,
            recursive=False,
        ):
            announce_session_change()
