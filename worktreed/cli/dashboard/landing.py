"""Follows one landing that the dashboard has asked the daemon for, in a thread of its own.

A landing can wait and check for a long time. The daemon finishes it even if the dashboard quits.
"""

import contextlib
import threading
from collections.abc import Callable
from functools import partial

from worktreed.api import land as land_api
from worktreed.api.daemon import Progress
from worktreed.base.errors import Code, Failure, as_reported_failure
from worktreed.cli.dashboard.changes import Outcome, OwnChange
from worktreed.cli.dashboard.question import Question
from worktreed.client import Cancelled, Client, Unreachable
from worktreed.worktrees.staleness import WorktreeStage

_WARNING = "warning: "
# This is how long quitting waits for the daemon to take a landing, or to stop one.
_QUIT_TIMEOUT_S = 10


class _StoppedTooLate(Failure):
    """Raised when the work may have landed in spite of the stop."""


class RunningLanding:
    """A landing. `on_change` is called in its thread whenever `progress` or `outcome` changes."""

    def __init__(
        self,
        question: Question,
        env: dict[str, str],
        umask: int | None,
        on_change: Callable[["RunningLanding"], object],
    ) -> None:
        self.question, self.id = question, question.worktree.id
        self.progress = "starting"
        self.outcome: Outcome | Failure | None = None
        # A landing that fails or is stopped has no result, and sends its warnings as progress.
        self.warnings: list[str] = []
        self.is_stopping = False
        self._env, self._umask, self._on_change = env, umask, on_change
        self._cancel: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._is_sent_or_ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Cancel the landing. The outcome tells whether that came in time."""
        with self._lock, contextlib.suppress(Failure):
            self.is_stopping = True
            if self._cancel:
                self._cancel()

    def last_words(self) -> list[str]:
        """Wait until the dashboard can exit, and return the lines to print about this landing."""
        if self.is_stopping:
            self._thread.join(_QUIT_TIMEOUT_S)
        is_sent = self._is_sent_or_ended.wait(_QUIT_TIMEOUT_S)
        warnings = [_WARNING + each for each in self.warnings]
        match self.outcome:
            case Failure() as failure:
                return [*warnings, *failure.whole_message.split("\n"), f"hint: {failure.hint}"]
            case Outcome(paragraphs, own_warnings, change):
                hint = [f"hint: to take it back: worktreectl undo {change.name}"] if change else []
                return [paragraphs[0], *(_WARNING + each for each in own_warnings), *hint]
        if not is_sent:
            return [f"The daemon did not answer, so the landing of {self.id} has not begun."]
        if self.is_stopping:
            return [f"The daemon is still stopping the landing of {self.id}."]
        return [
            f"The landing of {self.id} goes on in the daemon.",
            "hint: `worktreectl status` shows how far it is, and `worktreectl undo --list` whether "
            "it has landed",
        ]

    def _run(self) -> None:
        try:
            self.outcome = self._land()
        except Exception as error:
            self.outcome = self._naming_the_worktree(as_reported_failure(error, "the landing"))
        self._is_sent_or_ended.set()
        self._on_change(self)

    def _naming_the_worktree(self, failure: Failure) -> Failure:
        """Several landings can run at once, so a failure must say which one it is about."""
        if isinstance(failure, Unreachable) and self._is_sent_or_ended.is_set():
            message = f"the daemon went away during the landing of {self.id}"
            return Failure(failure.code, message, "`worktreectl status` shows whether it landed")
        start = f"did not land {self.id}: "
        if isinstance(failure, _StoppedTooLate) or failure.message.startswith(start):
            return failure
        return Failure(failure.code, start + failure.whole_message, failure.hint)

    def _land(self) -> Outcome:
        worktree = self.question.worktree
        params = land_api.LandParams(
            path=worktree.repo, ids=[worktree.path], caller_env=self._env, umask=self._umask
        )
        with Client() as client:
            self.question.require_same_checkout(client, self._env)
            with self._lock:
                if self.is_stopping:
                    return self._stopped()
                call = client.start(land_api.land, params, on_progress=self._take_progress)
                self._cancel = partial(client.cancel, call)
            self._is_sent_or_ended.set()
            try:
                return self._landed(client.wait(call))
            except Cancelled:
                self._require_not_landed(client)
                return self._stopped()
            finally:
                with self._lock:
                    self._cancel = None

    def _require_not_landed(self, client: Client) -> None:
        """A landing that is cancelled after its target has moved stays landed, without a result."""
        row = self.question.present_row(client, self._env)
        if row is None or row.status is WorktreeStage.MERGED:
            raise _StoppedTooLate(
                Code.OPERATIONAL_ERROR,
                f"{self.id} is merged or gone, so its landing was stopped too late",
                "`worktreectl undo --list` has the name by which to take it back",
            )

    def _take_progress(self, progress: Progress) -> None:
        if progress.message.startswith(_WARNING):
            self.warnings.append(progress.message.removeprefix(_WARNING))
        else:
            self.progress = progress.message.removeprefix(f"{self.id}: ")
            self._on_change(self)

    def _stopped(self) -> Outcome:
        return Outcome([f"Stopped the landing of {self.id}"], self.warnings)

    def _landed(self, result: land_api.LandResult) -> Outcome:
        (landed,) = result.landed
        text = f"Landed {self.id} on {landed.into}{'' if landed.checked else ', with no check'}"
        stays = [f"Kept {self.id}: {landed.stays_because}"] if landed.stays_because else []
        change = OwnChange(self.question, result.undo)
        return Outcome([text, *stays, "u takes that back"], result.warnings, change)
