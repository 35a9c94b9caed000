"""Declares `wait`, which returns when the agents in some worktrees have reached given states."""

import math
import os
import time
from collections.abc import Sequence
from typing import Annotated

import anyio
import msgspec

from worktreed.agents import process_cache
from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.catalog import AgentKind
from worktreed.agents.live_sessions import LiveSessions, read_live_sessions
from worktreed.agents.presence import read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.api.method import PathParam, method
from worktreed.api.request_context import RequestContext, main_path
from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import Model, about
from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree
from worktreed.status.awaited_worktree import (
    DEFAULT_STATES,
    AwaitedState,
    AwaitedWorktree,
    WantedState,
)
from worktreed.status.state_changes import StateChanges, announce_changes_of_other_processes
from worktreed.tracking.repo import DirectRepo, DirectSource, Repo
from worktreed.worktrees.layout import find_worktree

MAX_TIMEOUT_S = 1_000_000_000
# No event tells of a crash or of Esc, so the agents are looked at this often anyway.
_LOOK_EVERY_S = 1
# A look can take long, as when it needs git. The pause then grows to this many times its duration.
_IDLE_FACTOR, _MAX_IDLE_S = 50, 5
# Even while events keep coming, the pause between looks is this many times as long as one took.
_REST_FACTOR = 5
# The list of worktrees and the settings are read again this often, or when a worktree is missing.
_REOPEN_EVERY_S = 30
_MAX_NAMED_IN_TIMEOUT = 20


class WaitParams(PathParam):
    """The params of `wait`."""

    ids: Annotated[
        list[str],
        about(
            "The worktrees to wait for, each by its id, branch or path. An empty list means those "
            "that have an agent now."
        ),
    ] = msgspec.field(default_factory=list)
    until: Annotated[
        Annotated[list[WantedState], msgspec.Meta(min_length=1)] | None,
        about(
            "The states to wait for. Null means `waiting`, `done`, `idle` and `failed`. An agent "
            "that has gone always counts, so `gone` alone waits for the agents to leave."
        ),
    ] = None
    any: Annotated[bool, about("Whether one worktree is enough, instead of all of them.")] = False
    timeout: Annotated[
        Annotated[float, msgspec.Meta(ge=0, le=MAX_TIMEOUT_S)] | None,
        about("After this many seconds, fail with `TIMEOUT`. Null means no limit."),
    ] = None


class WaitResult(Model):
    """The states in which `wait` left the worktrees."""

    worktrees: Annotated[
        list[AwaitedState],
        about(
            "Every worktree that was waited for, with those whose wait was over first. The list is "
            "empty if no worktree was named and none had an agent."
        ),
    ]


@method("wait", waits=True)
async def wait(context: RequestContext, params: WaitParams) -> WaitResult:
    """Return when the agents in these worktrees are in one of these states, or have gone."""
    if not isinstance(context.repo_source, DirectSource):
        return await _wait_for_states(context, params)
    is_over = anyio.Event()

    async def wait_and_stop_watching() -> WaitResult:
        try:
            return await _wait_for_states(context, params)
        finally:
            is_over.set()

    result, _ = await run_both(
        wait_and_stop_watching, lambda: announce_changes_of_other_processes(is_over)
    )
    return result


async def _wait_for_states(context: RequestContext, params: WaitParams) -> WaitResult:
    began = time.time()
    deadline = anyio.current_time() + (math.inf if params.timeout is None else params.timeout)
    changes, logged = StateChanges(), ""
    repo = await context.open(params.path)
    lookout = _Lookout(context, await main_path(repo), repo)
    await lookout.read_repository()
    chosen = await read_in_thread(_choose, lookout.worktrees, params)
    until = params.until or DEFAULT_STATES
    awaited = [AwaitedWorktree(each, bool(params.ids), until, began) for each in chosen]
    while True:
        look_began = anyio.current_time()
        is_last_look = look_began >= deadline
        await changes.mark()
        states = await lookout.look(awaited, math.inf if is_last_look else time.time())
        if not params.ids:
            states = [state for state, w in zip(states, awaited, strict=True) if w.has_had_agent]
            awaited = [each for each in awaited if each.has_had_agent]
        pending = [each for each in states if not each.reached]
        if not pending or (params.any and len(pending) < len(states)):
            return WaitResult(sorted(states, key=lambda each: not each.reached))
        still = abbreviated_list(list(map(_describe, pending)), _MAX_NAMED_IN_TIMEOUT)
        if is_last_look:
            raise Failure(
                Code.TIMEOUT, f"still waiting after {params.timeout:g} s: {still}", _hint(pending)
            )
        if still != logged:
            log.info("wait.pending", path=params.path, worktrees=(logged := still))
        context.reporter.activity(f"Waiting: {still}")
        took_s = anyio.current_time() - look_began
        pause_s = min(max(took_s * _IDLE_FACTOR, _LOOK_EVERY_S), _MAX_IDLE_S)
        with anyio.CancelScope(deadline=min(deadline, anyio.current_time() + pause_s)):
            await anyio.sleep(took_s * _REST_FACTOR)
            await changes.wait()


def _choose(worktrees: Sequence[Worktree], params: WaitParams) -> list[Worktree]:
    named = (find_worktree(worktrees, name, params.path) for name in params.ids)
    return list({each.git_dir: each for each in named}.values()) or list(worktrees)


def _describe(pending: AwaitedState) -> str:
    agents = (f"{each.name} is {each.state}" for each in pending.agents)
    return f"{pending.id} ({', '.join(agents) or 'no agent has started'})"


def _hint(pending: list[AwaitedState]) -> str:
    agents = [agent for each in pending for agent in each.agents]
    if any(agent.session is None for agent in agents):
        return (
            "an agent that sends no events is waited for until it exits; "
            "`worktreectl doctor` checks its hooks"
        )
    if any(each.state in ("absent", "idle") for each in pending):
        return "a worktree that you name is waited for until an agent there has had a prompt"
    return "the agents were not stopped; wait again, or see `worktreectl status`"


class _RepoWithKnownConfig(DirectRepo):
    """A repository outside the daemon, which does not ask git for its settings at every look."""

    def __init__(self, repo: Repo, config: Config) -> None:
        super().__init__(repo.git, repo.here)
        self._config = config

    async def config(self) -> Config:
        return self._config


class _Lookout:
    """Looks at the awaited worktrees. Most looks run no git, even without the daemon's cache."""

    def __init__(self, context: RequestContext, main_checkout: str, repo: Repo) -> None:
        # The repository is reopened at its main checkout, since the caller's may be removed.
        self._context, self._main_checkout, self._repo = context, main_checkout, repo
        self.worktrees: Sequence[Worktree] = ()
        self._kinds: tuple[AgentKind, ...] = ()
        self._read_at = 0.0
        # These are the git directories of the awaited worktrees that are known to be gone.
        self._removed: set[str] = set()

    async def read_repository(self) -> None:
        self.worktrees = await self._repo.worktrees()
        self._kinds = agent_kinds(config := await self._repo.config())
        if isinstance(self._repo, DirectRepo):
            self._repo = _RepoWithKnownConfig(self._repo, config)
        self._read_at = time.monotonic()

    async def look(self, awaited: list[AwaitedWorktree], now: float) -> list[AwaitedState]:
        present = [each for each in awaited if each.worktree.git_dir not in self._removed]
        is_due = time.monotonic() - self._read_at > _REOPEN_EVERY_S
        missing = await read_in_thread(_missing, present)
        if is_due or missing:
            await self._follow_worktrees(present)
        worktrees = [w.worktree for w in present if w.worktree.git_dir not in self._removed]
        await process_cache.sweep_if_due()
        sessions = await read_live_sessions(await self._repo.renewed(), worktrees)
        return await read_in_thread(self._judge, awaited, worktrees, sessions, now)

    async def _follow_worktrees(self, awaited: list[AwaitedWorktree]) -> None:
        """Find the worktrees again, wherever they have moved, and note those that are gone."""
        self._repo = await self._context.open(self._main_checkout)
        await self.read_repository()
        by_git_dir = {each.git_dir: each for each in self.worktrees}
        for each in awaited:
            each.worktree = by_git_dir.get(each.worktree.git_dir, each.worktree)
        self._removed |= await read_in_thread(_missing, awaited)

    def _judge(
        self,
        awaited: list[AwaitedWorktree],
        present: list[Worktree],
        sessions: LiveSessions,
        now: float,
    ) -> list[AwaitedState]:
        scan = ProcessScan(self._kinds, (each.path for each in self.worktrees))
        presence = read_presence(scan, present, sessions)
        caller = identify_caller(scan, self._context.caller)
        return [
            each.removed()
            if each.worktree.git_dir in self._removed
            else each.look(presence.of(each.worktree), sessions, caller, now)
            for each in awaited
        ]


def _missing(awaited: list[AwaitedWorktree]) -> set[str]:
    """Return the git directory of each worktree that lacks its folder or that directory."""
    return {
        each.worktree.git_dir
        for each in awaited
        if not (os.path.isdir(each.worktree.path) and os.path.isdir(each.worktree.git_dir))
    }
