"""Starts the daemon's process, either at once or behind a command that does not wait for it.

Whoever starts a daemon holds the start lock until that daemon listens or has failed. So many
commands at once start one daemon, and `daemon stop` can wait for one that is on its way.
"""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from worktreectl import connection
from worktreectl.address import socket_path
from worktreed.base.errors import Failure, operational_failure
from worktreed.base.listener import Listener
from worktreed.base.locks import try_lock
from worktreed.base.logs import log
from worktreed.base.socket_dir import prepare_socket_dir
from worktreed.system.descriptors import open_descriptors

START_TIMEOUT_S = 20
# A start would take processor time from the command, so it waits for the command, but only so long.
_MAX_DELAY_S = 1
# These variables describe one command, so a daemon that outlives the command must not inherit them.
_PER_COMMAND_VARIABLES = (
    "GIT_CONFIG_PARAMETERS",
    "WORKTREED_NO_DAEMON",
    "EXT_SPECS_REPO_URL",
    "EXT_SPECS_LOCAL_PATH",
)


def start_lock_path() -> str:
    return socket_path() + ".start"


@contextlib.contextmanager
def start_after(directory: str | None, *, listens_at_once: bool) -> Iterator[None]:
    """Have another process start a daemon when the block ends, or when this process is killed.

    The daemon watches the checkout at `directory` from its start. Nothing is done if a daemon is
    already being started, and a failure is only logged. Enter the block before any thread starts.

    With `listens_at_once`, the socket is made now and handed to the daemon. A program may then
    connect as soon as the command has returned, and is answered once the daemon is up.
    """
    with contextlib.ExitStack() as until_block_ends:
        try:
            with contextlib.ExitStack() as until_forked:
                prepare_socket_dir(socket_path())
                if (lock := try_lock(start_lock_path())) is not None:
                    until_forked.callback(os.close, lock)
                    block_ended, block_running = os.pipe()
                    until_forked.callback(os.close, block_ended)
                    until_block_ends.callback(os.close, block_running)
                    listener = None
                    if listens_at_once and _is_daemon_absent():
                        listener = Listener(socket_path())
                        until_forked.callback(listener.let_go)
                    _fork_starter(lock, block_ended, directory, listener)
        except (Failure, OSError) as error:
            log.warning("daemon.unavailable", cause=str(error))
        yield


def _fork_starter(
    lock: int, block_ended: int, directory: str | None, listener: Listener | None
) -> None:
    """Fork twice, so that a program which this process execs does not inherit a child."""
    if not (child := os.fork()):
        _run_starter(lock, block_ended, directory, listener)
    # If the caller has SIGCHLD ignored, the wait ends with this error once the child has gone.
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)


def _run_starter(
    lock: int, block_ended: int, directory: str | None, listener: Listener | None
) -> NoReturn:
    try:
        os.setsid()
        # A relative path to the socket must be resolved before the directory changes.
        os.environ["WORKTREED_SOCKET"] = socket_path()
        # The command may look for the processes in its checkout, and must not find this one.
        os.chdir("/")
        handed_over = listener.descriptors if listener else ()
        _close_all_but(lock, block_ended, *handed_over)
        if not os.fork():
            waiting = select.poll()
            waiting.register(block_ended, select.POLLIN)
            if listener:
                # A client that has connected is waiting for the daemon.
                waiting.register(listener.socket, select.POLLIN)
            waiting.poll(_MAX_DELAY_S * 1000)
            if listener or _is_daemon_absent():
                spawn(directory, handed_over)
    except (Failure, OSError) as error:
        if listener:
            listener.close()
        log.warning("daemon.unavailable", cause=str(error))
    finally:
        os._exit(0)


def _close_all_but(*kept: int) -> None:
    """Let go of the caller's pipes, since a reader waits until every process has closed them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in open_descriptors() - {nothing, *kept}:
        if fd <= 2:
            os.dup2(nothing, fd)
        else:
            # The listing includes the descriptor that it was read through, which is closed by now.
            with contextlib.suppress(OSError):
                os.close(fd)


def _is_daemon_absent() -> bool:
    """Return whether nothing listens. A daemon may have come up since the shim tried the socket."""
    try:
        connection.Connection().socket.close()
    except connection.Unreachable as unreachable:
        return unreachable.reason == connection.ABSENT
    return False


def spawn(directory: str | None = None, handed_over: Sequence[int] = ()) -> None:
    """Start a daemon, and return once it listens. The caller must hold the start lock."""
    env = {name: value for name, value in os.environ.items() if name not in _PER_COMMAND_VARIABLES}
    env["WORKTREED_SOCKET"] = socket_path()
    watch = [f"--watch={directory}"] if directory else []
    adopt = ["--adopt", *map(str, handed_over)] if handed_over else []
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "worktreed", "--detach", *watch, *adopt],
        pass_fds=handed_over,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=env,
        start_new_session=True,
    )
    assert process.stderr
    # The daemon closes stderr once it is listening, and writes to stderr only if it fails.
    with process.stderr:
        if not select.select([process.stderr], [], [], START_TIMEOUT_S)[0]:
            raise operational_failure(
                f"the daemon did not start in {START_TIMEOUT_S} s", "run `worktreed` to see why"
            )
        error_text = os.fsdecode(process.stderr.read())
    process.wait()
    if error_text:
        cause = error_text.partition("\nhint: ")[0].strip().rpartition("\n")[2]
        raise operational_failure(
            f"the daemon did not start: {cause.removeprefix('OPERATIONAL_ERROR: ')}",
            error_text.partition("\nhint: ")[2].strip() or "run `worktreed` to see why",
        )
