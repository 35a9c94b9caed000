"""This is the entry point of `worktreed`. It prepares the process, and then runs the daemon."""

import argparse
import asyncio
import contextlib
import gc
import importlib
import os
import resource
import sys
import threading
from collections.abc import Sequence
from typing import Any

import anyio

from worktreectl import VERSION
from worktreectl.address import socket_path
from worktreed.base.error_boundaries import log_error
from worktreed.base.errors import Failure, as_failure, operational_failure
from worktreed.base.event_loop import wait_for_children_without_threads
from worktreed.base.late_imports import import_late_modules
from worktreed.base.listener import Listener
from worktreed.base.logs import load_logger, log, start_logging
from worktreed.base.socket_dir import can_send_on_sockets
from worktreed.base.supervisor import Supervisor
from worktreed.base.tuning import Tuning, read_tuning
from worktreed.cli.command import format_failure
from worktreed.git.runner import Git
from worktreed.server import memory
from worktreed.server.daemon import Daemon
from worktreed.server.systemd import ServiceManager

_WANTED_OPEN_FILES = 8192
# Requests import these inside functions, and nothing else that the daemon loads imports them.
_IMPORTED_IN_FUNCTIONS = (
    "encodings.utf_8_sig",
    "rich.console",
    "shtab",
    "tree_sitter",
    "tree_sitter_bash",
    "tree_sitter_json",
    "worktreed.cli.status_layout",
    "worktreed.hooks.conflict_check",
)

# While another thread computes, the event loop waits this long after each system call to get the
# interpreter lock back. An answer from the cache makes dozens of system calls, so at Python's
# default of 5 ms it would take over 100 ms.
_THREAD_SWITCH_S = 0.0002


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="worktreed",
        description="Run the worktreed daemon in the foreground, until SIGTERM or Ctrl-C. "
        "worktreectl starts one by itself when it needs to.",
    )
    parser.add_argument("--version", action="version", version=f"worktreed {VERSION}")
    # worktreectl passes --detach. The daemon then forks, so that it is not its starter's child, and
    # prints nothing unless it fails to start.
    parser.add_argument("--detach", action="store_true", help=argparse.SUPPRESS)
    # This is the directory of the command that started the daemon, and was answered without it.
    parser.add_argument("--watch", help=argparse.SUPPRESS)
    # These are the descriptors of the socket and its lock, if that command has already made them.
    parser.add_argument("--adopt", type=int, nargs=2, default=(), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.detach and os.fork():
        os._exit(0)
    # Start with the default log size, so that an invalid setting can be logged too.
    start_logging(Tuning().log_bytes)
    try:
        start_logging(read_tuning(os.environ).log_bytes)
        if not can_send_on_sockets():
            raise operational_failure(
                "this process may not send on a socket", "start the daemon outside the sandbox"
            )
        import_everything()
        _raise_file_limit()
        memory.limit_thread_memory()
        sys.setswitchinterval(_THREAD_SWITCH_S)
        # anyio.run would hang where sending is denied, but the check above has ruled that out.
        anyio.run(_serve, args.detach, args.watch, args.adopt)  # noqa: TID251
    except (Failure, OSError) as error:
        log_error("daemon", error)
        failure = as_failure(error)
        sys.stderr.write(format_failure(failure))
        sys.exit(failure.code.exit_status)
    except BaseException as error:
        # A detached daemon has no stderr, so the traceback would otherwise be lost.
        log_error("daemon", error)
        raise


async def _serve(detach: bool, first_directory: str | None, handed_over: Sequence[int]) -> None:
    _log_stray_errors()
    wait_for_children_without_threads()
    service_manager = ServiceManager()
    # Leave the starter's directory. Otherwise the daemon would keep that directory busy, and would
    # look like a process that is working in it.
    os.chdir("/")
    git = await Git.checked(os.environ)
    listener = Listener(socket_path(), service_manager.socket, handed_over)

    def on_ready() -> None:
        # Imported objects live until exit, so having the garbage collector scan them would only
        # delay answers.
        gc.freeze()
        service_manager.notify("READY=1")
        if detach:
            with open(os.devnull, "wb") as devnull:
                os.dup2(devnull.fileno(), sys.stderr.fileno())
        else:
            print(
                f"worktreed {VERSION} is listening on {listener.path}", file=sys.stderr, flush=True
            )

    with contextlib.closing(listener):
        async with anyio.create_task_group() as tasks:
            daemon = Daemon(listener, git, Supervisor(tasks))
            if first_directory:
                daemon.watch_soon(first_directory)
            await daemon.run(on_ready, lambda: service_manager.notify("STOPPING=1"))


def import_everything() -> None:
    """Load what a command loads only on first use.

    No request then waits for an import, and an upgrade in place cannot mix two versions.
    """
    load_logger()
    import_late_modules()
    for name in _IMPORTED_IN_FUNCTIONS:
        # A broken library must not keep the daemon from starting. The request that needs it fails
        # or does without it, and says so.
        try:
            importlib.import_module(name)
        except Exception as error:
            log.warning("import.failed", module=name, cause=str(error))


def _log_stray_errors() -> None:
    """Log the errors of callbacks and threads, which Python would only print on stderr."""

    def on_loop_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            log_error("callback", error)
        else:
            log.warning("callback.failed", cause=context["message"])

    def on_thread_error(args: threading.ExceptHookArgs) -> None:
        log_error("thread", args.exc_value or args.exc_type())

    asyncio.get_running_loop().set_exception_handler(on_loop_error)
    threading.excepthook = on_thread_error


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(_WANTED_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
