"""Handles one hook event from one agent. No failure here keeps the agent from going on.

Before a shell command, the handler has the guard judge whether the command would harm someone
else's work, and takes snapshots of the files that the command could destroy. It also records
where the session works, what it edits and how its turn stands, tells a new session who else is
working there, passes on the notices that were left for the session, and tells it of the conflicts
that its edits make.

A gap in protection is a step that failed or ran out of time. Gaps are reported as warnings.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import anyio

from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.agents.sessions import stored_host, stored_pids
from worktreed.base.disk_spelling import real_path
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Code, Failure
from worktreed.base.logs import log
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.text import printable
from worktreed.git.discovery import top_level
from worktreed.hooks.conflict_notices import ConflictNotices
from worktreed.hooks.formats import Event, EventKind
from worktreed.hooks.guard.checkouts_at_risk import CheckoutAtRisk, CheckoutsAtRisk
from worktreed.hooks.guard.coworkers import Coworkers, coworkers_in
from worktreed.hooks.guard.decision import Decision, is_turned_off
from worktreed.hooks.guard.effects import OpenRepo
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.guard.hazard_finder import HazardFinder
from worktreed.hooks.guard.judge import Guard
from worktreed.hooks.guard.path_effects import PathEffects
from worktreed.hooks.session_recorder import SessionRecorder, is_already_recorded, recent_host
from worktreed.rescue.notices import post_notice
from worktreed.rescue.snapshots import EDITS_REASON, Snapshots, describe_for_warning
from worktreed.tracking.repo import Repo
from worktreed.verdict.context import VerdictRequest

# The snapshot at a session's end is brief, because some agents allow those hooks only one second in
# total.
_FINAL_SNAPSHOT_TIMEOUT_S = 0.4
# Reading the command and taking the snapshots must end when these fractions of the hook's time have
# passed.
_READING_SHARE, _SAVING_SHARE = 0.6, 0.9
# A hook may spend this fraction of its time on finding who else is in the checkouts.
_JUDGING_SHARE = 0.5
# It may spend this fraction on finding the checkouts that deleted or overwritten paths are in.
_PATHS_SHARE = 0.4
# The search for conflicts must end when this fraction has passed. The next event continues it.
_CONFLICTS_SHARE = 0.75
_MAX_CONCURRENT_SNAPSHOTS = 4
_NOTICE_TIMEOUT_S = 0.5
_MAX_NOTICES = 3


class HookHandler:
    """Handles a single event. Create one for each event, and call `decide`.

    `start_snapshots` asks the daemon to take snapshots of a checkout in the background.
    """

    def __init__(
        self,
        event: Event,
        request: VerdictRequest,
        open_repo: OpenRepo,
        snapshots: Snapshots,
        start_snapshots: Callable[[Repo], None],
    ) -> None:
        self._event, self._request, self._open_repo = event, request, open_repo
        self._opened: dict[str, Repo] = {}
        self._coworkers: dict[str, Coworkers] = {}
        self._snapshots, self._start_snapshots = snapshots, start_snapshots
        self._guard = Guard(
            self._open, self._coworkers_in, self._may_have_others_edits, event.runs_in
        )
        # Once the session is recorded, this holds the pid of its host and its id.
        self._own_session: tuple[int, str] | None = None
        self._start_decision = Decision()
        # These say where the hook itself fell short. They are also stored as notices, which
        # `verdict` and `doctor` show.
        self._protection_gaps: list[str] = []
        # These are not stored as notices, because `Snapshots` keeps its own record of them.
        self._snapshot_warnings: list[str] = []
        # These were left for the session's model. See `agents/session_notices.py`.
        self._session_notices: list[str] = []
        self._conflicts = ConflictNotices(event, self._session_notices)

    async def decide(self, seconds: float) -> Decision:
        """Handle the event within `seconds`, and return what to tell the agent.

        If time runs out, whatever was decided by then still holds, and a warning says what was not
        done.
        """
        is_shell = self._event.kind is EventKind.SHELL
        with anyio.move_on_after(seconds) as scope, self._step("the hook failed"):
            await self._handle(seconds)
        if scope.cancelled_caught:
            log.warning("hook.timed_out", path=self._event.cwd, seconds=seconds)
            consequence = (
                "a command may be unjudged and its files unsaved" if is_shell else "gave up"
            )
            self._protection_gaps.append(
                f"a hook ran out of time after {seconds:g} s, and {consequence}"
            )
        with self._step("an edit may go unchecked for conflicts"):
            await self._conflicts.leave_rest_for_next_event()
        if self._protection_gaps:
            with anyio.move_on_after(_NOTICE_TIMEOUT_S):
                await read_in_thread(self._post_notices)
        return self._decision().with_notices(self._session_notices)

    def _decision(self) -> Decision:
        if self._event.kind is EventKind.SHELL:
            return self._guard.decision.with_protection_gaps(
                self._protection_gaps + self._snapshot_warnings
            )
        if self._event.kind is EventKind.START and self._protection_gaps:
            return replace(
                self._start_decision.with_protection_gaps(self._protection_gaps), action="inform"
            )
        return self._start_decision

    def _post_notices(self) -> None:
        root = self._event.cwd and top_level(real_path(self._event.cwd))
        for gap in list(dict.fromkeys(self._protection_gaps))[:_MAX_NOTICES]:
            post_notice(root or self._event.cwd, gap)

    @contextlib.contextmanager
    def _step(self, if_it_fails: str) -> Iterator[None]:
        """Run a block as one step. If it fails, record a gap in protection and go on."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                log_error("hook", error, step=if_it_fails)
                self._protection_gaps.append(f"{if_it_fails}: {describe_for_warning(error)}")

    async def _open(self, path: str) -> Repo:
        if path not in self._opened:
            self._opened[path] = await self._open_repo(path)
        return self._opened[path]

    async def _handle(self, seconds: float) -> None:
        event, repo, recorder = self._event, None, None
        save_by = anyio.current_time() + seconds * _SAVING_SHARE
        check_by = anyio.current_time() + seconds * _CONFLICTS_SHARE
        finder = await self._read_command(seconds * _READING_SHARE)
        only_reads = finder.is_harmless and not finder.footprint
        if only_reads and is_already_recorded(event, self._request.caller):
            return
        if event.cwd:
            with self._step("the session's checkout could not be opened"):
                repo = await self._open(event.cwd)
        if finder.only_for_a_person:
            with self._step("the guard could not judge a command that only a person may run"):
                await self._guard.leave_to_a_person(finder.only_for_a_person, repo)
        if finder.path_changes:
            await self._add_path_effects(finder, repo, seconds * _PATHS_SHARE)
        await self._record_unread_parts(finder, repo)
        with self._step("the session could not be recorded"):
            recorder = await self._record_session(repo)
        with anyio.move_on_after(seconds * _JUDGING_SHARE) as judging:
            for hazard in finder.hazards:
                with self._step("the guard could not judge a git command"):
                    await self._guard.judge(hazard)
        if judging.cancelled_caught:
            self._protection_gaps.append(
                "the guard ran out of time, and left git commands unjudged"
            )
        # The files are saved even if the command is denied, since the user may then run it by hand.
        await self._save_files_at_risk(finder, repo, save_by)
        if recorder:
            with self._step("the session's state could not be recorded"):
                await recorder.note_turn(repo)
            with self._step("the session's work could not be recorded"):
                await self._record_call(recorder, finder.footprint)
            with self._step("the session could not be given its notices"):
                await recorder.take_notices(self._session_notices)
            for checkout in recorder.checkouts.values():
                self._start_snapshots(checkout)
            with self._step("an edit could not be checked for conflicts"):
                await self._conflicts.check(check_by)
        if repo and repo.here.root and event.kind is EventKind.END:
            await self._snapshots.take_within(
                repo, repo.here, EDITS_REASON, _FINAL_SNAPSHOT_TIMEOUT_S
            )
        elif repo and repo.here.root and event.kind is not EventKind.OTHER:
            self._start_snapshots(repo)
            if event.kind is EventKind.START:
                with self._step("coworkers could not be looked for"):
                    await self._announce_coworkers(repo)

    async def _record_session(self, repo: Repo | None) -> SessionRecorder | None:
        """Record that the session is running. Return None if the hook belongs to no process."""
        caller = self._request.caller
        scan = ProcessScan(agent_kinds(await repo.config()) if repo else KNOWN_AGENTS)
        if not (pid := recent_host(self._event, caller)):
            pid = (await read_in_thread(identify_caller, scan, caller)).hook_pid
        if not pid:
            return None
        recorder = SessionRecorder(pid, self._event, caller, self._open, scan)
        self._conflicts.place = recorder.place
        await recorder.note_event(repo)
        # The session keeps its first id, even if its agent now gives another.
        if session := recorder.session:
            self._request = replace(self._request, caller=replace(caller, session=session.id))
            self._own_session = pid, session.id
        return recorder

    async def _record_call(self, recorder: SessionRecorder, footprint: Footprint) -> None:
        if self._event.kind is EventKind.TOOL_ENDED:
            await recorder.finish_call()
        elif self._guard.decision.action != "deny":
            await recorder.begin_call(footprint)

    async def _coworkers_in(self, repo: Repo) -> Coworkers:
        if (path := str(repo.here)) not in self._coworkers:
            request = replace(self._request, path=path)
            self._coworkers[path] = await coworkers_in(repo, request, self._event)
        return self._coworkers[path]

    def _may_have_others_edits(self, repo: Repo) -> bool:
        """Whether any other stored session, running or not, has an edit in the checkout."""
        return any(
            (visit := session.visits.get(repo.here.git_dir)) and visit.edits
            for pid in stored_pids()
            if (host := stored_host(pid))
            for session in host.sessions
            if (pid, session.id) != self._own_session
        )

    async def _read_command(self, seconds: float) -> HazardFinder:
        """Find the parts of the event's shell command that could destroy work, within `seconds`."""
        finder = HazardFinder(self._open, self._request.caller.env, seconds)
        if self._event.command:
            with anyio.move_on_after(seconds) as scope:
                await finder.read(self._event.command, self._event.runs_in)
            if scope.cancelled_caught:
                finder.gaps.append("time ran out")
        return finder

    async def _add_path_effects(
        self, finder: HazardFinder, repo: Repo | None, seconds: float
    ) -> None:
        """Add to the finder's hazards what its changes to paths would do, within `seconds`."""
        effects = PathEffects(self._open)
        with anyio.move_on_after(seconds) as scope, self._step("a snapshot may be missing"):
            await effects.add(finder.path_changes, repo)
        if scope.cancelled_caught:
            finder.gaps.append("time ran out")
        finder.hazards += effects.hazards
        self._protection_gaps += effects.warnings

    async def _record_unread_parts(self, finder: HazardFinder, repo: Repo | None) -> None:
        """Record what could not be read or judged as a protection gap, unless the guard is off."""
        gaps = [f"the guard could not judge a git command: {why}" for why in finder.failures]
        if finder.gaps:
            reasons = "; ".join(dict.fromkeys(finder.gaps))
            gaps.append(
                f"the guard could not read all of a command ({reasons}), "
                "so it judged only the plain git commands that it found, and skipped the rest"
            )
        if gaps:
            log.info("guard.skipped", path=self._event.cwd, gaps=list(dict.fromkeys(finder.gaps)))
            with contextlib.suppress(Failure, OSError):
                if repo and is_turned_off(await repo.config()):
                    return
            self._protection_gaps += gaps

    async def _save_files_at_risk(
        self, finder: HazardFinder, repo: Repo | None, deadline: float
    ) -> None:
        """Take a snapshot of each checkout in which the command could destroy files."""
        checkouts, if_it_fails = CheckoutsAtRisk(self._open), "a snapshot may be missing"
        for hazard in finder.hazards:
            with self._step(if_it_fails):
                await checkouts.add_hazard(hazard)
        if (
            repo
            and repo.here.root
            and (finder.has_unknown_target or finder.gaps or finder.failures)
        ):
            checkouts.add(repo)
            if finder.deletes_unknown_folder:
                with self._step(if_it_fails):
                    await checkouts.add_nested_worktrees(repo)

        async def save(checkout: CheckoutAtRisk) -> None:
            with self._step(if_it_fails):
                warnings = await self._snapshots.save_before_command(
                    checkout.repo,
                    f"before {checkout.command}",
                    checkout.at_risk,
                    deadline - anyio.current_time(),
                )
                self._snapshot_warnings += warnings

        if checkouts.by_root:
            await map_concurrently(
                save, list(checkouts.by_root.values()), _MAX_CONCURRENT_SNAPSHOTS
            )

    async def _announce_coworkers(self, repo: Repo) -> None:
        coworkers = await self._coworkers_in(repo)
        if coworkers:
            message = (
                f"worktreed: {coworkers.names_with_verb()} also working in {repo.here.root}. "
                "Uncommitted changes there may be theirs. "
                "Stage your files by name, and do not stash, reset, restore, clean "
                "or change branch. For a worktree of your own: "
                f"`worktreectl create {coworkers.unused_worktree_name} --base HEAD`."
            )
            self._start_decision = Decision("inform", printable(message))
