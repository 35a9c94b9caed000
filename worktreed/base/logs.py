"""Writes the log, which has one JSON object on each line.

The daemon shares the log file with the commands that run in their own process, without a daemon.
Most of those log only with `log_soon`, so structlog, which is slow to import, is loaded when `log`
is first used.
"""

import asyncio
import contextlib
import contextvars
import fcntl
import functools
import json
import logging
import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from worktreed.base.paths import state_dir

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_MAX_OLD_FILES = 3
_MAX_DEFERRAL_S, _MAX_DEFERRED = 0.02, 16
# This list holds the context, event, time and fields of each line that `log_soon` has deferred.
_deferred: list[tuple[Mapping[str, object], str, float, dict[str, object]]] = []
# These are the fields that every line of the current task carries. A value is never changed in
# place, so a deferred line can keep it.
_context = contextvars.ContextVar[Mapping[str, object]]("log context")


class _LateLogger:
    """Stands for structlog's logger, which it loads when the first line is logged."""

    def __getattr__(self, level: str) -> Any:
        return getattr(load_logger(), level)


log = cast("FilteringBoundLogger", _LateLogger())


def bind_log_context(**fields: object) -> None:
    """Add the fields to every later line of the current task. The next request overwrites them."""
    _context.set({**_context.get({}), **fields})


def clear_log_context() -> None:
    _context.set({})


def log_path() -> str:
    return os.path.join(state_dir(), "worktreed.log")


def log_soon(event: str, **fields: object) -> None:
    """Log a line after the reply has been sent, with the time and context of this call.

    Use this where a request is answered from the cache, because such an answer takes only about as
    long as writing two log lines.
    """
    _deferred.append((_context.get({}), event, time.time(), fields))
    if len(_deferred) == 1:
        asyncio.get_running_loop().call_later(_MAX_DEFERRAL_S, flush_log)
    elif len(_deferred) == _MAX_DEFERRED:
        asyncio.get_running_loop().call_soon(flush_log)


def flush_log() -> None:
    """Write the lines that `log_soon` has deferred, in one system call."""
    lines = []
    for bound, event, logged_at, fields in _deferred:
        timestamp = f"{_iso_second(int(logged_at))}.{int(logged_at % 1 * 1e6):06}Z"
        line = {**bound, **fields, "event": event, "level": "info", "time": timestamp}
        # Such a line has no exception and already has its time, so it only needs encoding.
        lines.append(_encode(line))
    _deferred.clear()
    if lines:
        _file.write("\n".join(lines))


@functools.lru_cache(1)
def _iso_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


class _SharedLogFile:
    """Appends to the log file and rotates it, while other processes do the same.

    The standard library's rotating handler does not fit, because it assumes a single writing
    process.
    """

    def __init__(self) -> None:
        self._path, self._max_bytes = "", 0
        self._fd: int | None = None

    def start(self, path: str, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes

    def write(self, line: str) -> None:
        # Errors are ignored, as on a full disk or in a sandbox, because an answer matters more than
        # its log line.
        with contextlib.suppress(OSError):
            if self._fd is not None:
                self._close_if_spent(self._fd)
            if self._fd is None:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                # The open must not wait, in case a pipe has taken the log's place.
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
                self._fd = os.open(self._path, flags, 0o600)
            os.write(self._fd, line.encode() + b"\n")

    debug = info = warning = error = exception = write

    def _close_if_spent(self, fd: int) -> None:
        """Close the file if it is full or has been deleted, and rotate a file that is full."""
        opened = os.fstat(fd)
        if opened.st_nlink and opened.st_size < self._max_bytes:
            return
        self._fd = None
        with open(fd, "wb"), contextlib.suppress(FileNotFoundError, BlockingIOError):
            # Only the process that locks the full file while it still has the log's name rotates
            # it.
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(opened, os.stat(self._path)):
                for age in range(_MAX_OLD_FILES - 1, 0, -1):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(f"{self._path}.{age}", f"{self._path}.{age + 1}")
                os.replace(self._path, f"{self._path}.1")


_file = _SharedLogFile()


# `json.dumps` would build a new encoder for each line.
_encode = json.JSONEncoder(default=str).encode


def start_logging(max_bytes: int) -> None:
    _file.start(log_path(), max_bytes)


@functools.cache
def load_logger() -> "FilteringBoundLogger":
    """Import structlog, and return the logger that writes to the log file."""
    # structlog imports rich if it can, for a renderer that we never use. That import is slower than
    # structlog's own, so rich is hidden meanwhile.
    rich = sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    try:
        import structlog
    finally:
        if rich is None:
            sys.modules.pop("rich", None)
    logger = structlog.wrap_logger(
        _file,
        processors=[
            lambda _logger, _level, line: {**_context.get({}), **line},
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.JSONRenderer(lambda line, **_options: _encode(line)),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    )
    return cast("FilteringBoundLogger", logger.bind())
