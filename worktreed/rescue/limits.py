"""This module reads the git settings that turn snapshots off and limit their size and age."""

from dataclasses import dataclass
from typing import TypeVar

from worktreed.base.errors import Failure
from worktreed.git.config import Config
from worktreed.worktrees import settings

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class SnapshotLimits:
    """The limits on the snapshots of one repository."""

    # A file that is larger than this is not saved.
    file_bytes: int = settings.SNAPSHOT_FILE_SIZE.default_value
    # A version is kept for this long after it was last seen on disk.
    keep_s: float = settings.SNAPSHOT_RETENTION_S.default_value
    total_bytes: int = settings.SNAPSHOT_TOTAL_SIZE.default_value
    # If the repository sets `total_bytes` itself, the limit counts only that repository's
    # snapshots. One repository's setting must not evict the snapshots of the others.
    total_is_for_this_repo: bool = False


def are_enabled(config: Config) -> bool:
    return settings.SNAPSHOTS.read_or(config, fallback=True)


def limits_from(config: Config, problems: list[str] | None = None) -> SnapshotLimits:
    """Read the limits from git's configuration.

    An invalid setting is described in `problems` and its default is used, so that work is still
    saved.
    """

    def read(setting: settings.Setting[Value]) -> Value:
        try:
            return setting.read(config)
        except Failure as failure:
            if problems is not None:
                problems.append(f"{failure.message}; the default is used")
            return setting.default_value

    return SnapshotLimits(
        file_bytes=read(settings.SNAPSHOT_FILE_SIZE),
        keep_s=read(settings.SNAPSHOT_RETENTION_S),
        total_bytes=read(settings.SNAPSHOT_TOTAL_SIZE),
        total_is_for_this_repo=settings.SNAPSHOT_TOTAL_SIZE.is_set_by_repository(config),
    )
