"""Runs the product with a fault at the nth thing that it does to the outside world.

    FAULT N REPOSITORY ARGUMENTS...    worktreectl, in-process
    FAULT N REPOSITORY                 the daemon

An audit hook sees every write and every git before it happens, so the product needs no hook.
`kill` kills this process, and `client` the one whose pid is in the file `client`, beside the
repository. `full` fails that write and all that follow it, as a full disk does. The file
`struck`, there too, appears if there was an nth step. N may instead be a file's name, and then
means the step that renames such a file.
"""

import errno
import itertools
import os
import signal
import sqlite3
import sys
import threading
from pathlib import Path

import worktreed.server.main
from worktreed.cli.local import run_locally

WRITES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "shutil.copyfile"}
GIT_WRITES = {"update-ref", "add", "reset", "hook", "pack-objects", "index-pack", "--add"}
GIT_WRITES |= {"--remove-section", "commit-tree", "update-index", "checkout-index"}


def is_a_step(event, args, repo):
    if event == "subprocess.Popen":
        return not GIT_WRITES.isdisjoint(args[1])
    if event == "sqlite3.connect":
        return args[0].endswith("state.db?mode=rwc")
    if event in WRITES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        return str(args[event == "os.symlink"]).startswith(f"{repo}/")
    return False


def main():
    fault, nth, repo, *arguments = sys.argv[1:]
    steps, turn, beside = itertools.count(1), threading.Lock(), Path(repo).parent

    def hook(event, args):
        if not is_a_step(event, args, repo):
            return
        with turn:
            if nth.isdigit():
                past = next(steps) - int(nth)
            else:
                past = 0 if event == "os.rename" and Path(args[0]).name == nth else -1
            if past == 0:
                (beside / "struck").touch()
            if past == 0 and fault != "full":
                victim = os.getpid() if fault == "kill" else (beside / "client").read_text()
                os.kill(int(victim), signal.SIGKILL)
        if past < 0 or fault != "full":
            return
        if event == "sqlite3.connect":
            raise sqlite3.OperationalError("database or disk is full")
        if event not in ("os.remove", "os.rmdir"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(hook)
    if arguments:
        sys.exit(run_locally(arguments, "unwanted"))
    del sys.argv[1:]
    worktreed.server.main.main()
