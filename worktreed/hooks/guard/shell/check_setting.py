"""Finds the plain ways to replace or hide `worktreed.check`, the check that a landing must pass.

That setting needs no approval, because it is the user's own. An agent that set it to `true` would
skip the check as surely as with `land --no-check`, which an agent may not use.
"""

from collections.abc import Mapping, Sequence

from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.shell.programs import git_subcommand

_SECTION = "worktreed"
_KEY = f"{_SECTION}.check"
_VALUE_OPTIONS = "-f --file --blob -t --type --default --comment --value --url"
_READING_OPTIONS = "--get --get-all --get-regexp --get-urlmatch -l --list -h --help"
# Each of these keeps git from reading one of the files in which the check may be set.
_FILE_VARIABLES = ("GIT_CONFIG", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


def changes_check_setting(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this is a `git config` that would set, unset or rename the setting."""
    if program != "git" or git_subcommand(arguments) != "config":
        return False
    options = ParsedArguments(arguments[arguments.index("config") + 1 :], _VALUE_OPTIONS)
    if options.has(_READING_OPTIONS):
        return False
    operands = [word.lower() for word in options.all_operands]
    if options.has("--remove-section --rename-section"):
        return _SECTION in operands
    match operands:
        case ["remove-section" | "rename-section", *sections]:
            return _SECTION in sections
        case ["set" | "unset", key, *_] | [key, _, *_]:
            return key == _KEY
    return operands == [_KEY] and options.has("--unset --unset-all")


def variables_overriding_check(env: Mapping[str, str]) -> list[str]:
    """Return the names of those variables of a command that would replace or hide the setting."""
    return [
        name
        for name, value in env.items()
        if name in _FILE_VARIABLES or (name.startswith("GIT_CONFIG_") and _KEY in value.lower())
    ]
