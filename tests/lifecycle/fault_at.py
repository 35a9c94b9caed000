"""Runs worktreectl in-process, with a fault at the nth thing that it does to the outside world.

    python fault_at.py kill|full N ARGUMENTS...

An audit hook sees every write and every git before it happens, so the product needs no hook.
`full` fails that write and all that follow it, as a full disk does. Exits 99 if there was no
nth step.
"""

import errno
import itertools
import os
import signal
import sqlite3
import sys
import threading

from worktreed.cli.local import run_locally

fault, nth, *arguments = sys.argv[1:]
WRITES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.copyfile"}
GIT_WRITES = {"update-ref", "add", "reset", "hook", "pack-objects", "index-pack", "--add"}
GIT_WRITES |= {"--remove-section"}
WATCHED = os.getcwd()
steps, struck, turn = itertools.count(1), False, threading.Lock()


def is_a_step(event, args):
    if event == "subprocess.Popen":
        return not GIT_WRITES.isdisjoint(args[1])
    if event == "sqlite3.connect":
        return args[0].endswith("mode=rwc")
    if event in WRITES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        return str(args[0]).startswith(WATCHED)
    return False


def hook(event, args):
    global struck
    if not is_a_step(event, args):
        return
    with turn:
        struck = struck or next(steps) == int(nth)
    if struck and fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if struck and event == "sqlite3.connect":
        raise sqlite3.OperationalError("database or disk is full")
    if struck and event not in ("os.remove", "os.rmdir"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


sys.addaudithook(hook)
status = run_locally(arguments, "unwanted")
sys.exit(status if struck else 99)
