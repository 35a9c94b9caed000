"""Tells the size of the caller's terminal, and what may be done with it."""

import os

from worktreed.cli.command import Invocation

# These are assumed for a terminal that does not know its size, and so reports zeros.
DEFAULT_COLUMNS, _DEFAULT_ROWS = 80, 24


def columns_and_rows(fd: int) -> tuple[int, int]:
    size = os.get_terminal_size(fd)
    return size.columns or DEFAULT_COLUMNS, size.lines or _DEFAULT_ROWS


def wants_colour(invocation: Invocation) -> bool:
    env = invocation.env
    return invocation.terminal and not env.get("NO_COLOR") and env.get("TERM") != "dumb"


def is_background_job() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        # The terminal is not this process's controlling one, so it has no jobs.
        return False
