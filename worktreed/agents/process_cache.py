"""Remembers which processes are not agents, so that a request does not have to inspect them all.

Reading the working directory of every process would be most of a verdict's cost. So while requests
keep coming, a background sweep over all processes records the bystanders. A bystander is a process
that is not an agent, and is unlikely to become one.

A request skips the bystanders that were outside its worktrees. It also skips those inside that
still run the same executable. If there has been no recent sweep, the request reads every process.
"""

import functools
import re
import time
from collections.abc import Callable

from worktreed.agents.catalog import AgentKind
from worktreed.agents.recognition import agent_name, agent_program, program_name
from worktreed.base.caches import cached_while_busy
from worktreed.base.tasks import finish_in_thread
from worktreed.system.processes import (
    ProcessTable,
    executable_of,
    program_stamp,
    working_directories,
)

_MAX_PROGRAMS = 20_000
_MAX_CACHES = 16
# A shell or an interpreter is never a bystander, and neither is a young process. Any of them may
# change directory, and then exec an agent or take an agent's process title.
_SHELL_OR_INTERPRETER = re.compile(r"-?(\w*sh|nu|node(js)?|bun|deno|[Pp]ython[\d.t]*|perl|ruby)")
# A process is young for this long. Its start time by the wall clock is known only to the second.
_YOUNG_S = 2
_SWEEP_EVERY_S = 10
_SWEEP_VALID_FOR_S = 15
# The sweeps stop when no request has used the cache for this long.
_STOP_SWEEPING_AFTER_S = 1800


class ProcessCache:
    """The cache for one list of agent kinds. All of its methods do blocking I/O."""

    def __init__(self, kinds: tuple[AgentKind, ...]) -> None:
        self.last_used_at = self.swept_at = -float("inf")
        self.agent_program = cached_while_busy(functools.partial(agent_program, kinds=kinds))
        self.agent_name = cached_while_busy(functools.partial(agent_name, kinds=kinds))
        # This has an entry for each program that is not an agent, keyed by a hash of its executable
        # and command line. The value says whether the program is a shell or an interpreter.
        self._programs: dict[int, bool] = {}
        # The first item has the pids of all bystanders. The second maps each working directory to
        # its bystanders' pids and executables. Threads share the two, so they are replaced as one
        # value.
        self._bystanders: tuple[frozenset[str], dict[str | None, dict[str, str]]] = frozenset(), {}

    def may_be_agent(self, pid: int) -> bool:
        """Return False if the process is certainly not an agent.

        A cached answer is exact, because being an agent depends only on the executable and the
        command line, which the cache's key covers.
        """
        return self._is_shell_or_interpreter(pid) is None

    def bystanders(self, is_relevant: Callable[[str], object]) -> frozenset[str]:
        """Return the pids that a scan may skip.

        `is_relevant` says whether a directory is in one of the worktrees that the scan is about.
        """
        self.last_used_at = time.monotonic()
        if self.last_used_at - self.swept_at > _SWEEP_VALID_FOR_S:
            return frozenset()
        all_pids, by_directory = self._bystanders
        changed = [
            pid
            for cwd, group in by_directory.items()
            if cwd and is_relevant(cwd)
            for pid, exe in group.items()
            if executable_of(pid) != exe
        ]
        return all_pids.difference(changed) if changed else all_pids

    def sweep(self) -> None:
        """Read every process, and record which ones are bystanders."""
        began, table = time.monotonic(), ProcessTable()
        previous_bystanders = self._bystanders[0]

        def is_bystander(pid: int) -> bool:
            if self._is_shell_or_interpreter(pid) is not False:
                return False
            if str(pid) in previous_bystanders:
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

    def _is_shell_or_interpreter(self, pid: int) -> bool | None:
        """Return whether the process is a shell or interpreter, or None if it may be an agent."""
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
        result = self._programs[stamp] = bool(_SHELL_OR_INTERPRETER.fullmatch(program))
        return result


_caches: dict[tuple[AgentKind, ...], ProcessCache] = {}


def process_cache_for(kinds: tuple[AgentKind, ...]) -> ProcessCache:
    if len(_caches) > _MAX_CACHES:
        _caches.clear()
    return _caches.get(kinds) or _caches.setdefault(kinds, ProcessCache(kinds))


def agent_kinds_in_use() -> list[tuple[AgentKind, ...]]:
    return list(_caches)


async def sweep(older_than_s: float = 0) -> None:
    """Sweep each cache that is still in use, if its last sweep is at least this old."""
    for cache in list(_caches.values()):
        now = time.monotonic()
        if (
            now - cache.last_used_at < _STOP_SWEEPING_AFTER_S
            and now - cache.swept_at >= older_than_s
        ):
            await finish_in_thread(cache.sweep)


async def sweep_if_due() -> None:
    await sweep(_SWEEP_EVERY_S)
