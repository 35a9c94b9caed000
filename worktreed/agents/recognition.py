"""Which processes are coding agents.

A process is known by the program that it runs: its executable, its first word, or the script
that an interpreter was given. Its other arguments, and the kernel's 15-byte name, never count.
"""

import os
import re

from worktreed.agents.catalog import KNOWN_AGENTS, AgentKind
from worktreed.git.config import Config
from worktreed.watch.processes import Process
from worktreed.worktrees import settings

_WITH_LAUNCHER = {kind.name for kind in KNOWN_AGENTS if kind.has_launcher}
_INTERPRETER = re.compile(r"(node|bun|python)(js|[\d.]*t?)|(Python)")
_WRAPPING = re.compile(r"\.(.+)-wrapped_*|(.+)\.(?:exe|[cm]?js)")
# Options whose value is the next word, which must not be taken for the script.
_TAKES_A_VALUE = frozenset(
    "-r --require --import --loader --experimental-loader --env-file --preload -C --conditions "
    "--disable-warning --title --inspect-port -W -X".split()
)
_RUNS_INLINE_CODE = frozenset(("-c", "-e", "--eval", "-p", "--print"))


def agent_kinds(config: Config) -> tuple[AgentKind, ...]:
    """The known agents, and each `worktreed.agent`: PROGRAM, or NAME=PROGRAM."""
    added = []
    for name, program in settings.AGENT.read_all(config):
        if "/" in program:
            added.append(
                AgentKind(name or program_name(program), installed_in=(program.strip("/"),))
            )
        elif program:
            added.append(AgentKind(name or program, (program_name(program),)))
    return (*added, *KNOWN_AGENTS)


def program_name(path: str) -> str:
    name = os.path.basename(path.removesuffix(" (deleted)").rstrip("/"))
    while wrapped := _WRAPPING.fullmatch(name):
        name = wrapped[1] or wrapped[2]
    return name


def agent_name(process: Process, kinds: tuple[AgentKind, ...]) -> str | None:
    first, *arguments = process.argv or ("",)
    paths = [process.exe.removesuffix(" (deleted)"), first]
    interpreter = next(filter(None, map(_INTERPRETER.fullmatch, map(program_name, paths))), None)
    # Once an interpreter has set its title, the words after the first are no script.
    if _INTERPRETER.fullmatch(program_name(first)):
        script, arguments = _script(arguments)
        paths.append(script)
    names = set(map(program_name, paths))
    for kind in kinds:
        if names.isdisjoint(kind.programs) and not any(
            f"/{place}/" in f"/{path}/" for place in kind.installed_in for path in paths
        ):
            continue
        if kind.only_under and not (interpreter and interpreter[1] in kind.only_under):
            continue
        return None if arguments and arguments[0] in kind.helper_subcommands else kind.name
    return None


def is_launcher(parent: Process, agent: str | None) -> bool:
    """Of a child that is the same agent: several start as a script that runs the real program."""
    return agent in _WITH_LAUNCHER and bool(_INTERPRETER.fullmatch(program_name(parent.exe)))


def _script(arguments: list[str]) -> tuple[str, list[str]]:
    """What an interpreter was told to run (a module counts), and the words after it."""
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
