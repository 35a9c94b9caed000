"""Lets two benchmark processes take turns, one measurement at a time.

A shared machine's speed can drift by half within a minute, so two runs, one after the other, cannot
show a difference of 10%. `compare.py` therefore runs both at once and connects them with pipes.
"""

import contextlib
import os
import threading

# This variable holds two descriptors: one to wait on, and one to wake the other process through.
VARIABLE = "BENCH_TURN_PIPES"
_pipes = [int(fd) for fd in os.environ.get(VARIABLE, "").split()]


def wait_for_turn() -> None:
    """Return when the other process hands over or has ended, or at once if there is none."""
    if _pipes:
        os.read(_pipes[0], 1)


def hand_over() -> None:
    """Call this after a measurement, never between a change and the measurement of its effect."""
    if _pipes and threading.current_thread() is threading.main_thread():
        with contextlib.suppress(BrokenPipeError):
            os.write(_pipes[1], b".")
        wait_for_turn()
