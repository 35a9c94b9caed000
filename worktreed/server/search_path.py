"""Extends the daemon's PATH when a caller can find a git filter that the daemon cannot.

The daemon's PATH is used for background work, and for clients that send no environment. It comes
from whoever started the daemon, so it may lack a filter, such as git-lfs, that other callers need.
"""

import os
from collections.abc import Mapping

from worktreed.base.logs import log
from worktreed.base.programs import find_program
from worktreed.git.filters import SELF_CONTAINED_FILTERS
from worktreed.git.runner import Git


class DaemonSearchPath:
    """Remembers which filters the daemon's PATH lacks, and adds their folders once found."""

    def __init__(self, env: dict[str, str], git: Git) -> None:
        """Take the daemon's own environment and git, both of which are later changed in place."""
        self._env, self._git = env, git
        self._missing = [
            name for name in SELF_CONTAINED_FILTERS if not find_program(name, git.search_path)
        ]

    def learn_from(self, caller_env: Mapping[str, str]) -> None:
        """Append the folder in which this caller finds a missing filter, such as git-lfs."""
        for name in list(self._missing):
            if program := find_program(name, caller_env.get("PATH", "")):
                self._missing.remove(name)
                self._env["PATH"] = f"{self._git.search_path}:{os.path.dirname(program)}"
                self._git.set_search_path(self._env["PATH"])
                log.info("filter.found", program=program)
