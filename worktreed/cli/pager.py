"""Shows git's output on a terminal, through the pager that the user has chosen for git."""

import re
import signal
import subprocess
from collections.abc import Mapping

from worktreed.base.text import printable
from worktreed.git.config import Config, is_true
from worktreed.git.location import Location
from worktreed.git.runner import Git

# This matches what may reach a terminal as it is: a colour, a line break or a tab. A carriage
# return is harmless as part of a line break, and escaping it would mark every line of a DOS file.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*m|\r?\n|\t)")
# git gives its pager these defaults, so that it shows colours and leaves a short text on screen.
_PAGER_DEFAULTS = {"LESS": "FRX", "LV": "-c"}
_SHELL_COULD_NOT_RUN = (126, 127)


def for_terminal(text: str, *, keep_colours: bool) -> str:
    """Escape whatever could move the cursor, so that the text is safe with any pager or none."""
    parts = _HARMLESS.split(text)
    return "".join(
        part if number % 2 and (keep_colours or part[0] != "\x1b") else printable(part)
        for number, part in enumerate(parts)
    )


async def pager_for(git: Git, location: Location, config: Config, command: str) -> str | None:
    """Return the shell command through which git would page the output of `command`, if any."""
    own = config.get(f"pager.{command}")
    if own is not None and not is_true(own):
        return None
    names_a_pager = own is not None and own.lower() not in ("true", "yes", "on", "1")
    settings = {"core.pager": own} if own and names_a_pager else {}
    pager = (await git.read(location, "var", "GIT_PAGER", config=settings, ok=(0, 1))).text
    return None if pager in ("", "cat") else pager


def page(pager: str, text: str, env: Mapping[str, str]) -> bool:
    """Show the text, and return whether the pager could be started."""
    # Ctrl-C is meant for the pager, which must not lose the terminal while it is still running.
    previous = signal.signal(signal.SIGINT, lambda _number, _frame: None)
    try:
        status = subprocess.run(
            ["/bin/sh", "-c", pager], input=text.encode(), env={**_PAGER_DEFAULTS, **env},
            check=False,
        ).returncode  # fmt: skip
    finally:
        signal.signal(signal.SIGINT, previous)
    return status not in _SHELL_COULD_NOT_RUN
