"""Talks to `git update-ref --stdin`, so that other work can be done while it has a ref locked."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import IO

from worktreed.base.programs import ProgramResult
from worktreed.base.tasks import finish_in_thread, run_both


async def run_transaction(
    run_git: Callable[..., Awaitable[ProgramResult]], command: str, while_locked: Callable[[], None]
) -> ProgramResult:
    """Prepare the command, call `while_locked` in a thread if git accepts it, and then commit it.

    If `while_locked` raises, or this process dies, git's input ends, and git changes nothing.
    """
    (git_input, commands), (replies, git_output) = _pipe(), _pipe()

    async def run() -> ProgramResult:
        with git_output:
            return await run_git(stdin=git_input, stdout_to=git_output)

    def talk() -> OSError | None:
        with commands:
            commands.write(os.fsencode(f"start\n{command}\nprepare\n"))
            commands.flush()
            if b"prepare: ok\n" in replies:
                try:
                    while_locked()
                except OSError as error:
                    # Raising now would kill git, where it should give up its locks in good order.
                    return error
                commands.write(b"commit\n")
        return None

    with git_input, commands, replies, git_output:
        done, error = await run_both(run, partial(finish_in_thread, talk))
    if error:
        raise error
    return done


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")
