"""Runs the product with a fault at the nth thing that it does to the outside world.

    FAULT N REPOSITORY ARGUMENTS...    worktreectl, in-process
    FAULT N REPOSITORY                 the daemon

An audit hook sees every write and every git before it happens, so the product needs no hook.
`kill` kills this process, and `client` the one whose pid is in the file `client`, beside the
repository. `full` fails that write and all that follow it, as a full disk does. The file
`struck`, there too, appears if there was an nth step. N may instead be a file's name, and then
means the step that renames such a file.

A `read-tree` that updates a checkout is two steps. At the second, git really runs before the fault,
and dies in the middle of the first file that is larger than `MAX_FILE_BYTES`.
"""

import errno
import itertools
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import worktreed.server.main
from worktreed.cli.local import run_locally

WRITES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "shutil.copyfile"}
WRITES |= {"os.link"}
GIT_WRITES = {"update-ref", "add", "reset", "hook", "pack-objects", "index-pack", "--add"}
GIT_WRITES |= {"--remove-section", "commit-tree", "update-index", "checkout-index"}
GIT_WRITES |= {"read-tree", "merge-tree", "write-tree", "mktree", "hash-object", "fast-import"}
GIT_WRITES |= {"push", "clean", "checkout"}
MAX_FILE_BYTES = 16384
# The shell counts in blocks of 512 bytes.
WITH_SMALL_FILES = f"ulimit -c 0; ulimit -f {MAX_FILE_BYTES // 512}"


def is_a_step(event, args, repo):
    if event == "subprocess.Popen":
        return not GIT_WRITES.isdisjoint(args[1])
    if event == "sqlite3.connect":
        return args[0].endswith("state.db?mode=rwc")
    if event in WRITES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        return str(args[event == "os.symlink"]).startswith(f"{repo}/")
    return False


def updates_a_checkout(event, args):
    return event == "subprocess.Popen" and {"read-tree", "-u"}.issubset(args[1])


def run_halfway(_program, argv, cwd, env):
    """The command is one word here, so that the audit hook does not take it for another step."""
    line = f"{WITH_SMALL_FILES}; exec {shlex.join(map(os.fsdecode, argv))}"
    subprocess.run(["/bin/sh", "-c", line], cwd=cwd, env=env, capture_output=True, check=False)


def main():
    fault, nth, repo, *arguments = sys.argv[1:]
    steps, turn, beside = itertools.count(1), threading.Lock(), Path(repo).parent

    def hook(event, args):
        if not is_a_step(event, args, repo):
            return
        with turn:
            if nth.isdigit():
                past = next(steps) - int(nth)
                is_two_steps = past < 0 and updates_a_checkout(event, args)
                if is_two_steps and (past := next(steps) - int(nth)) == 0:
                    run_halfway(*args)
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
