"""Parses a command line, given the declarations of the commands that it may name.

The parser never prints or exits, because the daemon uses it on other processes' command lines.
"""

import argparse
import contextlib
import functools
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from worktreectl import VERSION
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.suggestions import hint_with_suggestion, nearest_name
from worktreed.cli import help
from worktreed.cli.arguments import is_dashed_name
from worktreed.cli.command import Command, Output

DIRECTORY_OPTIONS = ("-C", "--repo-path", "--project-dir")
_COMMON_DEFAULTS = {
    "directory": None,
    "json": False,
    "fresh": False,
    "no_daemon": False,
    "program": (),
}
_PROGRAM_HELP = "End with `-- COMMAND...` to run that command in the worktree."


class Answered(Exception):
    """Raised when parsing has produced the whole answer, which is a text such as that of --help."""

    def __init__(self, text: str) -> None:
        self.output = Output(text)


class NoCommand(Failure):
    """The usage error of a command line that has nothing but the options of every command."""


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises an exception wherever argparse would print or exit."""

    def __init__(self, **options: Any) -> None:
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=help.COLUMNS)
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def _print_message(self, message: str, file: object = None) -> NoReturn:
        raise Answered(message)

    def error(self, message: str) -> NoReturn:
        raise operational_failure(message, self.usage_hint)

    @property
    def usage_hint(self) -> str:
        return f"see `{self.prog} --help`"

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        """Refuse a command, action or value that is not among the choices, and suggest one."""
        try:
            super()._check_value(action, value)
        except argparse.ArgumentError as error:
            hint = hint_with_suggestion(str(value), map(str, action.choices or ()), self.usage_hint)
            message = str(error)
            if action.metavar == "COMMAND":
                # The list of all commands would bury the suggestion.
                message = f"argument COMMAND: invalid choice: {value!r}"
            raise operational_failure(message, hint) from None

    def hint_for_unknown(self, words: list[str]) -> str:
        """Return the hint for leftover words, with the option that is nearest to one of them."""
        options = [name for action in self._actions for name in action.option_strings]
        typed = (word.partition("=")[0] for word in words if word.startswith("-"))
        mistyped = next((word for word in typed if nearest_name(word, options)), "")
        return hint_with_suggestion(mistyped, options, self.usage_hint)


def _common_options() -> _Parser:
    # These options have no defaults, or a subcommand's defaults would overwrite the values that
    # were given before its name.
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument_group("options of every command").add_argument
    add(*DIRECTORY_OPTIONS, dest="directory", metavar="PATH", help="act as if started in PATH")
    add("--json", action="store_true", help="print the result or the error as JSON")
    add("--fresh", action="store_true", help="ask git, and do not use the daemon's cache")
    add("--no-daemon", action="store_true", help="run in this process, without the daemon")
    return parser


def _build_parser(commands: Sequence[Command]) -> _Parser:
    common = [_common_options()]
    parser = _Parser(
        prog="worktreectl",
        usage="worktreectl [OPTION...] COMMAND [ARGUMENT...]",
        description=help.short_overview(commands),
        epilog=help.FOOTER,
        parents=common,
    )
    parser.add_argument("--version", action="version", version=f"worktreectl {VERSION}")
    parser.set_defaults(all_commands=commands, command=None)
    by_parent = {"": parser.add_subparsers(prog=parser.prog, metavar="COMMAND")}
    for command in commands:
        parent, _, name = command.name.rpartition(" ")
        if parent not in by_parent:
            parent_parser = by_parent[""].add_parser(
                parent, help=command.parent_summary, parents=common
            )
            by_parent[parent] = parent_parser.add_subparsers(metavar="ACTION", required=True)
        example = f"example: worktreectl {command.example}"
        subparser = by_parent[parent].add_parser(
            name,
            aliases=command.aliases,
            help=command.summary,
            description=textwrap.fill(command.summary, help.COLUMNS),
            epilog=f"{_PROGRAM_HELP}\n\n{example}" if command.takes_program else example,
            parents=common,
        )
        command.arguments(subparser)
        subparser.set_defaults(command=command, command_parser=subparser)
    return parser


class CommandParser:
    """Parses the command lines of the given commands."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self._commands = commands
        # These are joined to their values before parsing, when the command is not yet known.
        self._name_options = {option for command in commands for option in command.name_options}

    @functools.cached_property
    def _parser(self) -> _Parser:
        parser = _build_parser(self._commands)
        help.hide_list_of_commands(parser)
        return parser

    def parse(self, argv: list[str]) -> argparse.Namespace:
        """Return the parsed arguments. Raise Answered for a text, or a Failure for bad usage."""
        # A `--` before the worktree's name only ends the options. A `--` after the name starts a
        # program.
        for end in [index for index, word in enumerate(argv) if word == "--"][:2]:
            with contextlib.suppress(Failure):
                args = self._parse_without_program(argv[:end])
                if args.command.takes_program and args.command.takes_program(args):
                    args.program = argv[end + 1 :]
                    return args
        args = self._parse_without_program(argv)
        if args.command.text:
            raise Answered(args.command.text(args, lambda: _build_parser(self._commands)))
        return args

    def _parse_without_program(self, argv: list[str]) -> argparse.Namespace:
        words: list[str] = []
        not_help_flags = []
        for word in argv:
            if "--" in words:
                words.append(word)
            elif words and words[-1] in self._name_options and is_dashed_name(word):
                words[-1] += f"={word}"
            elif word.startswith("-h") and word != "-h":
                # argparse would read a word such as -hotfix as -h followed by more flags.
                not_help_flags.append(word)
            else:
                words.append(word)
        args, extra = self._parser.parse_known_args(words, argparse.Namespace(**_COMMON_DEFAULTS))
        extra += not_help_flags
        if args.command is None:
            message = "the following arguments are required: COMMAND"
            kind = Failure if extra else NoCommand
            raise kind(Code.OPERATIONAL_ERROR, message, self._parser.hint_for_unknown(extra))
        if extra and not args.command.take_unparsed(args, extra):
            hint = args.command_parser.hint_for_unknown(extra)
            if args.command.takes_program and "--" not in argv and not extra[0].startswith("-"):
                hint = f"to run a command in the worktree, put `--` before it. Otherwise, {hint}"
            raise operational_failure(f"unknown argument: {' '.join(extra)}", hint)
        return args
