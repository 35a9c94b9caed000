"""Reads limits and thresholds from the environment, where each is named WORKTREED_<NAME>."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from worktreed.base.errors import operational_failure

Count = Annotated[int, msgspec.Meta(ge=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Tuning(msgspec.Struct, frozen=True, rename=lambda name: f"WORKTREED_{name.upper()}"):
    """The limits and their defaults. docs/configuration.md describes each one."""

    watcher: Literal["auto", "inotify", "fsmonitor", "watchfiles"] = "auto"
    max_watches: Count | None = None
    # Below this many tracked files, a full `git status` is as quick as one of the changed paths
    # alone.
    partial_files: Count = 1000
    recheck_seconds: Seconds = 300
    # A worktree that has had no request for this long may lose its watches to another worktree.
    idle_seconds: Seconds = 60
    git_timeout: Seconds = 60
    fsmonitor_timeout: Seconds = 2
    fetch_timeout: Seconds = 15
    forge_timeout: Seconds = 10
    task_timeout: Seconds = 2
    hook_timeout: Seconds = 4
    notify_timeout: Seconds = 30
    install_jobs: Annotated[int, msgspec.Meta(ge=1)] = 8
    install_timeout: Seconds = 1800
    log_bytes: Count = 5_000_000


def read_tuning(env: Mapping[str, str]) -> Tuning:
    variables = {
        name: value for name, value in env.items() if name.startswith("WORKTREED_") and value
    }
    try:
        return msgspec.convert(variables, Tuning, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise operational_failure(
            f"bad setting in the environment: {error}", "correct or unset that variable"
        ) from None
