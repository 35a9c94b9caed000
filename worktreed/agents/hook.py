"""One event of one agent. Whatever goes wrong, the agent may go on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import anyio

from worktreed.agents.company import Company, company_in
from worktreed.agents.formats import Event, Kind
from worktreed.agents.git_calls import Finder, Open
from worktreed.agents.guard import Decision, Guard
from worktreed.agents.sessions import Sessions, has_stayed
from worktreed.agents.shell import Unreadable, calls_in
from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import printable
from worktreed.coworkers.agents import KNOWN
from worktreed.coworkers.census import Census
from worktreed.coworkers.scene import Question, set_scene
from worktreed.rescue.snapshots import EDITS, Snapshots
from worktreed.tracking.facts import Repo

_MOST_COMMAND_CHARS = 1_000_000
# Up to this, reading a command costs less than a thread does.
_SHORT_COMMAND_CHARS = 2000
# Some agents give the hooks of a session's end one second in all.
_LAST_SNAPSHOT_S = 0.4


@contextlib.contextmanager
def _harmless_if_it_fails(step: str) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError, ValueError) as error:
        log.info("hook.step_failed", step=step, cause=str(error))


class Hook:
    def __init__(
        self,
        event: Event,
        question: Question,
        open_repo: Open,
        snapshots: Snapshots,
        keep: Callable[[Repo], None],
    ) -> None:
        self._event, self._question, self._open_anew = event, question, open_repo
        self._opened: dict[str, Repo] = {}
        self._snapshots, self._keep = snapshots, keep
        self._guard = Guard(self._open, self._company_in)
        self._sessions: Sessions | None = None
        self._greeting = Decision()

    async def decide(self, seconds: float) -> Decision:
        """What was decided before the deadline stands."""
        with anyio.move_on_after(seconds) as scope:
            await self._handle(seconds)
        if scope.cancelled_caught:
            log.warning("hook.timed_out", path=self._event.cwd, seconds=seconds)
        return self._guard.decision if self._event.kind is Kind.SHELL else self._greeting

    async def _open(self, path: str) -> Repo:
        if path not in self._opened:
            self._opened[path] = await self._open_anew(path)
        return self._opened[path]

    async def _handle(self, seconds: float) -> None:
        event, repo = self._event, None
        finder = await self._read_command()
        is_harmless = not (finder.hazards or finder.worth_saving)
        if is_harmless and has_stayed(event, self._question.caller):
            return
        if event.cwd:
            with contextlib.suppress(Failure, OSError, ValueError):
                repo = await self._open(event.cwd)
        with _harmless_if_it_fails("identify"):
            self._sessions = await self._identify(repo)
        await self._judge(finder, repo)
        # Even for a denial: the user may well go on to run it by hand.
        for threatened, command in self._guard.at_risk.values():
            await self._snapshots.take_within(
                threatened, threatened.here, f"before {command}", seconds
            )
        if self._sessions:
            with _harmless_if_it_fails("claim"):
                await self._sessions.follow(repo, self._question.caller)
        if repo and repo.here.root and event.kind is Kind.END:
            await self._snapshots.take_within(repo, repo.here, EDITS, _LAST_SNAPSHOT_S)
        elif repo and repo.here.root and event.kind is not Kind.OTHER:
            self._keep(repo)
            if event.kind is Kind.START:
                with _harmless_if_it_fails("greet"):
                    await self._greet(repo)

    async def _identify(self, repo: Repo | None) -> Sessions | None:
        if repo:
            scene = await set_scene(repo, self._question)
            pid = await scene.read(lambda: scene.census.host_pid)
        else:
            pid = await read_in_thread(lambda: Census((), KNOWN, self._question.caller).host_pid)
        return Sessions(pid, self._event) if pid else None

    async def _company_in(self, repo: Repo) -> Company:
        question = replace(self._question, path=str(repo.here))
        return await company_in(repo, question, self._sessions)

    async def _read_command(self) -> Finder:
        event, env = self._event, self._question.caller.env
        finder, given = Finder(self._open, env), (event.command, event.runs_in, env)
        try:
            if 0 < len(event.command) < _SHORT_COMMAND_CHARS:
                await finder.read(calls_in(*given))
            elif 0 < len(event.command) <= _MOST_COMMAND_CHARS:
                await finder.read(await read_in_thread(calls_in, *given))
        except Unreadable:
            # The grammar also turns down a little that a shell would run.
            finder.worth_saving.append(None)
        return finder

    async def _judge(self, finder: Finder, repo: Repo | None) -> None:
        for hazard in finder.hazards:
            with _harmless_if_it_fails("guard"):
                await self._guard.judge(hazard)
        for directory in dict.fromkeys(finder.worth_saving):
            with contextlib.suppress(Failure, OSError, ValueError):
                there = await self._open(directory) if directory else repo
                if there and there.here.root:
                    self._guard.at_risk.setdefault(there.here.root, (there, "a shell command"))

    async def _greet(self, repo: Repo) -> None:
        company = await self._company_in(repo)
        if company.coworkers or company.maybe:
            message = (
                f"worktreed: {company} also working in {repo.here.root}. Uncommitted changes there "
                "may be theirs. Stage your files by name, and do not stash, reset, restore, clean "
                "or change branch. For a worktree of your own: "
                f"`worktreectl create {company.free_name} --base HEAD`."
            )
            self._greeting = Decision("inform", printable(message))
