"""Spares each request from inspecting the processes known to be no agents. Blocks."""

import functools
import time
from collections.abc import Iterable

from worktreed.coworkers.agents import Rule, agent_name
from worktreed.watch.processes import ProcessTable, program_stamp

_MOST_PROGRAMS = 20_000
# A young process may be about to exec, or to set its title.
_SETTLED_S = 10
_TRUSTED_S = 60


class Sieve:
    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self._rules = rules
        self._programs: set[int] = set()
        self._trusted_until: dict[int, float] = {}

    def may_be_agent(self, pid: int) -> bool:
        """Exact: whether a process is an agent depends only on what its stamp covers."""
        stamp = program_stamp(pid)
        if stamp is None:
            return True
        if stamp in self._programs:
            return False
        process = ProcessTable().get(pid)
        if process is None or agent_name(process, self._rules) or program_stamp(pid) != stamp:
            return True
        if len(self._programs) >= _MOST_PROGRAMS:
            self._programs.clear()
        self._programs.add(stamp)
        return False

    def suspects_among(self, pids: Iterable[int], table: ProcessTable) -> list[int]:
        """For the hundreds that we may not locate, an old one is looked at only once a minute."""
        now, suspects, trusted = time.monotonic(), [], {}
        for pid in pids:
            if (until := self._trusted_until.get(pid, 0)) > now:
                trusted[pid] = until
            elif (process := table.get(pid)) is None:
                continue
            elif agent_name(process, self._rules):
                suspects.append(pid)
            elif time.time() - process.started > _SETTLED_S:
                # Staggered, so that no one request renews them all.
                trusted[pid] = now + _TRUSTED_S * (1 - pid % 64 / 128)
        self._trusted_until = trusted
        return suspects


sieve_for = functools.lru_cache(16)(Sieve)
