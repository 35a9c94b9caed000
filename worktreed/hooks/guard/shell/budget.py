"""This module limits the work of reading one shell command.

A short command can loop or expand without bound, so the reader charges each step to a `Budget`, and
stops when any allowance runs out.
"""

import math
import time
from dataclasses import dataclass


class OverBudget(Exception):
    """Raised when an allowance ran out. The message says which, and quotes none of the command."""


@dataclass(slots=True)
class Budget:
    """What is left of each allowance."""

    steps: int
    # Expansions may still produce this many characters.
    expanded_chars: int
    # This many more directory entries may be listed to match patterns.
    folder_entries: int
    # The parser may be given `max_script_bytes` at once, and `parsed_bytes` more in total.
    max_script_bytes: int
    parsed_bytes: int
    # These are values of `time.monotonic()` and of `time.process_time()`.
    deadline: float = math.inf
    cpu_deadline: float = math.inf

    def take_step(self) -> None:
        self.steps -= 1
        self._require(self.steps >= 0, "it has too many steps")

    def expand(self, chars: int) -> None:
        self.expanded_chars -= chars
        self._require(self.expanded_chars >= 0, "it expands to too much text")

    def list_entry(self) -> None:
        self.folder_entries -= 1
        self._require(self.folder_entries >= 0, "its patterns reach too many files")

    def parse(self, size: int) -> None:
        self.parsed_bytes -= size
        self._require(size <= self.max_script_bytes and self.parsed_bytes >= 0, "it is too long")

    def _require(self, condition: bool, reason: str) -> None:
        if not condition:
            raise OverBudget(reason)
        if time.monotonic() > self.deadline or time.process_time() > self.cpu_deadline:
            raise OverBudget("it takes too long to read")


def quick_budget() -> Budget:
    """Return a budget that suits most commands, yet is too small to delay the daemon's clients."""
    return Budget(
        steps=300,
        expanded_chars=100_000,
        folder_entries=500,
        max_script_bytes=2000,
        parsed_bytes=8000,
    )


def pattern_budget() -> Budget:
    """Return the budget for expanding the patterns that one command gives to judged programs."""
    return Budget(
        steps=0, expanded_chars=0, folder_entries=50_000, max_script_bytes=0, parsed_bytes=0
    )


def full_budget(seconds: float, cpu_seconds: float) -> Budget:
    """Return the large budget for a command that is read in a child process."""
    return Budget(
        steps=20_000,
        expanded_chars=16_000_000,
        folder_entries=100_000,
        max_script_bytes=4_000_000,
        parsed_bytes=16_000_000,
        deadline=time.monotonic() + seconds,
        cpu_deadline=time.process_time() + cpu_seconds,
    )
