"""Is anyone else working in this checkout? Six signals look, and a pure function decides."""

import itertools
import os
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import TypeVar

from worktreed.agents.caller import NO_CALLER
from worktreed.base.errors import Failure, describe
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.refs import Refs
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import Finding, VerdictContext, VerdictRequest, load_verdict_context
from worktreed.verdict.signals import bare_flip, drift, leaks, markers, processes, taskwarrior
from worktreed.verdict.signals.bare_flip import BareFlip
from worktreed.verdict.signals.drift import Drift
from worktreed.verdict.signals.leaks import Leaks
from worktreed.verdict.signals.markers import Markers
from worktreed.verdict.signals.processes import Processes
from worktreed.verdict.signals.taskwarrior import Taskwarrior

Found = TypeVar("Found", bound=Finding)


class VerdictOutcome(StrEnum):
    BARE_FLIP = "bare_flip_suspected"
    COWORKER = "coworker_detected"
    LEAK = "worktree_leak_suspected"
    DRIFT = "drift_detected"
    CLEAR = "clear"


class Signals(Model):
    drift: Drift
    markers: Markers
    processes: Processes
    taskwarrior: Taskwarrior
    leaks: Leaks
    bare_flip: BareFlip

    def blindness(self) -> dict[str, str]:
        """Why each signal that should have looked could not."""
        names = zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True)
        return {shown: why for name, shown in names if (why := getattr(self, name).blind)}


class Verdict(Model):
    verdict: VerdictOutcome
    signals: Signals
    blind_signals: list[str]
    advice: str
    repo_root: str
    self_pid: int
    hostname: str
    timestamp: str


_ADVICE = {
    VerdictOutcome.BARE_FLIP: (
        "Run no other git command until this is repaired. To see how: worktreectl recover -C {root}"
    ),
    VerdictOutcome.COWORKER: (
        "Do not stash, restore, reset or clean here, and start no commit loop. Wait for the other "
        "session, or move out: worktreectl create {branch} --base HEAD -C {root}"
    ),
    VerdictOutcome.LEAK: (
        "Do not stage, stash or commit those paths. Wait for the other worktree's agent to commit "
        "them, then delete the copies here. If they are yours, `worktreectl claim` accepts them."
    ),
    VerdictOutcome.DRIFT: (
        "If those changes are yours, go on, staging by path; `worktreectl claim` takes a new "
        "baseline. If not, stop and ask before any stash, restore, reset or clean."
    ),
    VerdictOutcome.CLEAR: "Go ahead. Staging by path is still safer than `git add -A`.",
}
_UNPROVEN = "Nobody was seen, but not everything could be checked. Avoid stash, reset and clean."


def decide(signals: Signals) -> VerdictOutcome:
    if signals.bare_flip.count:
        return VerdictOutcome.BARE_FLIP
    if signals.markers.others or signals.processes.others or signals.taskwarrior.others:
        return VerdictOutcome.COWORKER
    if signals.leaks.leaks:
        return VerdictOutcome.LEAK
    return VerdictOutcome.DRIFT if signals.drift.found else VerdictOutcome.CLEAR


async def verdict(repo: Repo, request: VerdictRequest) -> Verdict:
    context = await load_verdict_context(repo, request)
    signals = Signals(
        drift=await read_signal(drift.read, Drift, context),
        markers=await read_signal(markers.read, Markers, context),
        processes=await read_signal(processes.read, Processes, context),
        taskwarrior=await read_signal(taskwarrior.read, Taskwarrior, context),
        leaks=await read_signal(leaks.read, Leaks, context),
        bare_flip=await read_signal(bare_flip.read, BareFlip, context),
    )
    if signals.bare_flip.flipped and not context.checkout and signals.leaks.other_worktrees:
        signals.leaks.blind = "git sees no working tree here"
    outcome, blind = decide(signals), list(signals.blindness())
    advice = _UNPROVEN if blind and outcome is VerdictOutcome.CLEAR else _ADVICE[outcome]
    branch = free_name(await repo.refs(), context)
    if context.checkout:
        repo.keep_fresh(context.checkout, partial(_refresh, request.path))
    return Verdict(
        verdict=outcome,
        signals=signals,
        blind_signals=blind,
        advice=advice.format(root=shell_word(context.root), branch=branch),
        repo_root=context.root,
        self_pid=request.caller.pid,
        hostname=os.uname().nodename,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
    )


async def read_signal(
    look: Callable[[VerdictContext], Awaitable[Found]], kind: type[Found], context: VerdictContext
) -> Found:
    """A signal that fails is blind, and the others still answer."""
    try:
        return await look(context)
    except Failure as failure:
        return kind(blind=failure.message)
    except OSError as error:
        return kind(blind=describe(error))


def free_name(refs: Refs, context: VerdictContext) -> str:
    taken = {worktree.id for worktree in context.worktrees}
    taken.update(part for ref in refs.commits if "task-" in ref for part in ref.split("/"))
    return next(name for n in itertools.count(1) if (name := f"task-{n}") not in taken)


async def _refresh(path: str, repo: Repo) -> None:
    """Read what the next verdict will need from git, so that it waits for no subprocess."""
    context = await load_verdict_context(repo, VerdictRequest(repo.here.require_root(), NO_CALLER))
    await repo.refs()
    await dirty_files(repo, repo.here, await repo.status(repo.here))
    await repo.stash()
    await leaks.read(context)
    await repo.locate(path)
