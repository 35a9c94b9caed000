"""Bounds on the work of reading one shell command."""

import math
import time
from dataclasses import dataclass


class OverBudget(Exception):
    """Its text says which bound was reached, and quotes nothing of the command."""


@dataclass(slots=True)
class Budget:
    """What is left of each allowance."""

    steps: int
    # Of the words that expansions produce.
    expanded_chars: int
    # The entries of the folders that patterns are matched in.
    folder_entries: int
    # The most that the parser is given at once, and in all.
    max_script_bytes: int
    parsed_bytes: int
    # By the clock, and by this process's time on a processor.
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
    """Enough for most commands, and so little that other clients of the daemon notice nothing."""
    return Budget(
        steps=300,
        expanded_chars=100_000,
        folder_entries=500,
        max_script_bytes=2000,
        parsed_bytes=8000,
    )


def full_budget(seconds: float, cpu_seconds: float) -> Budget:
    return Budget(
        steps=20_000,
        expanded_chars=16_000_000,
        folder_entries=100_000,
        max_script_bytes=4_000_000,
        parsed_bytes=16_000_000,
        deadline=time.monotonic() + seconds,
        cpu_deadline=time.process_time() + cpu_seconds,
    )
