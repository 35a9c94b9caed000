"""Remembers why a repository's latest notification was not sent, for `doctor` to report.

These functions do blocking I/O.
"""

import contextlib
import time

from worktreed.base.atomic_write import write_own_file
from worktreed.base.error_boundaries import error_boundary, log_error
from worktreed.base.errors import as_reported_failure
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, from_json, to_json

_MAX_AGE_S = 86400


class NotifyFailure(Model):
    """Why a notification was not sent, and what to do about it."""

    time: float
    cause: str
    hint: str


def _path() -> str:
    return f"{state_dir()}/notify-failures.json"


def recent_failures() -> dict[str, NotifyFailure]:
    """Return the failures of the last day, by the repository's common git directory."""
    with contextlib.suppress(OSError, ValueError):
        failures = from_json(read_text(_path()) or "", dict[str, NotifyFailure])
        return {
            k: each for k, each in failures.items() if abs(time.time() - each.time) < _MAX_AGE_S
        }
    return {}


def note_failure(common_dir: str, error: Exception) -> None:
    """Record the error, and log it."""
    failure = as_reported_failure(error, "the notification")
    with error_boundary("notify.recording"), folder_lock(state_dir()):
        failures = recent_failures()
        failures[common_dir] = NotifyFailure(time.time(), failure.message, failure.hint)
        write_own_file(_path(), to_json(failures).encode(), durable=False)
    log_error("notify", error, path=common_dir)


def note_success(common_dir: str) -> None:
    """Forget the failures that `doctor` would report for this repository. The log keeps them."""
    # A failure is filed under the empty name if it came before the repository was known.
    if recent_failures().keys() & (keys := {common_dir, ""}):
        with folder_lock(state_dir()):
            others = {key: each for key, each in recent_failures().items() if key not in keys}
            write_own_file(_path(), to_json(others).encode(), durable=False)
