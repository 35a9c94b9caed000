"""Decides whether a process is a coding agent, and which one.

A process is recognised by the program that it runs: its executable, the first word of its command
line, or the script that an interpreter was given. Its other arguments never identify it, and
neither does the 15-byte name that the kernel keeps.
"""

import os
import re

from worktreed.agents.catalog import KNOWN_AGENTS, AgentKind
from worktreed.git.config import Config
from worktreed.watch.processes import Process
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


def agent_name(process: Process, kinds: tuple[AgentKind, ...]) -> str | None:
    """Return the name of the agent that the process is, or None if it is not an agent."""
    first, *arguments = process.argv or ("",)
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
        return None if arguments and arguments[0] in kind.helper_subcommands else kind.name
    return None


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
