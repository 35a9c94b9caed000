"""Which processes are coding agents.

A process is known by the program that it runs: its executable, its first word, or the script
that an interpreter was given. Its other arguments, and the kernel's 15-byte name, never count.
"""

import os
import re
from dataclasses import dataclass

from worktreed.git.config import Config
from worktreed.watch.processes import Process
from worktreed.worktrees import settings


@dataclass(frozen=True, slots=True)
class Rule:
    agent: str
    # Base names of the executable, the first word or the script.
    programs: tuple[str, ...] = ()
    # Whole components somewhere in the path of the executable or the script.
    installed_in: tuple[str, ...] = ()
    # For a name too common to mean an agent unless one of these interpreters runs it.
    only_under: tuple[str, ...] = ()
    except_subcommands: tuple[str, ...] = ()


KNOWN = (
    Rule(
        "claude",
        ("claude",),
        ("claude/versions", "@anthropic-ai/claude-code"),
        except_subcommands=("daemon",),
    ),
    Rule("codex", ("codex",)),
    Rule("gemini", ("gemini",), ("@google/gemini-cli",)),
    Rule("cursor-agent", ("cursor-agent",), ("cursor-agent/versions",)),
    Rule("aider", ("aider",)),
    Rule("opencode", ("opencode",), ("opencode-ai",)),
    Rule("goose", ("goose",)),
    Rule("amp", ("amp",), ("@sourcegraph/amp",)),
    Rule("copilot", ("copilot",), ("@github/copilot/npm-loader.js",)),
    Rule("pi", ("pi",), ("pi-coding-agent/dist/cli.js",), only_under=("node", "bun")),
)

_LAUNCHED = ("codex", "gemini", "copilot", "opencode")
_INTERPRETER = re.compile(r"(node|bun|python)(js|[\d.]*t?)|(Python)")
_WRAPPING = re.compile(r"\.(.+)-wrapped_*|(.+)\.(?:exe|[cm]?js)")
# Options whose value is the next word, which must not be taken for the script.
_TAKES_A_VALUE = frozenset(
    "-r --require --import --loader --experimental-loader --env-file --preload -C --conditions "
    "--disable-warning --title --inspect-port -W -X".split()
)
_RUNS_INLINE_CODE = frozenset(("-c", "-e", "--eval", "-p", "--print"))


def rules_from(config: Config) -> tuple[Rule, ...]:
    """The known agents, and each `worktreed.agent`: PROGRAM, or NAME=PROGRAM."""
    added = []
    for name, program in settings.AGENT.read_all(config):
        if "/" in program:
            added.append(Rule(name or program_name(program), installed_in=(program.strip("/"),)))
        elif program:
            added.append(Rule(name or program, (program_name(program),)))
    return (*added, *KNOWN)


def program_name(path: str) -> str:
    name = os.path.basename(path.removesuffix(" (deleted)").rstrip("/"))
    while wrapped := _WRAPPING.fullmatch(name):
        name = wrapped[1] or wrapped[2]
    return name


def agent_name(process: Process, rules: tuple[Rule, ...]) -> str | None:
    first, *arguments = process.argv or ("",)
    paths = [process.exe.removesuffix(" (deleted)"), first]
    interpreter = next(filter(None, map(_INTERPRETER.fullmatch, map(program_name, paths))), None)
    # Once an interpreter has set its title, the words after the first are no script.
    if _INTERPRETER.fullmatch(program_name(first)):
        script, arguments = _script(arguments)
        paths.append(script)
    names = set(map(program_name, paths))
    for rule in rules:
        if names.isdisjoint(rule.programs) and not any(
            f"/{place}/" in f"/{path}/" for place in rule.installed_in for path in paths
        ):
            continue
        if rule.only_under and not (interpreter and interpreter[1] in rule.only_under):
            continue
        return None if arguments and arguments[0] in rule.except_subcommands else rule.agent
    return None


def is_launcher(parent: Process, agent: str | None) -> bool:
    """Of a child that is the same agent: several start as a script that runs the real program."""
    return agent in _LAUNCHED and bool(_INTERPRETER.fullmatch(program_name(parent.exe)))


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
