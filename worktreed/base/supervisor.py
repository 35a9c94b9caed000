"""Starts and watches over all of the daemon's background work.

The daemon has one Supervisor. Each job gets its own task and its own error boundary, so a job that
fails or hangs neither ends the daemon nor holds up another job. The `name` and `fields` of a job
appear in the log when it fails.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from anyio.abc import TaskGroup

from worktreed.base.error_boundaries import error_boundary, restart_on_error, run_periodically
from worktreed.base.logs import clear_log_context

Job = Callable[[], Awaitable[object]]


class Supervisor:
    """Runs each background job in one task group, so that all can be cancelled together."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks

    def run_once(self, name: str, job: Job, **fields: object) -> None:
        """Start a job that is not tried again if it fails."""

        async def run() -> None:
            # A task inherits the context of the request that started it, but outlives that request.
            clear_log_context()
            with error_boundary(name, **fields):
                await job()

        self._tasks.start_soon(run)

    def run_until_done(self, name: str, job: Job, **fields: object) -> None:
        """Start a job that is restarted, after a pause, each time that it fails."""
        self.run_once(name, partial(restart_on_error, name, job, **fields))

    def run_periodically(self, name: str, period_s: float, job: Job, **fields: object) -> None:
        """Start a job that runs again `period_s` after each run, whether or not that run failed."""
        self.run_once(name, partial(run_periodically, name, period_s, job, **fields))

    def cancel_all(self) -> None:
        self._tasks.cancel_scope.cancel()
