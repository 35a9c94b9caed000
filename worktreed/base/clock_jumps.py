"""Tells a wall clock that has been set from time that has passed, so that no jump expires work."""

import functools
import time

from worktreed.base.paths import read_text
from worktreed.base.wire import Model

# It goes on through a suspend, as the monotonic clock of macOS does.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
# Less than this is the clock's being kept in step.
_MIN_JUMP_S = 60


class ClockSetting(Model):
    boot: str
    # By the wall clock, as it was then set.
    booted_at: float

    def jump_since(self) -> float:
        """How far ahead the clock has been set since. After a reboot that cannot be told."""
        now = clock_setting()
        jump = now.booted_at - self.booted_at
        return jump if self.boot and self.boot == now.boot and abs(jump) > _MIN_JUMP_S else 0


def clock_setting() -> ClockSetting:
    return ClockSetting(boot_id(), time.time() - time.clock_gettime(_SINCE_BOOT))


@functools.cache
def boot_id() -> str:
    """Empty off Linux."""
    return (read_text("/proc/sys/kernel/random/boot_id", max_bytes=100) or "").strip()
