"""This module is the entry point for reading a shell command, within limits on time and memory.

Reading means finding the programs that the command would run. A short command is read in a thread.
A long or costly one is read in a child process (`reader_child.py`), so that it cannot stall the
daemon. The result also says why any part of the command could not be read.
"""

import os
import sys
from collections.abc import Mapping, Sequence

import anyio

from worktreed.base.logs import log
from worktreed.base.programs import run_program
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import from_json, to_json
from worktreed.hooks.guard.shell.budget import quick_budget
from worktreed.hooks.guard.shell.calls import Reading, select_calls
from worktreed.hooks.guard.shell.plain_commands import plain_calls
from worktreed.hooks.guard.shell.script import read_script

# The child may read for this share of the time. The rest is for it to start and to answer.
_CHILD_SHARE = 0.8
# Each child may use its whole memory limit, so this bounds what all clients together can cost.
_children = anyio.Semaphore(2)
# If no child process answers, only this much of a command is searched by the parser-free fallback.
_MAX_FALLBACK_CHARS = 100_000


async def read_command(
    command: str, cwd: str | None, env: Mapping[str, str], arguments: Sequence[str], seconds: float
) -> Reading:
    """Return the calls that `command` would make from `cwd`, with `arguments` as `$1` and so on."""
    if len(command) <= (budget := quick_budget()).max_script_bytes:
        reading, is_over_budget = await read_in_thread(
            read_script, command, cwd, env, arguments, budget
        )
        if not is_over_budget:
            return reading
    with anyio.move_on_after(seconds) as scope:
        async with _children:
            seconds_left = max(scope.deadline - anyio.current_time(), 0.01)
            request = [command, cwd, dict(env), arguments, seconds_left * _CHILD_SHARE]
            if found := await _read_in_child(to_json(request).encode()):
                return found
    gap = "the process that reads long commands gave no answer"
    return await read_in_thread(
        select_calls, plain_calls(command[:_MAX_FALLBACK_CHARS], cwd), [gap]
    )


async def _read_in_child(request: bytes) -> Reading | None:
    argv = [sys.executable, "-P", "-m", "worktreed.hooks.guard.shell.reader_child"]
    try:
        child = await run_program(argv, env=os.environ, timeout=None, stdin=request)
        # A child that was killed may have left its last line unfinished.
        if lines := child.stdout.split(b"\n")[:-1]:
            return from_json(lines[-1], Reading)
        log.warning("guard.reader_failed", status=child.status)
    except (OSError, ValueError) as error:
        log.warning("guard.reader_failed", cause=type(error).__name__)
    return None


def parser_fault() -> str | None:
    """Return why the parser cannot read a simple command, or None if it can.

    This does blocking I/O.
    """
    reading, _ = read_script("a=stash; git $a", "/", {}, (), quick_budget())
    is_right = [call.argv for call in reading.calls] == [["git", "stash"]]
    return next(iter(reading.gaps), None if is_right else "its shell parser misreads commands")
