"""This program reads one long or costly shell command, in a process with limited time and memory.

`reader.py` starts it. A separate process is needed because the parser is C code that cannot be
interrupted, holds Python's global interpreter lock, and takes gigabytes for some input.

The request is one JSON text on stdin. The program prints two results, one to a line. The first
comes from the quick search in `plain_commands.py`, and is used if this process is then killed. The
second comes from reading the command in full.
"""

import contextlib
import json
import resource
import signal
import sys
import time
from dataclasses import asdict

from worktreed.hooks.guard.shell.budget import full_budget
from worktreed.hooks.guard.shell.calls import Reading, select_calls
from worktreed.hooks.guard.shell.plain_commands import plain_calls
from worktreed.hooks.guard.shell.script import read_script

MAX_COMMAND_CHARS = 1_000_000
_MAX_MEMORY_BYTES = 180 << 20
# This limit counts CPU time, so that a busy machine reads as much as an idle one, provided that the
# hook can wait.
_MAX_CPU_S = 1.5
# Reading may take this share of the time. The rest is for reporting what was read by then.
_READING_SHARE = 0.7


def _print(reading: Reading) -> None:
    print(json.dumps(asdict(reading)), flush=True)


def main() -> None:
    # macOS refuses a limit on memory, so only the limit on time applies there.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    command, cwd, env, arguments, seconds = json.load(sys.stdin.buffer)
    for alarm in (signal.SIGALRM, signal.SIGPROF):
        signal.signal(alarm, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    read_by = time.monotonic() + seconds * _READING_SHARE
    is_too_long = len(command) > MAX_COMMAND_CHARS
    gap = "it is over a million characters" if is_too_long else "it takes too much time or memory"
    _print(select_calls(plain_calls(command, cwd), [gap]))
    if not is_too_long:
        # The limit on CPU time starts only now. The quick search takes time in proportion to the
        # command's length, and without its result a plain `git reset --hard` would be let through.
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_S)
        budget = full_budget(read_by - time.monotonic(), _MAX_CPU_S * _READING_SHARE)
        _print(read_script(command, cwd, env, arguments, budget)[0])


if __name__ == "__main__":
    main()
