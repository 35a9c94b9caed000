"""Limits and thresholds, each settable as WORKTREED_<NAME> in the environment."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from worktreed.base.errors import operational

Count = Annotated[int, msgspec.Meta(ge=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Tuning(msgspec.Struct, frozen=True, rename=lambda name: f"WORKTREED_{name.upper()}"):
    watcher: Literal["auto", "inotify", "watchfiles"] = "auto"
    max_watches: Count | None = None
    # Below this many tracked files, plain status is as quick as a partial one.
    partial_files: Count = 1000
    recheck_seconds: Seconds = 300
    # How long a worktree must go unasked before it gives up its watches to another.
    idle_seconds: Seconds = 60
    git_timeout: Seconds = 60
    fetch_timeout: Seconds = 15
    task_timeout: Seconds = 2
    hook_timeout: Seconds = 4
    install_jobs: Annotated[int, msgspec.Meta(ge=1)] = 8
    install_timeout: Seconds = 1800
    log_bytes: Count = 5_000_000


def read_tuning(env: Mapping[str, str]) -> Tuning:
    ours = {name: value for name, value in env.items() if name.startswith("WORKTREED_") and value}
    try:
        return msgspec.convert(ours, Tuning, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise operational(
            f"bad setting in the environment: {error}", "correct or unset that variable"
        ) from None
