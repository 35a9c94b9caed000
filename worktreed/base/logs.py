"""The log: one JSON object a line, shared by the daemon and by in-process runs."""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import sys
import time
from datetime import UTC, datetime

from worktreed.base.paths import state_dir

# structlog loads rich if it can, for a renderer that we never use, at a fifth of our start-up.
_rich = sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
try:
    import structlog
finally:
    if _rich is None:
        del sys.modules["rich"]

_encode = json.JSONEncoder(default=str).encode
_OLD_FILES = 3
_LONGEST_WAIT_S, _MOST_WAITING = 0.02, 16
_waiting: list[tuple[str, float, dict[str, object]]] = []

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def log_path() -> str:
    return os.path.join(state_dir(), "worktreed.log")


def log_soon(event: str, **fields: object) -> None:
    """For the path of a warm answer, which takes about as long as writing two lines does."""
    _waiting.append((event, time.time(), fields))
    if len(_waiting) == 1:
        asyncio.get_running_loop().call_later(_LONGEST_WAIT_S, flush_log)
    elif len(_waiting) == _MOST_WAITING:
        asyncio.get_running_loop().call_soon(flush_log)


def flush_log() -> None:
    if _waiting:
        records = (
            {**fields, "event": event, "level": "info", "time": _iso(at)}
            for event, at, fields in _waiting
        )
        _file.write("\n".join(map(_encode, records)))
        _waiting.clear()


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


class _SharedLogFile:
    """Appends and rotates. The standard rotating handler assumes a single writing process."""

    def __init__(self) -> None:
        self._path, self._most_bytes = "", 0
        self._fd: int | None = None

    def start(self, path: str, most_bytes: int) -> None:
        self._path, self._most_bytes = path, most_bytes

    def write(self, line: str) -> None:
        # An answer matters more than its log line, as on a full disk or in a sandbox.
        with contextlib.suppress(OSError):
            if self._fd is not None:
                self._close_if_spent(self._fd)
            if self._fd is None:
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                # Non-blocking, in case a pipe has taken the log's place.
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
                self._fd = os.open(self._path, flags, 0o600)
            os.write(self._fd, line.encode() + b"\n")

    debug = info = warning = error = exception = write

    def _close_if_spent(self, fd: int) -> None:
        opened = os.fstat(fd)
        if opened.st_nlink and opened.st_size < self._most_bytes:
            return
        self._fd = None
        with open(fd, "wb"), contextlib.suppress(FileNotFoundError, BlockingIOError):
            # Whoever locks the full file while it still has the log's name rotates it.
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(opened, os.stat(self._path)):
                for age in range(_OLD_FILES - 1, 0, -1):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(f"{self._path}.{age}", f"{self._path}.{age + 1}")
                os.replace(self._path, f"{self._path}.1")


_file = _SharedLogFile()


def start_logging(most_bytes: int) -> None:
    _file.start(log_path(), most_bytes)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            lambda _logger, _level, event: _encode({**event, "time": _iso(time.time())}),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _file,
        cache_logger_on_first_use=True,
    )
