"""Forks the product's programs from a process that has already imported them.

The imports take several times as long as most tests do. A fork runs the same entry point, with
its own environment, directory, streams and session, and nothing of the suite above it. Tests of
how the programs start run the installed ones.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

from tests.support.macos import c_library
from tests.support.processes import DEADLINE_S, open_pidfd

_PRELOADED = (
    *("worktreed.server.main", "worktreed.cli.local", "worktreectl.main"),
    *("anyio._backends._asyncio", "worktreed.cli.fallback", "tests.support.installed_client"),
)
_SYSTEM = os.environ.get("TEST_SYSTEM", "")
_ordering = threading.Lock()


class Forked:
    """`entry` is a module with a `main`. `streams` are its stdin, stdout and stderr."""

    def __init__(self, entry, argv, cwd, env, streams):
        self._report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._report.settimeout(DEADLINE_S)
        order = json.dumps([entry, list(map(os.fsdecode, argv)), str(cwd), env]).encode()
        with theirs, _ordering:
            socket.send_fds(_nursery(), [order], [theirs.fileno(), *(s.fileno() for s in streams)])
        pid, (self._pidfd,), _, _ = socket.recv_fds(self._report, 32, 1)
        self.pid = int(pid)

    def wait(self):
        """Its exit status, as `subprocess` gives it."""
        return int(self._report.recv(32))

    def terminate(self, signum=signal.SIGTERM):
        with contextlib.suppress(ProcessLookupError):
            if not select.select([self._pidfd], [], [], 0)[0]:
                os.kill(self.pid, signum)

    def close(self):
        self.terminate(signal.SIGKILL)
        select.select([self._pidfd], [], [], DEADLINE_S)
        os.close(self._pidfd)
        self._report.close()


@functools.cache
def _nursery():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv, project = [sys.executable, "-m", __name__], Path(__file__).parents[2]
        # The product chooses its system's implementations as it is imported.
        env = {"LANG": "C.UTF-8", "WORKTREED_SYSTEM": _SYSTEM}
        # A fork replaces its environment, so the programs that it starts do not get the doubles.
        if _SYSTEM == "portable" and (doubles := c_library()):
            env["LD_PRELOAD"] = doubles
        subprocess.run(argv, stdin=theirs, cwd=project, env=env, check=True)
    atexit.register(ours.close)
    return ours


def _serve():
    """Ends when the suite does."""
    for module in _PRELOADED:
        importlib.import_module(module)
    sys.modules["worktreed.server.main"].import_everything()
    sys.modules["worktreed.cli.parser"].parse(["list"])
    gc.freeze()
    if os.fork():
        os._exit(0)
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=0)
    while (received := socket.recv_fds(orders, 1 << 20, 4))[0]:
        order, (report, *streams), _, _ = received
        if not os.fork():
            orders.detach()
            _mind(json.loads(order), socket.socket(fileno=report), streams)
        for fd in (report, *streams):
            os.close(fd)


def _mind(order, report, streams):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        report.close()
        _become(*order, streams)
    for fd in (0, *streams):
        os.close(fd)
    with contextlib.suppress(OSError):
        socket.send_fds(report, [b"%d" % pid], [open_pidfd(pid)])
        report.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _become(entry, argv, cwd, env, streams):
    for standard, fd in enumerate(streams):
        os.dup2(fd, standard)
        os.close(fd)
    status = 0
    try:
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        time.tzset()
        sys.argv = argv
        importlib.import_module(entry).main()
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _serve()
