"""Detects clock jumps: changes of the wall clock that were caused by someone setting it.

Saved work expires by age. Callers correct ages for a jump, so that setting the clock forward does
not make work expire early.
"""

import time

from worktreed.base.wire import Model
from worktreed.system.machine import boot_id, seconds_since_boot

# A smaller change is ordinary clock synchronisation, and does not count as a jump.
_MIN_JUMP_S = 60


class ClockSetting(Model):
    """A record of how the wall clock was set at one moment, for comparison with a later one."""

    boot: str
    # This is the time of the boot in Unix seconds, according to the wall clock at that moment.
    booted_at: float

    def jump_since(self) -> float:
        """Return how many seconds the clock has been set forward since this record was made.

        The result is negative if the clock was set back. It is 0 after a reboot, when a jump cannot
        be detected.
        """
        now = clock_setting()
        jump = now.booted_at - self.booted_at
        return jump if self.boot and self.boot == now.boot and abs(jump) > _MIN_JUMP_S else 0


def clock_setting() -> ClockSetting:
    return ClockSetting(boot_id(), time.time() - seconds_since_boot())
