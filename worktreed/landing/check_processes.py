"""Runs a check, or a setup command for it, so that nothing which it starts outlives the check.

Each command leads a session of its own, in the sense of setsid(2). The session holds the command's
process group, and also the groups that programs such as `timeout` make. A process that has left the
session, as a build daemon does, is meant to stay.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator

import anyio
import psutil

from worktreed.base.programs import run_program
from worktreed.base.tasks import finish_in_thread
from worktreed.lifecycle.program_env import ShellCommand

_GRACE_S, _POLL_S = 2, 0.01
# The watchdog reads a list of process groups each time that the list changes. Its input ends when
# worktreed closes the pipe or dies, and it then kills the groups in the last list.
_WATCHDOG = 'while read -r line; do last=$line; done; for id in $last; do kill -9 "-$id"; done'
# A command waits until the watchdog has been told of it, and never starts if worktreed dies first.
_ONCE_WATCHED = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "sh")


class CheckProcesses:
    """The commands that have been run for one check."""

    def __init__(self, watchdog_fd: int, umask: int) -> None:
        self._watchdog_fd, self._umask = watchdog_fd, umask
        self._sessions: list[int] = []

    async def run(self, shell: ShellCommand, cwd: str, log_path: str, timeout_s: float) -> int:
        """Return the command's exit status, or raise TimeoutError.

        What it leaves in the background runs on until `end_all`, because a setup command may start
        a server for the check.
        """
        reading, writing = os.pipe()

        def release(pid: int) -> None:
            self._watch([*self._sessions, pid])
            os.write(writing, b"\n")

        with (
            os.fdopen(reading, "rb") as stdin,
            os.fdopen(writing, "wb"),
            await finish_in_thread(open, log_path, "ab") as output,
        ):
            done = await run_program(
                [*_ONCE_WATCHED, *shell.argv], cwd=cwd, env=shell.env, timeout=timeout_s,
                umask=self._umask, stdin=stdin, output=output, on_start=release,
            )  # fmt: skip
        # The id of an empty session may be given to another program.
        self._watch(list(set((await finish_in_thread(_members, self._sessions)).values())))
        return done.status

    def _watch(self, sessions: list[int]) -> None:
        self._sessions = sessions
        with contextlib.suppress(BrokenPipeError):
            os.write(self._watchdog_fd, f"{' '.join(map(str, sessions))}\n".encode())

    async def end_all(self) -> None:
        """End every process that is left, and wait until it is gone."""
        for signum in (signal.SIGTERM, signal.SIGKILL):
            deadline, signalled = anyio.current_time() + _GRACE_S, set[int]()
            while self._sessions and anyio.current_time() < deadline:
                members = await finish_in_thread(_members, self._sessions)
                for pid in members.keys() - signalled:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signum)
                signalled.update(members)
                self._sessions = list(set(members.values()))
                if members:
                    await anyio.sleep(_POLL_S)
        self._watch([])


@contextlib.asynccontextmanager
async def check_processes(umask: int) -> AsyncIterator[CheckProcesses]:
    """End the commands' processes when the block ends, or when worktreed is killed."""
    reading, writing = os.pipe()
    try:
        with anyio.CancelScope(shield=True):
            watchdog = await anyio.open_process(
                ["/bin/sh", "-c", _WATCHDOG], stdin=reading, stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL, cwd="/", env={}, start_new_session=True,
            )  # fmt: skip
    except BaseException:
        os.close(writing)
        raise
    finally:
        os.close(reading)
    processes = CheckProcesses(writing, umask)
    try:
        yield processes
    finally:
        with anyio.CancelScope(shield=True):
            try:
                await processes.end_all()
            finally:
                os.close(writing)
                # A watchdog that someone has suspended must not hold up the queue.
                with anyio.move_on_after(_GRACE_S):
                    await watchdog.wait()


def _members(sessions: list[int]) -> dict[int, int]:
    """Map each live process in these sessions to its session. This does blocking I/O."""
    members = {}
    for pid in psutil.pids():
        try:
            session = os.getsid(pid)
            if session in sessions and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members[pid] = session
        except (OSError, psutil.Error):
            continue
    return members


def describe_exit(status: int) -> str:
    """Return the end of a sentence that says how a command failed."""
    return f"was killed by signal {-status}" if status < 0 else f"failed with exit status {status}"
