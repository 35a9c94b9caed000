"""Decides whether two values of PATH run the same clean filters.

A clean filter is a program, such as git-lfs, that git passes a file through before comparing it
with the index. git finds filters on PATH, so PATH can change what `git status` reports.
"""

import re

from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git

# These filters run nothing from PATH except git. Any other filter might, through a script, a shell
# or an interpreter, so such a filter is known to give the same result only under the same PATH.
SELF_CONTAINED_FILTERS = ("git-lfs", "git-crypt")
# This matches the command of a self-contained filter with plain arguments, as its installer writes
# it.
_PLAIN_COMMAND = re.compile(r'"?(?P<folder>/[\w./@+-]*/)?git[- ](?P<name>\w+)"?( [\w%=-]+)*')
_CLEANING_KEYS = ("clean", "process")


def clean_filters(config: Config) -> set[str]:
    return {name for key in _CLEANING_KEYS for name in config.subsections("filter", key)}


def filters_that_may_differ(config: Config, one: Git, other: Git) -> list[str]:
    """Return the filters that may behave differently under the PATHs of `one` and `other`."""

    def runs_same_program(command: str) -> bool:
        match = _PLAIN_COMMAND.fullmatch(command)
        if not match or (program := f"git-{match['name']}") not in SELF_CONTAINED_FILTERS:
            return False
        if program == "git-lfs" and config.subsections("lfs.extension", "clean"):
            return False
        is_by_full_path = match["folder"] and program in command
        return bool(is_by_full_path) or one.real_program(program) == other.real_program(program)

    def may_differ(name: str) -> bool:
        commands = (config.get(f"filter.{name}.{key}") for key in _CLEANING_KEYS)
        return not all(runs_same_program(command) for command in commands if command)

    return sorted(filter(may_differ, clean_filters(config)))


async def is_filter_in_use(git: Git, location: Location, name: str) -> bool:
    """Return whether any tracked file has this filter. The answer is True if git cannot tell."""
    result = await git.read(location, "ls-files", "--", f":(attr:filter={name})", ok=ANY_STATUS)
    return bool(result.status or result.stdout)
