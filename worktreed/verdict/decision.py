"""Works out the verdict, which says whether anyone else is working in a checkout.

Six checks, called signals, gather the evidence, and the pure function `decide` turns it into an
outcome. A signal that could not see all that it should have is called blind.
"""

import itertools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import Annotated, TypeVar

from worktreed.agents.caller import NO_CALLER
from worktreed.base.errors import Failure, describe
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.refs import Refs
from worktreed.system.machine import host_name
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import (
    SignalResult,
    VerdictContext,
    VerdictRequest,
    load_verdict_context,
)
from worktreed.verdict.signals import bare_flip, drift, leaks, markers, processes, taskwarrior
from worktreed.verdict.signals.bare_flip import BareFlip
from worktreed.verdict.signals.drift import Drift
from worktreed.verdict.signals.leaks import Leaks
from worktreed.verdict.signals.markers import Markers
from worktreed.verdict.signals.processes import Processes
from worktreed.verdict.signals.taskwarrior import Taskwarrior

ResultType = TypeVar("ResultType", bound=SignalResult)


class VerdictOutcome(StrEnum):
    """The conclusion of a verdict. It is the first of these that applies.

    `bare_flip_suspected` means that the repository is wrongly marked bare, or that an environment
    variable such as `GIT_DIR` points git at another checkout. `coworker_detected` means that
    another agent, claim or task is in the checkout. `worktree_leak_suspected` means that another
    worktree has one of the checkout's untracked files. `drift_detected` means that something has
    changed since the caller's baseline, which is the status and the stash list that `claim` saved.
    Otherwise the outcome is `clear`.
    """

    BARE_FLIP = "bare_flip_suspected"
    COWORKER = "coworker_detected"
    LEAK = "worktree_leak_suspected"
    DRIFT = "drift_detected"
    CLEAR = "clear"


class Signals(Model):
    """The results of the six checks from which a verdict is decided."""

    drift: Annotated[
        Drift,
        about("What has changed since the baseline: the status and stash list that `claim` saved."),
    ]
    markers: Annotated[Markers, about("The claims that other processes have made on the checkout.")]
    processes: Annotated[Processes, about("The other agents that are running in the checkout.")]
    taskwarrior: Annotated[Taskwarrior, about("The active taskwarrior tasks for the checkout.")]
    leaks: Annotated[Leaks, about("The untracked files that another worktree also has.")]
    bare_flip: Annotated[
        BareFlip,
        about(
            "Whether the repository is wrongly marked bare, or an environment variable such as "
            "`GIT_DIR` points git at another checkout."
        ),
    ]

    def blind_reasons(self) -> dict[str, str]:
        """Map the JSON name of each blind signal to the reason that it is blind."""
        names = zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True)
        return {shown: why for name, shown in names if (why := getattr(self, name).blind)}


class Verdict(Model):
    """Whether anyone else is working in a checkout, with the evidence and what to do next."""

    verdict: Annotated[VerdictOutcome, about("The conclusion that was drawn from the signals.")]
    signals: Annotated[Signals, about("The evidence from each of the six checks.")]
    blind_signals: Annotated[
        list[str],
        about(
            "The names of the signals that could not see all that they should have. If there are "
            "any, a `clear` verdict proves nothing."
        ),
    ]
    advice: Annotated[str, about("What to do next, as text for a person or an agent.")]
    repo_root: Annotated[
        str, about("The absolute path of the root of the checkout that was checked.")
    ]
    self_pid: Annotated[
        int,
        about(
            "The pid that was taken as the caller's. It is 0 if the daemon cannot see the caller."
        ),
    ]
    hostname: Annotated[str, about("The name of the host on which the verdict was made.")]
    timestamp: Annotated[str, about("When the verdict was made, in ISO 8601 format, in UTC.")]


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
_ADVICE_IF_CLEAR_BUT_BLIND = (
    "Nobody was seen, but not everything could be checked. Avoid stash, reset and clean."
)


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
    signals = await read_signals(context)
    outcome, blind = decide(signals), list(signals.blind_reasons())
    advice = (
        _ADVICE_IF_CLEAR_BUT_BLIND
        if blind and outcome is VerdictOutcome.CLEAR
        else _ADVICE[outcome]
    )
    branch = unused_worktree_name(await repo.refs(), context)
    if context.checkout:
        repo.keep_fresh(context.checkout, partial(_warm_cache, request.path))
    return Verdict(
        verdict=outcome,
        signals=signals,
        blind_signals=blind,
        advice=advice.format(root=shell_word(context.root), branch=branch),
        repo_root=context.root,
        self_pid=request.caller.pid,
        hostname=host_name(),
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
    )


async def read_signals(context: VerdictContext) -> Signals:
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
    return signals


async def read_signal(
    read: Callable[[VerdictContext], Awaitable[ResultType]],
    result_type: type[ResultType],
    context: VerdictContext,
) -> ResultType:
    """Read one signal. If that fails, report the signal as blind, so the others still count."""
    try:
        return await read(context)
    except (Failure, OSError) as error:
        return result_type(blind=describe(error))


def unused_worktree_name(refs: Refs, context: VerdictContext) -> str:
    """Return the first name of the form `task-N` that no worktree or ref uses."""
    taken = {worktree.id for worktree in context.worktrees}
    taken.update(part for ref in refs.commits if "task-" in ref for part in ref.split("/"))
    return next(name for n in itertools.count(1) if (name := f"task-{n}") not in taken)


async def _warm_cache(path: str, repo: Repo) -> None:
    """Read what the next verdict will need from git, so that it need not start a subprocess."""
    context = await load_verdict_context(repo, VerdictRequest(repo.here.require_root(), NO_CALLER))
    await repo.refs()
    await dirty_files(repo, repo.here, await repo.status(repo.here))
    await repo.stash()
    await leaks.read(context)
    await repo.locate(path)
