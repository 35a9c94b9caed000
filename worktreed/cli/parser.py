"""Parses a command line, using the declarations in cli/commands/.

The parser never prints or exits, because the daemon uses it on other processes' command lines.
"""

import argparse
import contextlib
import functools
import importlib
import pkgutil
import textwrap
from typing import Any, NoReturn

from worktreectl import VERSION
from worktreed.base.errors import Failure, operational_failure
from worktreed.cli import commands, help
from worktreed.cli.arguments import is_dashed_name, subcommands_of
from worktreed.cli.command import Command, Group, Output


def _find_commands() -> list[Command]:
    """Return the commands of every module in cli/commands/, in the order that help lists them."""
    found: list[Command] = []
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        found += importlib.import_module(module.name).COMMANDS
    groups = list(Group)
    return sorted(found, key=lambda each: (groups.index(each.group), each.position, each.name))


COMMANDS = _find_commands()
# These are joined to their values before parsing, when the command is not yet known.
_NAME_OPTIONS = {option for command in COMMANDS for option in command.name_options}
_COMMON_DEFAULTS = {
    "directory": None,
    "json": False,
    "fresh": False,
    "no_daemon": False,
    "program": (),
}
_HELP_COLUMNS = 80
_PROGRAM_HELP = "End with `-- COMMAND...` to run that command in the worktree."


class Answered(Exception):
    """Raised when parsing has produced the whole answer, which is a text such as that of --help."""

    def __init__(self, text: str) -> None:
        self.output = Output(text)


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises an exception wherever argparse would print or exit."""

    def __init__(self, **options: Any) -> None:
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=_HELP_COLUMNS)
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def _print_message(self, message: str, file: object = None) -> NoReturn:
        raise Answered(message)

    def error(self, message: str) -> NoReturn:
        raise operational_failure(message, f"see `{self.prog} --help`")


def _common_options() -> _Parser:
    # These options have no defaults, or a subcommand's defaults would overwrite the values that
    # were given before its name.
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument_group("options of every command").add_argument
    add("-C", "--repo-path", "--project-dir", dest="directory", metavar="PATH",
        help="act as if started in PATH")  # fmt: skip
    add("--json", action="store_true", help="print the result or the error as JSON")
    add("--fresh", action="store_true", help="ask git, and do not use the daemon's cache")
    add("--no-daemon", action="store_true", help="run in this process, without the daemon")
    return parser


def _build_parser() -> _Parser:
    common = [_common_options()]
    parser = _Parser(
        prog="worktreectl",
        usage="worktreectl [OPTION...] COMMAND [ARGUMENT...]",
        description="Check, list, create and remove the git worktrees that coding agents share.",
        epilog=help.overview(COMMANDS, _HELP_COLUMNS),
        parents=common,
    )
    parser.add_argument("--version", action="version", version=f"worktreectl {VERSION}")
    by_parent = {"": parser.add_subparsers(prog=parser.prog, metavar="COMMAND", required=True)}
    for command in COMMANDS:
        parent, _, name = command.name.rpartition(" ")
        if parent not in by_parent:
            parent_parser = by_parent[""].add_parser(
                parent, help=command.parent_summary, parents=common
            )
            by_parent[parent] = parent_parser.add_subparsers(metavar="ACTION", required=True)
        example = f"example: worktreectl {command.example}"
        subparser = by_parent[parent].add_parser(
            name,
            help=command.summary,
            description=textwrap.fill(command.summary, _HELP_COLUMNS),
            epilog=f"{_PROGRAM_HELP}\n\n{example}" if command.takes_program else example,
            parents=common,
        )
        command.arguments(subparser)
        subparser.set_defaults(command=command)
    return parser


@functools.cache
def _parser() -> _Parser:
    parser = _build_parser()
    # The overview lists the commands by group, in place of argparse's own list.
    subcommands_of(parser).help = argparse.SUPPRESS
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Return the parsed arguments. Raise Answered for a text, or a Failure for bad usage."""
    # A `--` before the worktree's name only ends the options. A `--` after the name starts a
    # program.
    for end in [index for index, word in enumerate(argv) if word == "--"][:2]:
        with contextlib.suppress(Failure):
            args = _parse_without_program(argv[:end])
            if args.command.takes_program and args.command.takes_program(args):
                args.program = argv[end + 1 :]
                return args
    args = _parse_without_program(argv)
    if args.command.text:
        raise Answered(args.command.text(args, _build_parser))
    return args


def _parse_without_program(argv: list[str]) -> argparse.Namespace:
    words: list[str] = []
    not_help_flags = []
    for word in argv:
        if words and words[-1] in _NAME_OPTIONS and is_dashed_name(word):
            words[-1] += f"={word}"
        elif word.startswith("-h") and word != "-h" and "--" not in words:
            # argparse would read a word such as -hotfix as -h followed by more flags.
            not_help_flags.append(word)
        else:
            words.append(word)
    args, extra = _parser().parse_known_args(words, argparse.Namespace(**_COMMON_DEFAULTS))
    extra += not_help_flags
    if extra and not args.command.take_unparsed(args, extra):
        raise operational_failure(
            f"unknown argument: {' '.join(extra)}", f"see `worktreectl {args.command.name} --help`"
        )
    return args
