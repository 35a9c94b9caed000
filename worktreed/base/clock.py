"""Times in the caller's time zone, which need not be the daemon's."""

import os
import time
from collections.abc import Mapping


def local_time(pattern: str, timestamp: float, env: Mapping[str, str]) -> str:
    ours = os.environ.get("TZ")
    _use_zone(env.get("TZ"))
    try:
        return time.strftime(pattern, time.localtime(timestamp))
    except (OverflowError, OSError, ValueError):
        return "-"
    finally:
        _use_zone(ours)


def _use_zone(zone: str | None) -> None:
    # Only the C library reads every form that TZ can take.
    if zone != os.environ.get("TZ"):
        if zone is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = zone
        time.tzset()
