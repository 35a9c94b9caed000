"""Is anyone else working in this checkout?"""

import os
from datetime import UTC, datetime
from enum import StrEnum

from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.coworkers.agents import rules_from
from worktreed.coworkers.census import Agent, Caller, Census
from worktreed.coworkers.markers import Marker, markers_in
from worktreed.tracking.facts import Repo


class Outcome(StrEnum):
    COWORKER = "coworker_detected"
    CLEAR = "clear"


class MarkerSignal(Model):
    others: list[Marker]
    stale: list[str]


class ProcessSignal(Model):
    others: list[Agent]
    ancestors: list[int]


class Signals(Model):
    markers: MarkerSignal
    processes: ProcessSignal


class Verdict(Model):
    verdict: Outcome
    signals: Signals
    blind_signals: list[str]
    advice: str
    repo_root: str
    self_pid: int
    hostname: str
    timestamp: str


_ADVICE = {
    Outcome.CLEAR: "Go ahead. Staging by path is still safer than `git add -A`.",
    Outcome.COWORKER: (
        "Do not stash, reset, restore or clean here. Wait for the other session, or move out: "
        "worktreectl create my-task --base HEAD"
    ),
}


def decide(signals: Signals) -> Outcome:
    return Outcome.COWORKER if signals.markers.others or signals.processes.others else Outcome.CLEAR


async def verdict(repo: Repo, caller: Caller) -> Verdict:
    root = repo.here.require_root()
    roots = [root, *(worktree.path for worktree in await repo.worktrees())]
    census = Census(roots, rules_from(await repo.config()), caller)
    signals = await read_in_thread(_look, census, root, repo.here.git_dir)
    outcome = decide(signals)
    return Verdict(
        verdict=outcome,
        signals=signals,
        blind_signals=["processes"] if caller.sandboxed or not caller.pid else [],
        advice=_ADVICE[outcome],
        repo_root=root,
        self_pid=caller.pid,
        hostname=os.uname().nodename,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def _look(census: Census, root: str, git_dir: str) -> Signals:
    markers = markers_in(git_dir, census)
    return Signals(
        MarkerSignal(
            others=[marker for marker in markers if marker.live and not marker.own],
            stale=[marker.file for marker in markers if not marker.live],
        ),
        ProcessSignal(
            others=[a for a in census.agents_in(root) if not census.is_own_agent(a.pid)],
            ancestors=[process.pid for process in census.ancestors],
        ),
    )
