"""The settings that bound snapshots."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from worktreed.base.errors import Failure
from worktreed.git.config import Config, bad_setting, days_setting

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmg])i?)?b?")
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_TOTAL = "worktreed.snapshotTotalSize"


@dataclass(frozen=True, slots=True)
class Limits:
    file_bytes: int = 10 << 20
    keep_s: float = 7 * 86400
    total_bytes: int = 1 << 30
    # One repository's own setting must not evict the snapshots of the others.
    total_is_for_this_repo: bool = False


def are_enabled(config: Config) -> bool:
    return config.get("worktreed.snapshots") is None or config.is_true("worktreed.snapshots")


def limits_from(config: Config, problems: list[str] | None = None) -> Limits:
    """A bad setting is noted and passed over: it must not leave work unsaved."""
    usual = Limits()

    def read(parse: Callable[[Config, str], float | None], key: str, default: float) -> float:
        try:
            return default if (value := parse(config, key)) is None else value
        except Failure as failure:
            if problems is not None:
                problems.append(f"{failure.message}; the default is used")
            return default

    return Limits(
        file_bytes=int(read(_size_setting, "worktreed.snapshotFileSize", usual.file_bytes)),
        keep_s=read(days_setting, "worktreed.snapshotDays", usual.keep_s),
        total_bytes=int(read(_size_setting, _TOTAL, usual.total_bytes)),
        total_is_for_this_repo=_TOTAL.lower() in config.shared,
    )


def _size_setting(config: Config, key: str) -> float | None:
    if not (given := config.get(key)):
        return None
    if not (match := _SIZE.fullmatch(given.strip().lower())):
        raise bad_setting(key, given, "a size, such as 10m or 1g")
    return float(match[1]) * _UNITS[match[2]]
