"""Runs a program with a timeout and no terminal. Stopping the program stops its children too."""

import contextlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

import anyio
from anyio.abc import Process

from worktreed.base.late_imports import LateModule
from worktreed.system.nameless_files import anonymous_file

if TYPE_CHECKING:
    import psutil
else:
    psutil = LateModule("psutil")

_KILL_GRACE_S = 2


@dataclass(frozen=True, slots=True)
class ProgramResult:
    """The exit status and the output of a program that has ended."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def error_summary(self) -> str:
        """Return the end of the program's error output on one line, or else its exit status."""
        lines = (line.strip() for line in os.fsdecode(self.stderr[-4000:]).splitlines())
        messages = [line for line in lines if line and not line.startswith("hint:")]
        return "; ".join(messages[-5:]) or f"exit status {self.status}"


def path_folders(search_path: str) -> list[str]:
    """Return the absolute folders in a value of PATH."""
    # A relative entry would mean a different directory to the caller and to the daemon.
    return [folder for folder in search_path.split(":") if folder[:1] == "/"]


def find_program(name: str, search_path: str) -> str | None:
    """Find a program as `shutil.which` does, which is too slow for every command to call."""
    paths = [name] if "/" in name else (f"{folder}/{name}" for folder in path_folders(search_path))
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


async def run_program(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float | None,
    cwd: str = "/",
    stdin: bytes | IO[bytes] = b"",
    umask: int = -1,
    pass_fds: Sequence[int] = (),
    output: IO[bytes] | None = None,
    on_start: Callable[[int], None] | None = None,
    stdout_to: IO[bytes] | None = None,
) -> ProgramResult:
    """Run a program to its end, or raise TimeoutError after `timeout` seconds.

    If `output` is given, the program's stdout and stderr both go to that file, and are not
    returned. `on_start` is given the program's pid, which is also the id of its process group.
    `stdout_to` takes only the program's stdout.
    """
    # The streams are files, because a hook that leaves a background job would keep a pipe open for
    # good.
    with anonymous_file() as source, anonymous_file() as stdout, anonymous_file() as stderr:
        if isinstance(stdin, bytes):
            source.write(stdin)
            source.seek(0)
        await anyio.lowlevel.checkpoint_if_cancelled()
        # The start is shielded, because cancelling it halfway would leave a process with no owner.
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                argv,
                stdin=source if isinstance(stdin, bytes) else stdin,
                stdout=output or stdout_to or stdout,
                stderr=output or stderr,
                cwd=cwd,
                env=env,
                umask=umask,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        try:
            if on_start:
                on_start(process.pid)
            with anyio.fail_after(timeout):
                status = await process.wait()
        except BaseException:
            await _kill_process_tree(process)
            raise
        stdout.seek(0)
        stderr.seek(0)
        return ProgramResult(status, stdout.read(), stderr.read())


async def _kill_process_tree(process: Process) -> None:
    # Some build tools give each job a process group of its own, so the descendants are signalled
    # too. They are listed first, while their parents are still alive.
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    # SIGTERM comes first, because git removes its lock files on that signal.
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for descendant in descendants:
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(descendant.pid) != process.pid:
                    descendant.send_signal(signum)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signum)
        with anyio.move_on_after(_KILL_GRACE_S, shield=True):
            await process.wait()
