"""Decides whether a process is a coding agent, and which one.

A process is recognised by the program that it runs: its executable, the first word of its command
line, or the script that an interpreter was given. Its other arguments never identify it, and
neither does the 15-byte name that the kernel keeps.
"""

import os
import re
from dataclasses import dataclass
from itertools import pairwise

from worktreed.agents.catalog import KNOWN_AGENTS, AgentKind
from worktreed.git.config import Config
from worktreed.system.processes import Process
from worktreed.worktrees import settings

_WITH_LAUNCHER = {kind.name for kind in KNOWN_AGENTS if kind.has_launcher}
_INTERPRETER = re.compile(r"(node|bun|python)(js|[\d.]*t?)|(Python)")
_DECORATED_NAME = re.compile(r"\.(.+)-wrapped_*|(.+)\.(?:exe|[cm]?js)")
# These interpreter options take the next word as a value, so that word is not the script.
_TAKES_A_VALUE = frozenset(
    "-r --require --import --loader --experimental-loader --env-file --preload -C --conditions "
    "--disable-warning --title --inspect-port -W -X".split()
)
_RUNS_INLINE_CODE = frozenset(("-c", "-e", "--eval", "-p", "--print"))
# These options of an agent take a value, and may come before its subcommand.
_SETTING_OPTIONS = ("-c", "--config", "--enable", "--disable")


def agent_kinds(config: Config) -> tuple[AgentKind, ...]:
    """Return the agents that the `worktreed.agent` setting adds, and then the built-in ones.

    Each value of the setting is PROGRAM or NAME=PROGRAM.
    """
    configured = []
    for name, program in settings.AGENT.read_all(config):
        if "/" in program:
            configured.append(
                AgentKind(name or program_name(program), installed_in=(program.strip("/"),))
            )
        elif program:
            configured.append(AgentKind(name or program, (program_name(program),)))
    return (*configured, *KNOWN_AGENTS)


def program_name(path: str) -> str:
    """Return a path's base name, without decorations such as `.exe`, `.js` or `.NAME-wrapped`."""
    name = os.path.basename(path.removesuffix(" (deleted)").rstrip("/"))
    while match := _DECORATED_NAME.fullmatch(name):
        name = match[1] or match[2]
    return name


@dataclass(frozen=True, slots=True)
class AgentProgram:
    """Which agent's program a process runs, and in what role."""

    kind: AgentKind
    # A helper, such as a daemon, is not at work in its folder.
    is_helper: bool
    # This is true for a helper that runs the sessions of all of the agent's windows.
    is_shared_daemon: bool
    # This is the folder that an option told the agent to work in, or empty.
    directory: str


def agent_name(process: Process, kinds: tuple[AgentKind, ...]) -> str | None:
    """Return the name of the agent that the process is, or None if it is not an agent."""
    program = agent_program(process, kinds)
    return program.kind.name if program and not program.is_helper else None


def agent_program(process: Process, kinds: tuple[AgentKind, ...]) -> AgentProgram | None:
    """Return the agent's program that the process runs, or None if it runs another."""
    first, *arguments = process.argv or ("",)
    # A process that has set its title has all of its words in the first.
    if not any(arguments) and not first.startswith("/"):
        arguments = first.split(" ")[1:]
    paths = [process.exe.removesuffix(" (deleted)"), first]
    interpreter = next(filter(None, map(_INTERPRETER.fullmatch, map(program_name, paths))), None)
    # The script is looked for only if the first word still names the interpreter. Once an
    # interpreter has set its process title, the words after the first are not a script.
    if _INTERPRETER.fullmatch(program_name(first)):
        script, arguments = _script_and_arguments(arguments)
        paths.append(script)
    names = set(map(program_name, paths))
    for kind in kinds:
        if names.isdisjoint(kind.programs) and not any(
            f"/{path_part}/" in f"/{path}/" for path_part in kind.installed_in for path in paths
        ):
            continue
        if kind.only_under and not (interpreter and interpreter[1] in kind.only_under):
            continue
        if program_name(first) in kind.tool_names:
            return None
        is_helper = _subcommand(arguments) in kind.helper_subcommands
        is_shared = bool(is_helper and kind.shared_daemon_option in filter(None, arguments))
        return AgentProgram(kind, is_helper, is_shared, _directory_option(kind, arguments))
    return None


def _subcommand(arguments: list[str]) -> str:
    """Return the first word after any settings. A helper's name may be spelled as an option."""
    words = iter(arguments)
    for word in words:
        if word not in _SETTING_OPTIONS:
            return word.removeprefix("--")
        next(words, None)
    return ""


def _directory_option(kind: AgentKind, arguments: list[str]) -> str:
    for word, following in pairwise([*arguments, ""]):
        option, is_joined, value = word.partition("=")
        if option in kind.directory_options:
            return value if is_joined else following
    return ""


def is_launcher(parent: Process, agent: str | None) -> bool:
    """Return whether `parent` is only the launcher of its child, given that both match `agent`.

    Several agents start as a script that runs the real program as a child process.
    """
    return agent in _WITH_LAUNCHER and bool(_INTERPRETER.fullmatch(program_name(parent.exe)))


def _script_and_arguments(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the script or module that an interpreter was told to run, and the words after it."""
    words = iter(arguments)
    for word in words:
        if word in _RUNS_INLINE_CODE:
            break
        if word.startswith("-m"):
            return (word[2:] or next(words, "")).removesuffix(".main"), list(words)
        if word in _TAKES_A_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return word, list(words)
    return "", []
