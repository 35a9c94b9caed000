"""Sends one notification, by running the command that `worktreed.notify` names.

Names, paths and details reach a shell command only through its environment, and a desktop's command
only as arguments. They are never part of the text that a shell or AppleScript reads.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import anyio

from worktreed.base.errors import operational_failure
from worktreed.base.locks import try_lock
from worktreed.base.paths import state_dir
from worktreed.base.programs import find_program, run_program
from worktreed.base.text import printable
from worktreed.system import desktop
from worktreed.worktrees.settings import DESKTOP

# The command and all that it starts have this variable, and their hooks notify nobody. Otherwise a
# command that runs an agent would be run again when that agent is done, for ever.
INSIDE_NOTIFY_VARIABLE = "WORKTREED_NOTIFYING"
MAX_RUNNING = 8
_SLOT_RETRY_S = 0.1


@dataclass(frozen=True, slots=True)
class Notification:
    """The news that an agent in a worktree has entered a state."""

    path: str
    agent: str
    state: str
    detail: str

    @property
    def worktree_id(self) -> str:
        return os.path.basename(self.path)

    @property
    def title(self) -> str:
        verb = "has" if self.state == "failed" else "is"
        return printable(f"{self.worktree_id}: {self.agent} {verb} {self.state}")


async def run_notify_command(
    command: str, notification: Notification, env: Mapping[str, str], timeout_s: float
) -> None:
    """Run the command with this environment. Raise Failure or OSError unless it succeeds."""
    variables = {
        **env,
        **desktop.bus_variables(env),
        INSIDE_NOTIFY_VARIABLE: "1",
        "WORKTREE_ID": notification.worktree_id,
        "WORKTREE_PATH": notification.path,
        "AGENT_NAME": notification.agent,
        "AGENT_STATE": notification.state,
        "AGENT_DETAIL": notification.detail,
    }
    argv = desktop_argv(notification, env) if command == DESKTOP else ["/bin/sh", "-c", command]
    hint = "try the command by hand; `git config --show-origin worktreed.notify` shows it"
    async with _slot(timeout_s):
        try:
            # It runs in `/`, because a process in the worktree would keep `remove` from working.
            result = await run_program(argv, env=variables, timeout=timeout_s, cwd="/")
        except TimeoutError:
            cause = f"the command was stopped after {timeout_s:g} s"
            raise operational_failure(cause, hint) from None
    if result.status:
        raise operational_failure(f"the command failed: {result.error_summary[-300:]}", hint)


def desktop_program(env: Mapping[str, str]) -> str:
    """Return the path of the system's command for notifications, or raise Failure."""
    name = desktop.notifier_name()
    if program := find_program(name, env.get("PATH", os.defpath)):
        return program
    hint = "install it (on Debian, libnotify-bin), or set worktreed.notify to another command"
    raise operational_failure(f"{name} is not on PATH", hint)


def desktop_argv(notification: Notification, env: Mapping[str, str]) -> list[str]:
    program, body = desktop_program(env), printable(notification.detail or notification.path)
    return [program, *desktop.notifier_arguments(notification.title, body)]


@contextlib.asynccontextmanager
async def _slot(timeout_s: float) -> AsyncIterator[None]:
    """Hold one of a few lock files, which bounds the commands that all our processes run."""
    os.makedirs(folder := f"{state_dir()}/notify-locks", 0o700, exist_ok=True)
    # This is long enough for the commands that hold the locks now to be stopped.
    deadline = anyio.current_time() + 2 * timeout_s
    while True:
        locks = (try_lock(f"{folder}/{number}") for number in range(MAX_RUNNING))
        if (fd := next((each for each in locks if each is not None), None)) is not None:
            break
        if anyio.current_time() > deadline:
            cause = f"{MAX_RUNNING} earlier commands were still running"
            raise operational_failure(cause, "make the command return sooner")
        await anyio.sleep(_SLOT_RETRY_S)
    try:
        yield
    finally:
        os.close(fd)
