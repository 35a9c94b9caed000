"""One event of one agent. Whatever goes wrong, the agent may go on."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

import anyio

from worktreed.agents.caller import identify_caller
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.boundaries import log_error
from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.text import printable
from worktreed.git.discovery import top_level
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.guard.coworkers import Coworkers, coworkers_in
from worktreed.hooks.guard.decision import Decision, Guard, is_turned_off
from worktreed.hooks.guard.files_at_risk import CheckoutAtRisk, CheckoutsAtRisk
from worktreed.hooks.guard.git_calls import HazardFinder, OpenRepo
from worktreed.hooks.session_claims import is_claim_up_to_date, update_claims
from worktreed.rescue.notices import post_notice
from worktreed.rescue.snapshots import EDITS_REASON, Snapshots, cause_of
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import VerdictRequest

# Some agents give the hooks of a session's end one second in all.
_LAST_SNAPSHOT_S = 0.4
# These parts of a hook's time have passed when the reading, and when the snapshots, must end.
_READING_SHARE, _SAVING_SHARE = 0.6, 0.9
# The part of its time that a hook may spend on finding who else is there.
_JUDGING_SHARE = 0.5
_CHECKOUTS_AT_ONCE = 4
_MAX_NOTICE_S = 0.5
_MAX_NOTICES = 3


class HookHandler:
    def __init__(
        self,
        event: Event,
        request: VerdictRequest,
        open_repo: OpenRepo,
        snapshots: Snapshots,
        keep: Callable[[Repo], None],
    ) -> None:
        self._event, self._request, self._open_anew = event, request, open_repo
        self._opened: dict[str, Repo] = {}
        self._coworkers: dict[str, Coworkers] = {}
        self._snapshots, self._keep = snapshots, keep
        self._guard = Guard(self._open, self._coworkers_in)
        self._greeting = Decision()
        # Where the hook itself fell short. These are also kept for `verdict` and `doctor`.
        self._lapses: list[str] = []
        # The snapshots keep their own record of these.
        self._snapshot_warnings: list[str] = []

    async def decide(self, seconds: float) -> Decision:
        """What was decided before the deadline stands, and what was not done is said."""
        is_shell = self._event.kind is EventKind.SHELL
        with anyio.move_on_after(seconds) as scope, self._step("the hook failed"):
            await self._handle(seconds)
        if scope.cancelled_caught:
            log.warning("hook.timed_out", path=self._event.cwd, seconds=seconds)
            undone = "a command may be unjudged and its files unsaved" if is_shell else "gave up"
            self._lapses.append(f"a hook ran out of time after {seconds:g} s, and {undone}")
        if self._lapses:
            with anyio.move_on_after(_MAX_NOTICE_S):
                await read_in_thread(self._post_notices)
        if is_shell:
            return self._guard.decision.with_lapses(self._lapses + self._snapshot_warnings)
        if self._event.kind is EventKind.START and self._lapses:
            return replace(self._greeting.with_lapses(self._lapses), action="inform")
        return self._greeting

    def _post_notices(self) -> None:
        root = self._event.cwd and top_level(os.path.realpath(self._event.cwd))
        for lapse in list(dict.fromkeys(self._lapses))[:_MAX_NOTICES]:
            post_notice(root or self._event.cwd, lapse)

    @contextlib.contextmanager
    def _step(self, if_it_fails: str) -> Iterator[None]:
        """The hook goes on after an error in the block, and says what was left undone."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                log_error("hook", error, step=if_it_fails)
                self._lapses.append(f"{if_it_fails}: {cause_of(error)}")

    async def _open(self, path: str) -> Repo:
        if path not in self._opened:
            self._opened[path] = await self._open_anew(path)
        return self._opened[path]

    async def _handle(self, seconds: float) -> None:
        event, repo, agent_pid = self._event, None, 0
        save_by = anyio.current_time() + seconds * _SAVING_SHARE
        finder = await self._read_command(seconds * _READING_SHARE)
        if finder.is_harmless and is_claim_up_to_date(event, self._request.caller):
            return
        if event.cwd:
            with self._step("the session's checkout could not be opened"):
                repo = await self._open(event.cwd)
        await self._note_gaps(finder, repo)
        with self._step("the session could not be identified"):
            agent_pid = await self._agent_pid(repo)
        with anyio.move_on_after(seconds * _JUDGING_SHARE) as judging:
            for hazard in finder.hazards:
                with self._step("the guard could not judge a git command"):
                    await self._guard.judge(hazard)
        if judging.cancelled_caught:
            self._lapses.append("the guard ran out of time, and left git commands unjudged")
        # Even for a denial: the user may well go on to run it by hand.
        await self._save(finder, repo, save_by)
        if agent_pid:
            with self._step("the session's claim could not be updated"):
                await update_claims(agent_pid, event, repo, self._request.caller)
        if repo and repo.here.root and event.kind is EventKind.END:
            await self._snapshots.take_within(repo, repo.here, EDITS_REASON, _LAST_SNAPSHOT_S)
        elif repo and repo.here.root and event.kind is not EventKind.OTHER:
            self._keep(repo)
            if event.kind is EventKind.START:
                with self._step("coworkers could not be looked for"):
                    await self._greet(repo)

    async def _agent_pid(self, repo: Repo | None) -> int:
        """Return the pid of the process whose hook this is, or 0 if there is none."""
        scan = ProcessScan(agent_kinds(await repo.config()) if repo else KNOWN_AGENTS)
        # On a local disk these reads cannot hang, and they cost less than a thread would.
        if repo and repo.is_local(str(repo.here)):
            return identify_caller(scan, self._request.caller).hook_pid
        return (await read_in_thread(identify_caller, scan, self._request.caller)).hook_pid

    async def _coworkers_in(self, repo: Repo) -> Coworkers:
        if (path := str(repo.here)) not in self._coworkers:
            request = replace(self._request, path=path)
            self._coworkers[path] = await coworkers_in(repo, request, self._event.session_key)
        return self._coworkers[path]

    async def _read_command(self, seconds: float) -> HazardFinder:
        finder = HazardFinder(self._open, self._request.caller.env, seconds)
        if self._event.command:
            with anyio.move_on_after(seconds) as scope:
                await finder.read(self._event.command, self._event.runs_in)
            if scope.cancelled_caught:
                finder.gaps.append("time ran out")
        return finder

    async def _note_gaps(self, finder: HazardFinder, repo: Repo | None) -> None:
        lapses = [f"the guard could not judge a git command: {why}" for why in finder.failures]
        if finder.gaps:
            reasons = "; ".join(dict.fromkeys(finder.gaps))
            lapses.append(
                f"the guard could not read all of a command ({reasons}), "
                "so it judged only the plain git commands that it found, and skipped the rest"
            )
        if lapses:
            log.info("guard.skipped", path=self._event.cwd, gaps=list(dict.fromkeys(finder.gaps)))
            with contextlib.suppress(Failure, OSError):
                if repo and is_turned_off(await repo.config()):
                    return
            self._lapses += lapses

    async def _save(self, finder: HazardFinder, repo: Repo | None, deadline: float) -> None:
        checkouts, unsaved = CheckoutsAtRisk(self._open), "a snapshot may be missing"
        for hazard in finder.hazards:
            with self._step(unsaved):
                await checkouts.add_hazard(hazard)
        with self._step(unsaved):
            await checkouts.add_deletions(finder.deletions, repo)
        if (
            repo
            and repo.here.root
            and (finder.has_unknown_target or finder.gaps or finder.failures)
        ):
            checkouts.add(repo)
            if finder.deletes_unknown_folder:
                with self._step(unsaved):
                    await checkouts.add_nested_worktrees(repo)
        self._lapses += checkouts.warnings

        async def save(doomed: CheckoutAtRisk) -> None:
            with self._step(unsaved):
                warnings = await self._snapshots.save_before_command(
                    doomed.repo,
                    f"before {doomed.command}",
                    doomed.threat,
                    deadline - anyio.current_time(),
                )
                self._snapshot_warnings += warnings

        if checkouts.by_root:
            await map_concurrently(save, list(checkouts.by_root.values()), _CHECKOUTS_AT_ONCE)

    async def _greet(self, repo: Repo) -> None:
        coworkers = await self._coworkers_in(repo)
        if coworkers:
            message = (
                f"worktreed: {coworkers} also working in {repo.here.root}. "
                "Uncommitted changes there may be theirs. "
                "Stage your files by name, and do not stash, reset, restore, clean "
                "or change branch. For a worktree of your own: "
                f"`worktreectl create {coworkers.free_name} --base HEAD`."
            )
            self._greeting = Decision("inform", printable(message))
