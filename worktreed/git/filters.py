"""Clean filters, which git finds on PATH. They are why PATH can change what status says."""

import re

from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, Git

# These run nothing else from PATH but git. Any other filter might, through a script, a shell or
# an interpreter, so only the same PATH is known to give it the same result.
SELF_CONTAINED_FILTERS = ("git-lfs", "git-crypt")
# One of those with plain arguments, as its installer writes it.
_PLAIN_COMMAND = re.compile(r'"?(?P<folder>/[\w./@+-]*/)?git[- ](?P<name>\w+)"?( [\w%=-]+)*')
_CLEANING_KEYS = ("clean", "process")


def clean_filters(config: Config) -> set[str]:
    return {name for key in _CLEANING_KEYS for name in config.subsections("filter", key)}


def filters_that_may_differ(config: Config, one: Git, other: Git) -> list[str]:
    """The filters that these two, whose PATHs differ, are not known to run alike."""

    def runs_alike(command: str) -> bool:
        found = _PLAIN_COMMAND.fullmatch(command)
        if not found or (program := f"git-{found['name']}") not in SELF_CONTAINED_FILTERS:
            return False
        if program == "git-lfs" and config.subsections("lfs.extension", "clean"):
            return False
        is_by_full_path = found["folder"] and program in command
        return bool(is_by_full_path) or one.real_program(program) == other.real_program(program)

    def may_differ(name: str) -> bool:
        commands = (config.get(f"filter.{name}.{key}") for key in _CLEANING_KEYS)
        return not all(runs_alike(command) for command in commands if command)

    return sorted(filter(may_differ, clean_filters(config)))


async def is_filter_in_use(git: Git, location: Location, name: str) -> bool:
    """Whether the attributes give it to any tracked file. True where git cannot tell."""
    answer = await git.read(location, "ls-files", "--", f":(attr:filter={name})", ok=ANY_STATUS)
    return bool(answer.status or answer.stdout)
