"""Parses a command line without printing or exiting, since it may be another process's."""

import argparse
import functools
from typing import Any, NoReturn

from worktreectl import VERSION
from worktreed.base.errors import operational
from worktreed.cli.command import Output
from worktreed.cli.commands import context, daemon, listing, precheck, repos, verdict

COMMANDS = (
    precheck.COMMAND,
    context.COMMAND,
    listing.COMMAND,
    verdict.COMMAND,
    *repos.COMMANDS,
)
_GROUPS = {"daemon": "start, stop or inspect the daemon"}
_COMMON_DEFAULTS = {"directory": None, "json": False, "fresh": False, "no_daemon": False}
_HELP_COLUMNS = 80


class Answered(Exception):
    """--help or --version was the whole command."""

    def __init__(self, text: str) -> None:
        self.output = Output(text)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = functools.partial(argparse.HelpFormatter, width=_HELP_COLUMNS)
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def _print_message(self, message: str, file: object = None) -> NoReturn:
        raise Answered(message)

    def error(self, message: str) -> NoReturn:
        raise operational(message, f"see `{self.prog} --help`")


def _common_options() -> _Parser:
    # No defaults here, or a subcommand's would overwrite what was given before its name.
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument_group("options of every command").add_argument
    add("-C", "--repo-path", "--project-dir", dest="directory", metavar="PATH",
        help="act as if started in PATH")  # fmt: skip
    add("--json", action="store_true", help="print the API's result or error object")
    add("--fresh", action="store_true", help="ask git, not the cache")
    add("--no-daemon", action="store_true", help="run in this process")
    return parser


@functools.cache
def _parser() -> _Parser:
    common = [_common_options()]
    parser = _Parser(
        prog="worktreectl",
        description="Check, list, create and remove the git worktrees that coding agents share.",
        parents=common,
    )
    parser.add_argument("--version", action="version", version=f"worktreectl {VERSION}")
    groups = {"": parser.add_subparsers(title="commands", metavar="COMMAND", required=True)}
    for command in (*COMMANDS, *daemon.COMMANDS):
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            holder = groups[""].add_parser(group, help=_GROUPS[group], parents=common)
            groups[group] = holder.add_subparsers(metavar="ACTION", required=True)
        subparser = groups[group].add_parser(
            name, help=command.summary, description=command.summary, parents=common
        )
        command.arguments(subparser)
        subparser.set_defaults(command=command)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Raises Answered, or a Failure for bad usage."""
    return _parser().parse_args(argv, argparse.Namespace(**_COMMON_DEFAULTS))
