"""Runs a program with a deadline, no terminal, and no child left behind if it is stopped."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import anyio
import psutil
from anyio.abc import Process

_GRACE_S = 2


@dataclass(frozen=True, slots=True)
class Finished:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def complaint(self) -> str:
        """The end of what it said about failing, on one line."""
        lines = (line.strip() for line in os.fsdecode(self.stderr[-4000:]).splitlines())
        said = [line for line in lines if line and not line.startswith("hint:")]
        return "; ".join(said[-5:]) or f"exit status {self.status}"


def folders_of(search_path: str) -> list[str]:
    # A relative entry would mean a different directory to the caller and to the daemon.
    return [folder for folder in search_path.split(":") if folder[:1] == "/"]


def find_program(name: str, search_path: str) -> str | None:
    """As `shutil.which`, which is too slow for every command to call."""
    paths = [name] if "/" in name else (f"{folder}/{name}" for folder in folders_of(search_path))
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def nameless_file() -> IO[bytes]:
    # Not every Python for Linux has this: conda's does not.
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("worktreed"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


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
) -> Finished:
    """Raises TimeoutError past the deadline. With `output`, all that it prints goes there."""
    # Files, not pipes: a hook that leaves a background job would keep a pipe open for good.
    with nameless_file() as source, nameless_file() as stdout, nameless_file() as stderr:
        if isinstance(stdin, bytes):
            source.write(stdin)
            source.seek(0)
        await anyio.lowlevel.checkpoint_if_cancelled()
        # Cancelled halfway, the start would leave a process that nobody holds.
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                argv,
                stdin=source if isinstance(stdin, bytes) else stdin,
                stdout=output or stdout,
                stderr=output or stderr,
                cwd=cwd,
                env=env,
                umask=umask,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        try:
            with anyio.fail_after(timeout):
                status = await process.wait()
        except BaseException:
            await _end_group(process)
            raise
        stdout.seek(0)
        stderr.seek(0)
        return Finished(status, stdout.read(), stderr.read())


async def _end_group(process: Process) -> None:
    # Noted while their parents live: some build tools give each job a process group of its own.
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    # SIGTERM first, on which git removes its lock files.
    for signum in (signal.SIGTERM, signal.SIGKILL):
        for descendant in descendants:
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(descendant.pid) != process.pid:
                    descendant.send_signal(signum)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signum)
        with anyio.move_on_after(_GRACE_S, shield=True):
            await process.wait()
