"""Formats times in the caller's time zone, which need not be the daemon's."""

import os
import time
from collections.abc import Mapping


def local_time(pattern: str, timestamp: float, env: Mapping[str, str]) -> str:
    """Format `timestamp` in the time zone of `env`. Return "-" if the time is out of range."""
    own_zone = os.environ.get("TZ")
    _use_zone(env.get("TZ"))
    try:
        return time.strftime(pattern, time.localtime(timestamp))
    except (OverflowError, OSError, ValueError):
        return "-"
    finally:
        _use_zone(own_zone)


def _use_zone(zone: str | None) -> None:
    # The zone is set for the whole process, because only the C library understands every form that
    # TZ can take.
    if zone != os.environ.get("TZ"):
        if zone is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = zone
        time.tzset()
