"""Runs `worktreed.notify` in the background, when a session comes to need the person.

A hook only finds out which notifications are due (`notify_hook.py`), and hands them to a
`Notifier`. The daemon has one for as long as it runs. A hook without the daemon starts a process
that has one for a few seconds, by running this module.
"""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from functools import partial

import anyio

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.event_loop import run_async
from worktreed.base.logs import log, start_logging
from worktreed.base.supervisor import Supervisor
from worktreed.base.tasks import Wakeup, finish_in_thread
from worktreed.base.tuning import read_tuning
from worktreed.base.wire import from_json, to_json
from worktreed.git.runner import Git
from worktreed.status.notified_states import (
    FollowedSession,
    followed_sessions,
    has_ended,
    look_at_sessions,
)
from worktreed.status.notify_command import Notification, run_notify_command
from worktreed.status.notify_failures import note_failure, note_success
from worktreed.system.nameless_files import anonymous_file
from worktreed.tracking.repo import DirectSource, RepoSource
from worktreed.worktrees import settings

# For this long after an event, a state that the event announced is looked for in quick steps.
_CONFIRMATION_S, _QUICK_STEP_S = 5, 0.1
# Otherwise the sessions are looked at this often, or less often if there are very many.
_LOOK_EVERY_S, _IDLE_FACTOR, _MAX_IDLE_S = 2, 400, 10


class Notifier:
    """Follows the sessions between their events, and sends the notifications."""

    def __init__(self, repo_source: RepoSource, supervisor: Supervisor) -> None:
        self._repo_source, self._supervisor = repo_source, supervisor
        # This has the environment of each session's latest hook, by the session's key.
        self._environments: dict[str, Mapping[str, str]] = {}
        self._had_event = Wakeup()
        self._sending: set[anyio.Event] = set()

    def hand_over(
        self, followed: list[FollowedSession], due: list[FollowedSession], env: Mapping[str, str]
    ) -> None:
        """Take over from a hook, which has looked at `followed` and found these to be due."""
        self._environments.update((each.key, env) for each in (*followed, *due))
        self._send_soon(due)
        self._had_event.wake()

    async def follow(self) -> None:
        """Look at the sessions for as long as the daemon runs."""
        pause_s = 0.0
        while True:
            with anyio.move_on_after(pause_s) as pause:
                await self._had_event.wait()
            if not pause.cancelled_caught:
                await self.await_confirmations()
            began = time.monotonic()
            await self.look_at_all()
            pause_s = min(
                max((time.monotonic() - began) * _IDLE_FACTOR, _LOOK_EVERY_S), _MAX_IDLE_S
            )

    async def await_confirmations(self) -> None:
        """Look in quick steps while an agent has yet to confirm what its event announced."""
        deadline = time.monotonic() + _CONFIRMATION_S
        while time.monotonic() < deadline and any(
            each.is_about_to_change for each in followed_sessions()
        ):
            await anyio.sleep(_QUICK_STEP_S)
            self._send_soon(
                await finish_in_thread(look_at_sessions, lambda each: each.is_about_to_change)
            )

    async def look_at_all(self) -> None:
        known_before = set(self._environments)
        if followed_sessions():
            self._send_soon(
                await finish_in_thread(
                    look_at_sessions, lambda each: each.is_in_turn or has_ended(each)
                )
            )
        for key in known_before - {each.key for each in followed_sessions()}:
            self._environments.pop(key, None)

    async def wait_until_sent(self) -> None:
        for sent in list(self._sending):
            await sent.wait()

    def _send_soon(self, due: list[FollowedSession]) -> None:
        for session in due:
            self._sending.add(sent := anyio.Event())
            env = self._environments.get(session.key, os.environ)
            self._supervisor.run_once("notify", partial(self._send, session, env, sent))

    async def _send(
        self, session: FollowedSession, env: Mapping[str, str], sent: anyio.Event
    ) -> None:
        try:
            git = await Git.checked(env)
            if command := await self._command_for(git, session):
                news = Notification(
                    session.root, session.name, session.state.value, session.detail or ""
                )
                await run_notify_command(command, news, git.env, git.tuning.notify_timeout)
                await finish_in_thread(note_success, session.common_dir)
                log.info("notify.sent", path=session.root, state=session.state.value)
        except Exception as error:
            await finish_in_thread(note_failure, session.common_dir, error)
        except anyio.get_cancelled_exc_class():
            cause = "the daemon stopped before the command had ended"
            note_failure(session.common_dir, operational_failure(cause, ""))
            raise
        finally:
            self._sending.remove(sent)
            sent.set()

    async def _command_for(self, git: Git, session: FollowedSession) -> str | None:
        try:
            repo = await self._repo_source.open(git, session.root)
        except Failure as failure:
            if failure.code is not Code.NOT_A_REPO:
                raise
            # An agent may remove its own worktree as it ends.
            repo = await self._repo_source.open(git, session.common_dir)
        return settings.NOTIFY.read(await repo.config())


def hand_over_to_new_process(
    followed: list[FollowedSession], due: list[FollowedSession], env: Mapping[str, str]
) -> None:
    """Do as `Notifier.hand_over` does, for a hook that runs without the daemon."""
    if not (due or any(each.is_about_to_change for each in followed)):
        return
    with anonymous_file() as stdin:
        stdin.write(to_json(due).encode())
        stdin.seek(0)
        # The agent waits until the hook's output is closed, so the process must not inherit that.
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
        )


async def _run_for_hook(due: list[FollowedSession]) -> None:
    async with anyio.create_task_group() as tasks:
        notifier = Notifier(DirectSource(), supervisor := Supervisor(tasks))
        notifier.hand_over([], due, os.environ)
        supervisor.run_once("notify.following", notifier.await_confirmations)


if __name__ == "__main__":
    start_logging(read_tuning(os.environ).log_bytes)
    run_async(_run_for_hook, from_json(sys.stdin.buffer.read(), list[FollowedSession]))
