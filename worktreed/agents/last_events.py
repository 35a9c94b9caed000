"""Remembers when each checkout last had an event from a session that has since ended or left.

Without this, a worktree's last activity would go back in time when its agent quits. The times are
in one small file, and losing it loses no work. Everything here does blocking I/O.
"""

from collections.abc import Mapping

from worktreed.base.atomic_write import write_own_file
from worktreed.base.file_cache import FileCache
from worktreed.base.paths import read_bytes, state_dir
from worktreed.base.wire import from_json, to_json

_MAX_CHECKOUTS = 1000

_cache = FileCache[dict[str, float]](lambda path, _: from_json(read_bytes(path), dict[str, float]))


def _path() -> str:
    return f"{state_dir()}/last-agent-events.json"


def remembered_events() -> Mapping[str, float]:
    """Map each git directory to the time of its event, in seconds since the epoch."""
    return _cache.get(_path()) or {}


def keep_latest(times: dict[str, float], more: Mapping[str, float]) -> None:
    for git_dir, time in more.items():
        times[git_dir] = max(time, times.get(git_dir, 0))


def remember_events(times: Mapping[str, float]) -> None:
    """Add these times, and drop the oldest. The caller holds the lock of the sessions folder."""
    if times:
        keep_latest(merged := dict(remembered_events()), times)
        newest = sorted(merged.items(), key=lambda item: item[1])[-_MAX_CHECKOUTS:]
        write_own_file(_path(), to_json(dict(newest)).encode(), durable=False)
        _cache.forget(_path())
