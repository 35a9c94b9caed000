"""Spares each request from looking at the processes that cannot matter to it.

Reading every process's directory would be most of a verdict's cost. So while people are asking,
a background sweep notes the bystanders: processes that are no agents, and unlikely to become one.
A request passes over those that were outside its worktrees, and those inside that still run the
same executable. With no recent sweep it reads all.
"""

import functools
import re
import time
from collections.abc import Callable

from worktreed.agents.catalog import AgentKind
from worktreed.agents.recognition import agent_name, program_name
from worktreed.base.caches import cached_while_busy
from worktreed.base.tasks import finish_in_thread
from worktreed.watch.processes import (
    ProcessTable,
    executable_of,
    program_stamp,
    working_directories,
)

_MAX_PROGRAMS = 20_000
_MAX_SIEVES = 16
# These, and any young process, may change directory and then exec an agent or take its title.
_LAUNCHER = re.compile(r"-?(\w*sh|nu|node(js)?|bun|deno|[Pp]ython[\d.t]*|perl|ruby)")
# A start by the wall clock is known only to the second.
_YOUNG_S = 2
_SWEEP_EVERY_S = 10
_SWEEP_LASTS_S = 15
_SWEPT_FOR_S = 1800


class ProcessCache:
    """Everything here blocks."""

    def __init__(self, kinds: tuple[AgentKind, ...]) -> None:
        self.asked_at = self.swept_at = -float("inf")
        self.agent_name = cached_while_busy(functools.partial(agent_name, kinds=kinds))
        # By the stamp of each program that is no agent: whether it is a launcher.
        self._programs: dict[int, bool] = {}
        # All of them and, by directory, each one's executable. One value, as threads share it.
        self._bystanders: tuple[frozenset[str], dict[str | None, dict[str, str]]] = frozenset(), {}

    def may_be_agent(self, pid: int) -> bool:
        """Exact: whether a process is an agent depends only on what its stamp covers."""
        return self._is_launcher(pid) is None

    def bystanders(self, matters: Callable[[str], object]) -> frozenset[str]:
        self.asked_at = time.monotonic()
        if self.asked_at - self.swept_at > _SWEEP_LASTS_S:
            return frozenset()
        everyone, by_directory = self._bystanders
        changed = [
            pid
            for cwd, group in by_directory.items()
            if cwd and matters(cwd)
            for pid, exe in group.items()
            if executable_of(pid) != exe
        ]
        return everyone.difference(changed) if changed else everyone

    def sweep(self) -> None:
        began, table = time.monotonic(), ProcessTable()
        before = self._bystanders[0]

        def is_bystander(pid: int) -> bool:
            if self._is_launcher(pid) is not False:
                return False
            if str(pid) in before:
                return True
            process = table.get(pid)
            return process is not None and time.time() - process.started > _YOUNG_S

        by_directory = {
            # The executable is read first, so that an exec in between shows as a change.
            cwd: {
                str(pid): exe for pid in pids for exe in [executable_of(pid)] if is_bystander(pid)
            }
            for cwd, pids in working_directories().items()
        }
        self._bystanders = frozenset().union(*by_directory.values()), by_directory
        self.swept_at = began

    def _is_launcher(self, pid: int) -> bool | None:
        """None if it may be an agent."""
        if (stamp := program_stamp(pid)) is None:
            return None
        if (known := self._programs.get(stamp)) is not None:
            return known
        process = ProcessTable().get(pid)
        if process is None or self.agent_name(process) or program_stamp(pid) != stamp:
            return None
        if len(self._programs) >= _MAX_PROGRAMS:
            self._programs.clear()
        program = program_name(process.exe or process.name)
        launcher = self._programs[stamp] = bool(_LAUNCHER.fullmatch(program))
        return launcher


_sieves: dict[tuple[AgentKind, ...], ProcessCache] = {}


def process_cache_for(kinds: tuple[AgentKind, ...]) -> ProcessCache:
    if len(_sieves) > _MAX_SIEVES:
        _sieves.clear()
    return _sieves.get(kinds) or _sieves.setdefault(kinds, ProcessCache(kinds))


def agent_kinds_in_use() -> list[tuple[AgentKind, ...]]:
    return list(_sieves)


async def sweep(older_than_s: float = 0) -> None:
    for sieve in list(_sieves.values()):
        now = time.monotonic()
        if now - sieve.asked_at < _SWEPT_FOR_S and now - sieve.swept_at >= older_than_s:
            await finish_in_thread(sieve.sweep)


async def sweep_if_due() -> None:
    await sweep(_SWEEP_EVERY_S)
