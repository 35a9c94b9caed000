"""Provides error boundaries for background work, which has no caller to report an error to.

An error boundary is a block that logs any error and then lets the task continue. An error that
escapes a task ends its whole task group, and the daemon with it, so all background work runs inside
a boundary.

A `Failure` or an `OSError` is caused by the environment, and is logged as `<name>.failed`. Any
other error is a bug, and is logged as `<name>.crashed` with its traceback. A boundary does not
catch cancellation.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

import anyio

from worktreed.base.errors import Failure, describe
from worktreed.base.logs import log

_MIN_RESTART_PAUSE_S, _MAX_RESTART_PAUSE_S = 0.5, 30
# An error that keeps recurring is logged only once in this time. Otherwise its lines would rotate
# everything else out of the log.
_REPEAT_AFTER_S = 60
_MAX_REMEMBERED_ERRORS = 256
_logged_at: dict[str, float] = {}


@contextlib.contextmanager
def error_boundary(name: str, **fields: object) -> Iterator[None]:
    """Log any error of the block, with these fields, and go on after the block."""
    try:
        yield
    except Exception as error:
        log_error(name, error, **fields)


async def run_periodically(
    name: str, period_s: float, work: Callable[[], Awaitable[object]], **fields: object
) -> None:
    """Wait `period_s`, run `work`, and repeat until cancelled, whether or not `work` failed."""
    while True:
        await anyio.sleep(period_s)
        with error_boundary(name, **fields):
            await work()


async def restart_on_error(
    name: str, work: Callable[[], Awaitable[object]], **fields: object
) -> None:
    """Run `work` until it returns. The pause before a restart doubles while it keeps failing."""
    pause_s = _MIN_RESTART_PAUSE_S
    while True:
        started_at = time.monotonic()
        with error_boundary(name, **fields):
            await work()
            return
        if time.monotonic() - started_at > _MAX_RESTART_PAUSE_S:
            pause_s = _MIN_RESTART_PAUSE_S
        await anyio.sleep(pause_s)
        pause_s = min(pause_s * 2, _MAX_RESTART_PAUSE_S)


def log_error(name: str, error: BaseException, **fields: object) -> None:
    """Log an error as a boundary does, for code that also has to react to the error."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            log_error(name, member, **fields)
    elif _was_just_logged(f"{name} {fields} {type(error)} {error}"):
        return
    elif isinstance(error, Failure | OSError):
        log.warning(f"{name}.failed", cause=describe(error), **fields)
    else:
        log.error(f"{name}.crashed", exc_info=error, **fields)


def _was_just_logged(description: str) -> bool:
    now = time.monotonic()
    if description in _logged_at and now - _logged_at[description] < _REPEAT_AFTER_S:
        return True
    if len(_logged_at) >= _MAX_REMEMBERED_ERRORS:
        _logged_at.clear()
    _logged_at[description] = now
    return False
