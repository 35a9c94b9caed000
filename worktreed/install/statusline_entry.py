"""Adds our status line to Claude Code's parsed settings, or takes it out. No file is touched.

The settings have room for one status line. Another program's is never changed.
"""

import copy
import shlex

from worktreed.base.nested_values import value_at
from worktreed.install.hook_entries import worktreectl_arguments
from worktreed.install.settings_file import Settings

_KEY = "statusLine"
# Claude Code does not hold up its screen for the command, so the command can wait for git.
_ARGUMENTS = ["statusline", "--claude", "--wait", "2"]
# The line counts the other sessions too, whose events do not make Claude Code run it again.
_REFRESH_INTERVAL_S = 5


def _our_arguments(settings: Settings) -> list[str] | None:
    """Return the arguments of the status line's command, if that is nothing but our command."""
    command = value_at(settings, _KEY, "command")
    arguments = worktreectl_arguments(command) if isinstance(command, str) else None
    return arguments if arguments and arguments[:2] == _ARGUMENTS[:2] else None


def has_other_statusline(settings: Settings) -> bool:
    return _KEY in settings and _our_arguments(settings) is None


def with_our_statusline(settings: Settings, program: str, *, add: bool) -> Settings:
    """Return a copy in which any line of ours runs `program`. `add` adds a line if none is set."""
    settings = copy.deepcopy(settings)
    if arguments := _our_arguments(settings):
        settings[_KEY]["command"] = shlex.join([program, *arguments])
    elif add and _KEY not in settings:
        settings[_KEY] = {
            "type": "command",
            "command": shlex.join([program, *_ARGUMENTS]),
            "refreshInterval": _REFRESH_INTERVAL_S,
        }
    return settings


def without_our_statusline(settings: Settings) -> Settings:
    settings = copy.deepcopy(settings)
    if _our_arguments(settings):
        del settings[_KEY]
    return settings
