"""Is anyone else working in this checkout? Six signals look, and a pure function decides."""

import itertools
import os
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import TypeVar

from worktreed.agents.process_scan import Caller
from worktreed.base.errors import Failure, describe
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.git.refs import Refs
from worktreed.tracking.dirty_files import dirty_files
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import Finding, Question, Scene, set_scene
from worktreed.verdict.signals import bare_flip, drift, leaks, markers, processes, taskwarrior
from worktreed.verdict.signals.bare_flip import BareFlip
from worktreed.verdict.signals.drift import Drift
from worktreed.verdict.signals.leaks import Leaks
from worktreed.verdict.signals.markers import Markers
from worktreed.verdict.signals.processes import Processes
from worktreed.verdict.signals.taskwarrior import Taskwarrior

Found = TypeVar("Found", bound=Finding)


class Outcome(StrEnum):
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
    verdict: Outcome
    signals: Signals
    blind_signals: list[str]
    advice: str
    repo_root: str
    self_pid: int
    hostname: str
    timestamp: str


_ADVICE = {
    Outcome.BARE_FLIP: (
        "Run no other git command until this is repaired. To see how: worktreectl recover -C {root}"
    ),
    Outcome.COWORKER: (
        "Do not stash, restore, reset or clean here, and start no commit loop. Wait for the other "
        "session, or move out: worktreectl create {branch} --base HEAD -C {root}"
    ),
    Outcome.LEAK: (
        "Do not stage, stash or commit those paths. Wait for the other worktree's agent to commit "
        "them, then delete the copies here. If they are yours, `worktreectl claim` accepts them."
    ),
    Outcome.DRIFT: (
        "If those changes are yours, go on, staging by path; `worktreectl claim` takes a new "
        "baseline. If not, stop and ask before any stash, restore, reset or clean."
    ),
    Outcome.CLEAR: "Go ahead. Staging by path is still safer than `git add -A`.",
}
_UNPROVEN = "Nobody was seen, but not everything could be checked. Avoid stash, reset and clean."


def decide(signals: Signals) -> Outcome:
    if signals.bare_flip.count:
        return Outcome.BARE_FLIP
    if signals.markers.others or signals.processes.others or signals.taskwarrior.others:
        return Outcome.COWORKER
    if signals.leaks.leaks:
        return Outcome.LEAK
    return Outcome.DRIFT if signals.drift.found else Outcome.CLEAR


async def verdict(repo: Repo, question: Question) -> Verdict:
    scene = await set_scene(repo, question)
    signals = Signals(
        drift=await ask(drift.look, Drift, scene),
        markers=await ask(markers.look, Markers, scene),
        processes=await ask(processes.look, Processes, scene),
        taskwarrior=await ask(taskwarrior.look, Taskwarrior, scene),
        leaks=await ask(leaks.look, Leaks, scene),
        bare_flip=await ask(bare_flip.look, BareFlip, scene),
    )
    if signals.bare_flip.flipped and not scene.checkout and signals.leaks.other_worktrees:
        signals.leaks.blind = "git sees no working tree here"
    outcome, blind = decide(signals), list(signals.blindness())
    advice = _UNPROVEN if blind and outcome is Outcome.CLEAR else _ADVICE[outcome]
    branch = free_name(await repo.refs(), scene)
    if scene.checkout:
        repo.keep_fresh(scene.checkout, partial(_refresh, question.path))
    return Verdict(
        verdict=outcome,
        signals=signals,
        blind_signals=blind,
        advice=advice.format(root=shell_word(scene.root), branch=branch),
        repo_root=scene.root,
        self_pid=question.caller.pid,
        hostname=os.uname().nodename,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
    )


async def ask(look: Callable[[Scene], Awaitable[Found]], kind: type[Found], scene: Scene) -> Found:
    """A signal that fails is blind, and the others still answer."""
    try:
        return await look(scene)
    except Failure as failure:
        return kind(blind=failure.message)
    except OSError as error:
        return kind(blind=describe(error))


def free_name(refs: Refs, scene: Scene) -> str:
    taken = {worktree.id for worktree in scene.worktrees}
    taken.update(part for ref in refs.commits if "task-" in ref for part in ref.split("/"))
    return next(name for n in itertools.count(1) if (name := f"task-{n}") not in taken)


async def _refresh(path: str, repo: Repo) -> None:
    """Read what the next verdict will need from git, so that it waits for no subprocess."""
    scene = await set_scene(repo, Question(repo.here.require_root(), Caller(0, {})))
    await repo.refs()
    await dirty_files(repo, repo.here, await repo.status(repo.here))
    await repo.stash()
    await leaks.look(scene)
    await repo.locate(path)
